#include "nowcast/radar/cf_grid.h"

#include "base/text.h"
#include "catalog/cf_space.h"

enum { SLOW, FAST };

static const char *dimension(const tl_radar_cf_grid *grid, int axis)
{
    return grid->variable->dimensions[grid->axes[axis]];
}

static size_t length(const tl_radar_cf_grid *grid, int axis)
{
    return grid->variable->shape[grid->axes[axis]];
}

/* SLOW or FAST for a coordinate along one of those axes; else -1. */
static int axis_of(const tl_radar_cf_grid *grid, const tl_array *array)
{
    for (int axis = SLOW; array && array->rank == 1 && axis <= FAST; axis++)
        if (tl_equal(array->dimensions[0], dimension(grid, axis)))
            return axis;
    return -1;
}

static bool set_shape(tl_ctx *ctx, const tl_radar_cf_grid *grid, tl_composite *c, bool x_is_slow)
{
    c->x_is_slow = x_is_slow;
    return tl_composite_set_shape(ctx, c, length(grid, x_is_slow ? FAST : SLOW),
                                  length(grid, x_is_slow ? SLOW : FAST));
}

typedef struct {
    double *values; /* x rising or y falling, in metres or degrees; NaN if they only give an order */
    bool reversed;  /* the file has them the other way */
} axis_values;

static tl_axis_units units_of(tl_ctx *ctx, const tl_radar_cf_grid *grid, const tl_array *axis)
{
    return tl_cf_space_map_units(ctx, grid->store, grid->variable, axis);
}

/* Axes without units may be the numbers of the pixels. */
static double scale_of(tl_ctx *ctx, const tl_radar_cf_grid *grid, const tl_composite *c,
                       const tl_array *array)
{
    tl_axis_units units = c->angular ? tl_cf_space_units(ctx, array) : units_of(ctx, grid, array);
    if (c->angular)
        return units.kind == TL_AXIS_ANGLE ? units.scale : 1;
    return units.kind == TL_AXIS_LENGTH ? units.scale : NAN;
}

static axis_values read_axis(tl_ctx *ctx, const tl_radar_cf_grid *grid, const tl_composite *c,
                             const tl_array *array, tl_direction direction)
{
    double *stored = tl_store_read_all(ctx, grid->store, array);
    size_t count = stored ? array->shape[0] : 0;
    double scale = scale_of(ctx, grid, c, array);

    /* Longitudes may cross the date line. */
    for (size_t i = 1; c->angular && direction == TL_EAST && i < count; i++)
        stored[i] = stored[i - 1] + remainder(stored[i] - stored[i - 1], 360 / scale);

    bool rises = count > 1 && stored[1] > stored[0];
    for (size_t i = 1; i < count; i++) {
        double step = stored[i] - stored[i - 1];
        tl_check(ctx, isfinite(step) && (rises ? step > 0 : step < 0),
                 "%s neither rises nor falls throughout; sort the file by it", array->name);
    }

    axis_values axis = {.values = TL_NEW(ctx, double, count),
                        .reversed = rises != (direction == TL_EAST)};
    for (size_t i = 0; i < count; i++)
        axis.values[i] = scale * stored[axis.reversed ? count - 1 - i : i];
    return axis;
}

/* Sets the shape and the order of the pixels and, if the axes are lengths or angles, x and y. */
static void read_axes(tl_ctx *ctx, const tl_radar_cf_grid *grid, tl_composite *c, const tl_array *y,
                      const tl_array *x)
{
    if (!set_shape(ctx, grid, c, axis_of(grid, x) == SLOW))
        return;

    axis_values east = read_axis(ctx, grid, c, x, TL_EAST), north = read_axis(ctx, grid, c, y, TL_NORTH);
    c->x_falls = east.reversed;
    c->y_rises = north.reversed;
    if (tl_ok(ctx) && !isnan(east.values[0] + north.values[0])) {
        c->x = east.values;
        c->y = north.values;
    }
}

static void use_geographic_axes(tl_ctx *ctx, const tl_radar_cf_grid *grid, tl_composite *c,
                                const tl_cf_space *space)
{
    c->angular = true;
    c->projection = tl_projection_from_cf(ctx, tl_cf_maps_geographic(ctx));
    read_axes(ctx, grid, c, space->north, space->east);
    tl_composite_measure_pixel(c);
}

static void use_map_axes(tl_ctx *ctx, const tl_radar_cf_grid *grid, tl_composite *c, const tl_array *y,
                         const tl_array *x)
{
    tl_axis_units units = units_of(ctx, grid, x);
    c->angular = units.kind == TL_AXIS_ANGLE;
    read_axes(ctx, grid, c, y, x);
    if (!c->x)
        return;

    tl_composite_set_mapping(
        ctx, c, tl_cf_space_mapping(ctx, grid->store, grid->variable, c->angular ? 1 : units.scale));
    double width = (c->x[c->columns - 1] - c->x[0]) / (c->columns - 1);
    double height = (c->y[0] - c->y[c->rows - 1]) / (c->rows - 1);
    c->pixel_km = sqrt(width * height) / 1000;
    tl_composite_measure_pixel(c);
}

