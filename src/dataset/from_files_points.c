/* The points of a dataset from files, in an order that does not depend on the files' own. Declared in
 * from_files.h. */
#include "dataset/from_files.h"
#include "geo/kdtree.h"

#include <stdlib.h>

/* Longitudes that differ by fewer degrees than this are the same, as far as single precision can tell. */
static const double same_angle = 1e-4;

static tl_vec place_at(const tl_lattice *grid, size_t index)
{
    return tl_unit(TL_RADIANS(grid->latitudes[index]), TL_RADIANS(grid->longitudes[index]));
}

/* The same longitude in [0, 360). */
static double wrapped(double longitude)
{
    longitude -= 360 * floor(longitude / 360);
    return longitude < 360 - 1e-9 ? longitude : 0;
}

/* The axes of a grid */

/* The points along one axis of a grid, among its stored values. */
typedef struct {
    size_t count, stride;
} axis;

typedef struct {
    axis x, y;
} axes;

static axes axes_of(const tl_lattice *grid, bool x_is_slow)
{
    axis slow = {.count = grid->rows, .stride = grid->columns}, fast = {.count = grid->columns, .stride = 1};
    return x_is_slow ? (axes){.x = slow, .y = fast} : (axes){.x = fast, .y = slow};
}

static size_t position_along(axis a, size_t index)
{
    return index / a.stride % a.count;
}

/* Whether x runs along parallels, and y along meridians. */
static bool is_regular(const tl_lattice *grid, axes a)
{
    for (size_t i = 0; i < grid->count; i++) {
        size_t parallel_start = position_along(a.y, i) * a.y.stride;
        size_t meridian_start = position_along(a.x, i) * a.x.stride;
        if (fabs(grid->latitudes[i] - grid->latitudes[parallel_start]) > 1e-6 ||
            fabs(grid->longitudes[i] - grid->longitudes[meridian_start]) > 1e-6)
            return false;
    }
    return true;
}

/* The direction in which an axis runs at a point. It is of second order, also at the axis's ends. */
static tl_vec tangent(const tl_lattice *grid, axis a, size_t index)
{
    size_t position = position_along(a, index), start = index - position * a.stride;
    if (a.count == 2)
        return tl_along(place_at(grid, start + a.stride), -1, place_at(grid, start));

    size_t middle = TL_MIN(TL_MAX(position, 1), a.count - 2);
    tl_vec before = place_at(grid, start + (middle - 1) * a.stride);
    tl_vec after = place_at(grid, start + (middle + 1) * a.stride);
    tl_vec slope = tl_along(after, -1, before);
    if (position == middle)
        return slope;

    tl_vec curvature = tl_along(tl_along(after, 1, before), -2, place_at(grid, start + middle * a.stride));
    return tl_along(slope, position < middle ? -2 : 2, curvature);
}

/* Returns [point of the dataset, 2]: the eastward and northward parts of the grid's x axis. */
static float *x_axis_of(tl_ctx *ctx, const tl_dataset *dataset, const tl_lattice *grid, const int32_t *index)
{
    axis x = axes_of(grid, grid->x_is_slow).x;
    float *parts = TL_NEW(ctx, float, 2 * dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        size_t at = (size_t)TL_MAX(index[i], 0);
        double longitude = TL_RADIANS(grid->longitudes[at]);
        tl_vec east = {.x = -sin(longitude), .y = cos(longitude)};
        tl_vec north = tl_cross(place_at(grid, at), east);

        tl_vec along = tangent(grid, x, at);
        double eastward = tl_dot(along, east), northward = tl_dot(along, north);
        double length = hypot(eastward, northward) * (grid->x_falls ? -1 : 1);
        parts[2 * i] = (float)(eastward / length);
        parts[2 * i + 1] = (float)(northward / length);
    }
    return parts;
}

/* The order of a grid's points */

/* A row or a column of a grid. */
typedef struct {
    double key;    /* by which it is sorted */
    size_t offset; /* of its first point among the stored values */
} line;

typedef struct {
    line *items;
    size_t count;
} lines;