/* A block of the latitudes or longitudes in degrees. `start`, `count` and the values are in the order of the
 * variable's axes, whichever order the array has. */
static void read_block(tl_ctx *ctx, const tl_radar_cf_grid *grid, const tl_array *array,
                       const size_t start[2], const size_t count[2], double *values)
{
    tl_scope scope = tl_scope_open(ctx);
    bool transposed = !tl_equal(array->dimensions[0], dimension(grid, SLOW));
    int first = transposed ? FAST : SLOW, second = transposed ? SLOW : FAST;
    tl_slab slab = {.start = {start[first], start[second]}, .count = {count[first], count[second]}};
    double *stored = TL_NEW(ctx, double, count[SLOW] * count[FAST]);
    tl_store_read(ctx, grid->store, array, &slab, stored);

    tl_axis_units units = tl_cf_space_units(ctx, array);
    double scale = units.kind == TL_AXIS_ANGLE ? units.scale : 1;
    for (size_t i = 0; i < count[SLOW] * count[FAST]; i++)
        values[i] = scale * stored[transposed ? i % count[FAST] * count[SLOW] + i / count[FAST] : i];
    tl_scope_close(ctx, scope);
}

void tl_radar_cf_grid_places(tl_ctx *ctx, const tl_radar_cf_grid *grid, double *latitude, double *longitude)
{
    size_t start[2] = {0}, all[2] = {length(grid, SLOW), length(grid, FAST)};
    read_block(ctx, grid, grid->north, start, all, latitude);
    read_block(ctx, grid, grid->east, start, all, longitude);
}

static tl_lat_lon read_place(tl_ctx *ctx, const tl_radar_cf_grid *grid, size_t slow, size_t fast)
{
    size_t start[2] = {slow, fast}, one[2] = {1, 1};
    tl_lat_lon place;
    read_block(ctx, grid, grid->north, start, one, &place.latitude);
    read_block(ctx, grid, grid->east, start, one, &place.longitude);
    return place;
}

/* Three places around the middle tell which way the grid lies, and how large its pixels are. They are many
 * pixels apart, since files may round their places to about the size of one. */
static void use_places(tl_ctx *ctx, const tl_radar_cf_grid *grid, tl_composite *c)
{
    enum { MOST_APART = 128 };
    size_t apart = TL_MIN(TL_MIN(length(grid, SLOW), length(grid, FAST)) / 2, (size_t)MOST_APART);
    size_t slow = (length(grid, SLOW) - 1 - apart) / 2, fast = (length(grid, FAST) - 1 - apart) / 2;
    tl_lat_lon middle = read_place(ctx, grid, slow, fast);
    tl_lat_lon next[2] = {[SLOW] = read_place(ctx, grid, slow + apart, fast),
                          [FAST] = read_place(ctx, grid, slow, fast + apart)};

    bool x_is_slow =
        fabs(next[FAST].latitude - middle.latitude) > fabs(next[SLOW].latitude - middle.latitude);
    if (!set_shape(ctx, grid, c, x_is_slow))
        return;
    tl_lat_lon along_x = next[x_is_slow ? SLOW : FAST], along_y = next[x_is_slow ? FAST : SLOW];
    c->y_rises = along_y.latitude > middle.latitude;
    c->x_falls = remainder(along_x.longitude - middle.longitude, 360) < 0;
    c->pixel_km = tl_composite_pixel_km(middle, along_x, along_y) / (double)apart;

    size_t corner = tl_composite_index(c, 0, 0);
    c->corner = read_place(ctx, grid, corner / length(grid, FAST), corner % length(grid, FAST));
}

void tl_radar_cf_grid_read(tl_ctx *ctx, tl_radar_cf_grid *grid, tl_composite *c)
{
    tl_cf_space space = tl_cf_space_find(grid->store, grid->variable);
    bool geographic = space.north && !space.projected && space.axes[SLOW] == grid->axes[SLOW] &&
                      space.axes[FAST] == grid->axes[FAST];
    if (geographic && space.north->rank == 2 && space.east->rank == 2) {
        grid->north = space.north;
        grid->east = space.east;
    }

    const tl_array *y = tl_cf_space_map_axis(grid->store, grid->variable, TL_NORTH);
    const tl_array *x = tl_cf_space_map_axis(grid->store, grid->variable, TL_EAST);
    bool has_axes = axis_of(grid, x) >= 0 && axis_of(grid, y) >= 0 && axis_of(grid, x) != axis_of(grid, y);
    bool has_lengths = has_axes && units_of(ctx, grid, x).kind == TL_AXIS_LENGTH;

    /* Lengths on a map say most, then latitudes and longitudes, then any axes, and last their names. */
    if (!has_lengths && geographic && space.north->rank == 1 && space.east->rank == 1)
        use_geographic_axes(ctx, grid, c, &space);
    else if (!has_lengths && grid->north)
        use_places(ctx, grid, c);
    else if (has_axes)
        use_map_axes(ctx, grid, c, y, x);
    else
        set_shape(ctx, grid, c,
                  tl_cf_space_is_axis_name(dimension(grid, SLOW), TL_EAST) ||
                      tl_cf_space_is_axis_name(dimension(grid, FAST), TL_NORTH));
}