static int by_key(const void *one, const void *other)
{
    const line *a = one, *b = other;
    return a->key != b->key ? TL_COMPARE(a->key, b->key) : TL_COMPARE(a->offset, b->offset);
}

/* The meridian after the widest gap, or the first if the grid goes around the globe. They are sorted. */
static size_t westernmost(const line *meridians, size_t count)
{
    double widest = 1.5 * (meridians[0].key + 360 - meridians[count - 1].key);
    size_t found = 0;
    for (size_t i = 1; i < count; i++) {
        double gap = meridians[i].key - meridians[i - 1].key;
        if (gap > widest) {
            widest = gap;
            found = i;
        }
    }
    return found;
}

/* From west to east, or from Greenwich around the globe. A repeated meridian is left out. */
static lines meridians_of(tl_ctx *ctx, const tl_lattice *grid, axis x)
{
    line *sorted = TL_NEW(ctx, line, x.count);
    for (size_t i = 0; i < x.count; i++)
        sorted[i] =
            (line){.key = wrapped(grid->longitudes[i * x.stride] + same_angle), .offset = i * x.stride};
    qsort(sorted, x.count, sizeof *sorted, by_key);

    size_t count = 1;
    for (size_t i = 1; i < x.count; i++)
        if (sorted[i].key - sorted[count - 1].key > same_angle)
            sorted[count++] = sorted[i];

    size_t start = westernmost(sorted, count);
    lines meridians = {.items = TL_NEW(ctx, line, count), .count = count};
    for (size_t i = 0; i < count; i++)
        meridians.items[i] = sorted[(start + i) % count];
    return meridians;
}

/* From north to south. */
static lines parallels_of(tl_ctx *ctx, const tl_lattice *grid, axis y)
{
    lines parallels = {.items = TL_NEW(ctx, line, y.count), .count = y.count};
    for (size_t i = 0; i < y.count; i++)
        parallels.items[i] = (line){.key = -grid->latitudes[i * y.stride], .offset = i * y.stride};
    qsort(parallels.items, y.count, sizeof(line), by_key);
    return parallels;
}

static lines lines_as_stored(tl_ctx *ctx, axis a, bool reversed)
{
    lines all = {.items = TL_NEW(ctx, line, a.count), .count = a.count};
    for (size_t i = 0; i < a.count; i++)
        all.items[i].offset = (reversed ? a.count - 1 - i : i) * a.stride;
    return all;
}

typedef struct {
    size_t count;
    size_t rows, columns; /* 0 unless it has two dimensions */
    int32_t *index;       /* [point], among the stored values */
    bool regular;
} ordering;

static ordering order_by_lines(tl_ctx *ctx, lines rows, lines columns)
{
    ordering order = {.count = rows.count * columns.count};
    if (columns.count > 1) {
        order.rows = rows.count;
        order.columns = columns.count;
    }

    order.index = TL_NEW(ctx, int32_t, order.count);
    for (size_t i = 0; i < order.count; i++)
        order.index[i] =
            (int32_t)(rows.items[i / columns.count].offset + columns.items[i % columns.count].offset);
    return order;
}

/* Along x and then y, where y points to the left of x as seen from above. */
static ordering order_of_map(tl_ctx *ctx, const tl_lattice *grid)
{
    axes a = axes_of(grid, grid->x_is_slow);
    size_t centre = grid->rows / 2 * grid->columns + grid->columns / 2;
    tl_vec normal = tl_cross(tangent(grid, a.x, centre), tangent(grid, a.y, centre));
    bool mirrored = tl_dot(normal, place_at(grid, centre)) < 0;

    bool y_falls = mirrored != grid->x_falls;
    return order_by_lines(ctx, lines_as_stored(ctx, a.y, y_falls), lines_as_stored(ctx, a.x, grid->x_falls));
}

/* The order that Anemoi's datasets usually have. A regular grid runs from its north-western corner, and a
 * list of points stays as it is. */
static ordering order_of(tl_ctx *ctx, const tl_lattice *grid)
{
    if (grid->rows == 0) {
        ordering order = {.count = grid->count, .index = TL_NEW(ctx, int32_t, grid->count)};
        for (size_t i = 0; i < grid->count; i++)
            order.index[i] = (int32_t)i;
        return order;
    }

    for (int x_is_slow = 0; x_is_slow <= 1; x_is_slow++) {
        axes a = axes_of(grid, x_is_slow);
        if (!is_regular(grid, a))
            continue;
        ordering order = order_by_lines(ctx, parallels_of(ctx, grid, a.y), meridians_of(ctx, grid, a.x));
        order.regular = true;
        return order;
    }
    return order_of_map(ctx, grid);
}

/* Several grids */

/* What the chosen fields have on one grid. */
typedef struct {
    size_t n_varying, n_constant; /* records */
    const char *name, *file;      /* of one of them, if possible one that varies; NULL if there is none */
    bool has_vectors;             /* along its axes */
} grid_use;

/* Counts the records of the field's own series, and those of its other component that a rotation needs. */
static void count_uses(const tl_catalog *catalog, const tl_file_field *field, const tl_field_series *series,
                       grid_use *uses)
{
    for (size_t i = 0; series && i < series->count; i++) {
        const tl_origin *origin = &catalog->origins[series->records[i].origin];
        bool along_grid = field->is_component && origin->along_grid;
        if (series != field->series && !along_grid)
            continue;

        grid_use *use = &uses[origin->lattice];
        if (use->n_varying == 0) {
            use->name = field->name;
            use->file = catalog->inputs[origin->input].name;
        }
        if (field->constant)
            use->n_constant++;
        else
            use->n_varying++;
        use->has_vectors |= along_grid;
    }
}

/* Returns [grid]. */
static const grid_use *find_uses(tl_ctx *ctx, const tl_dataset *dataset)
{
    const tl_from_files *files = tl_from_files_of(dataset);
    grid_use *uses = TL_NEW(ctx, grid_use, files->catalog->n_lattices);
    for (const tl_file_field *field = files->fields; field < files->fields + dataset->n_fields; field++) {
        count_uses(files->catalog, field, field->series, uses);
        count_uses(files->catalog, field, field->other, uses);
    }
    return uses;
}

/* The grid with the most records that vary in time or, if there are none, with the most constant ones. */
static size_t most_used(const grid_use *uses, size_t n_grids)
{
    size_t best = 0;
    for (size_t g = 0; g < n_grids; g++)
        if (uses[g].n_varying > uses[best].n_varying ||
            (uses[best].n_varying == 0 && uses[g].n_constant > uses[best].n_constant))
            best = g;
    return best;
}

static void take_points(tl_ctx *ctx, tl_dataset *dataset, const tl_lattice *grid, ordering order)
{
    dataset->n_points = order.count;
    dataset->rows = order.rows;
    dataset->columns = order.columns;
    dataset->latitudes = TL_NEW(ctx, double, order.count);
    dataset->longitudes = TL_NEW(ctx, double, order.count);
    dataset->places = TL_NEW(ctx, tl_vec, order.count);

    for (size_t i = 0; i < order.count; i++) {
        dataset->latitudes[i] = grid->latitudes[order.index[i]];
        dataset->longitudes[i] = wrapped(grid->longitudes[order.index[i]]);
        dataset->places[i] = tl_unit(TL_RADIANS(dataset->latitudes[i]), TL_RADIANS(dataset->longitudes[i]));
    }
}

/* The distance from a point of the tree to its second nearest neighbour, since the nearest may be a twin. */
static double spacing_at(const tl_kdtree *tree, tl_vec place)
{
    tl_neighbour found[3];
    size_t count = tl_kdtree_nearest(tree, place, TL_COUNT(found), INFINITY, found);
    return found[count - 1].chord;
}

typedef struct {
    int32_t *index;    /* [point of the dataset], among the grid's stored values; -1 far outside the grid */
    size_t n_inside;   /* the points that have an index */
    size_t n_the_same; /* those that the grid has at the very same place */
} nearest_points;

static nearest_points find_nearest(tl_ctx *ctx, const tl_dataset *dataset, const tl_lattice *grid,
                                   ordering order)
{
    nearest_points nearest = {.index = TL_NEW(ctx, int32_t, dataset->n_points)};
    tl_scope scope = tl_scope_open(ctx);
    tl_vec *places = TL_NEW(ctx, tl_vec, order.count);
    for (size_t i = 0; i < order.count; i++)
        places[i] = place_at(grid, (size_t)order.index[i]);
    const tl_kdtree *tree = tl_kdtree_new(ctx, places, order.count);

    /* GRIB 1 rounds to a thousandth of a degree. */
    double spacing = spacing_at(tree, places[order.count / 2]);
    double same = fmax(TL_SAME_PLACE, fmin(spacing / 20, TL_RADIANS(0.002)));
    for (size_t i = 0; i < dataset->n_points; i++) {
        /* The point at the same position is tried first. Of those at a pole, it has the same longitude. */
        tl_neighbour found = {.chord = i < order.count ? tl_chord(places[i], dataset->places[i]) : INFINITY,
                              .index = (int32_t)i};
        bool inside = found.chord <= same ||
                      tl_kdtree_nearest(tree, dataset->places[i], 1, 1.5 * spacing + same, &found) == 1;
        nearest.index[i] = inside ? order.index[found.index] : -1;
        nearest.n_inside += inside;
        nearest.n_the_same += inside && found.chord <= same;
    }
    tl_scope_close(ctx, scope);
    return nearest;
}

/* Returns [point of the dataset], among the stored values of another grid than the main one. A constant field
 * may come from a larger or finer grid that has all the points. */
static int32_t *match_points(tl_ctx *ctx, const tl_dataset *dataset, const tl_lattice *grid, ordering order,
                             const grid_use *use, const grid_use *main_use)
{
    nearest_points nearest = find_nearest(ctx, dataset, grid, order);
    bool has_all = nearest.n_the_same == dataset->n_points;
    bool fits = has_all && (use->n_varying == 0 || order.count == dataset->n_points);
    tl_check(
        ctx, fits || tl_from_files_of(dataset)->choices.nearest,
        "%s of %s lies on another grid (%zu points) than %s of %s (%zu); give files of one grid or, with "
        "tl-dataset create, choose --variables or take the nearest values with --regrid nearest",
        use->name, use->file, order.count, main_use->name, main_use->file, dataset->n_points);
    tl_check(ctx, nearest.n_inside > 0, "%s lies wholly outside the grid of %s; leave out one of them",
             use->file, main_use->file);
    return nearest.index;
}

static void check_has_places(tl_ctx *ctx, const tl_catalog *catalog, const tl_lattice *grid,
                             const grid_use *use)
{
    if (grid->latitudes)
        return;
    if (catalog->n_inputs > 1)
        tl_fail(ctx, "%s: %s", use->file, grid->problem);
    else
        tl_fail(ctx, "%s", grid->problem);
}

void tl_from_files_choose_points(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_from_files *files = tl_from_files_of(dataset);
    size_t n_grids = files->catalog->n_lattices;
    const grid_use *uses = find_uses(ctx, dataset);
    size_t main_grid = most_used(uses, n_grids);

    /* The main grid comes first, and gives the dataset its points. */
    files->grid_maps = TL_NEW(ctx, tl_grid_map, n_grids);
    for (size_t i = 0; i < n_grids; i++) {
        size_t g = (main_grid + i) % n_grids;
        const tl_lattice *grid = &files->catalog->lattices[g];
        if (!uses[g].name)
            continue;
        check_has_places(ctx, files->catalog, grid, &uses[g]);
        if (!tl_ok(ctx))
            return;

        ordering order = order_of(ctx, grid);
        tl_grid_map *map = &files->grid_maps[g];
        *map = (tl_grid_map){.index = order.index, .regular = order.regular};
        if (g == main_grid)
            take_points(ctx, dataset, grid, order);
        else
            map->index = match_points(ctx, dataset, grid, order, &uses[g], &uses[main_grid]);

        if (uses[g].has_vectors && grid->rows > 0 && !order.regular)
            map->x_axis = x_axis_of(ctx, dataset, grid, map->index);
        files->largest_grid = TL_MAX(files->largest_grid, grid->count);
    }
}
