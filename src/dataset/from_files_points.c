/* The points of a dataset from files, in an order that does not depend on the files' own. Declared in
 * from_files.h. */
#include "dataset/from_files.h"
#include "dataset/staggering.h"
#include "geo/kdtree.h"

#include <stdlib.h>

/* Longitudes that differ by fewer degrees than this are the same, as far as single precision can tell. */
static const double same_angle = 1e-4;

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
        return tl_along(tl_lattice_place(grid, start + a.stride), -1, tl_lattice_place(grid, start));

    size_t middle = TL_MIN(TL_MAX(position, 1), a.count - 2);
    tl_vec before = tl_lattice_place(grid, start + (middle - 1) * a.stride);
    tl_vec after = tl_lattice_place(grid, start + (middle + 1) * a.stride);
    tl_vec slope = tl_along(after, -1, before);
    if (position == middle)
        return slope;

    tl_vec curvature =
        tl_along(tl_along(after, 1, before), -2, tl_lattice_place(grid, start + middle * a.stride));
    return tl_along(slope, position < middle ? -2 : 2, curvature);
}

/* The eastward and northward parts of the unit vector along an axis. */
static tl_xy direction_of(const tl_lattice *grid, axis a, size_t index)
{
    double longitude = TL_RADIANS(grid->longitudes[index]);
    tl_vec east = {.x = -sin(longitude), .y = cos(longitude)};
    tl_vec north = tl_cross(tl_lattice_place(grid, index), east);

    tl_vec along = tangent(grid, a, index);
    double eastward = tl_dot(along, east), northward = tl_dot(along, north);
    double length = hypot(eastward, northward);
    return (tl_xy){eastward / length, northward / length};
}

/* The sine of the angle by which the axes at a point are not at right angles, if the latitudes are those of
 * an ellipsoid with this squared eccentricity. */
static double skew_at(const tl_lattice *grid, size_t index, double squared_eccentricity)
{
    double sine = sin(TL_RADIANS(grid->latitudes[index]));
    double north_scale = (1 - squared_eccentricity) / (1 - squared_eccentricity * sine * sine);
    axes a = axes_of(grid, grid->x_is_slow);
    tl_xy x = direction_of(grid, a.x, index), y = direction_of(grid, a.y, index);
    x.y *= north_scale;
    y.y *= north_scale;
    return (x.x * y.x + x.y * y.y) / (hypot(x.x, x.y) * hypot(y.x, y.y));
}

/* The largest skew in any of 4 by 4 blocks. A block's mean leaves out the rounding of the places. */
static double largest_skew(const tl_lattice *grid, double squared_eccentricity)
{
    enum { BLOCKS = 4, PER_BLOCK = 8, SIDE = BLOCKS * PER_BLOCK };
    double means[BLOCKS][BLOCKS] = {0}, largest = 0;
    for (size_t i = 0; i < SIDE; i++) {
        for (size_t j = 0; j < SIDE; j++) {
            size_t index = i * grid->rows / SIDE * grid->columns + j * grid->columns / SIDE;
            means[i / PER_BLOCK][j / PER_BLOCK] +=
                skew_at(grid, index, squared_eccentricity) / (PER_BLOCK * PER_BLOCK);
        }
    }
    for (size_t i = 0; i < BLOCKS; i++)
        for (size_t j = 0; j < BLOCKS; j++)
            largest = fmax(largest, fabs(means[i][j]));
    return largest;
}

/* Whether the axes cross at right angles, as on a conformal map of a sphere or of the Earth's ellipsoid. */
static bool is_orthogonal(const tl_lattice *grid)
{
    const double most_skew = TL_RADIANS(0.05), earth_squared_eccentricity = 0.00669438;
    return largest_skew(grid, 0) < most_skew || largest_skew(grid, earth_squared_eccentricity) < most_skew;
}

/* Returns [point of the dataset, 4], as tl_grid_map has it. */
static float *axes_at_points(tl_ctx *ctx, const tl_dataset *dataset, const tl_lattice *grid,
                             const int32_t *index)
{
    axes a = axes_of(grid, grid->x_is_slow);
    bool orthogonal = is_orthogonal(grid);
    double x_sign = grid->x_falls ? -1 : 1;
    float *parts = TL_NEW(ctx, float, 4 * dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        size_t at = (size_t)TL_MAX(index[i], 0);
        tl_xy x = direction_of(grid, a.x, at);
        x = (tl_xy){x_sign * x.x, x_sign * x.y};

        /* Whichever way the file's rows follow each other, y points to the left of x. */
        tl_xy y = orthogonal ? (tl_xy){-x.y, x.x} : direction_of(grid, a.y, at);
        double y_sign = copysign(1, x.x * y.y - x.y * y.x);
        parts[4 * i] = (float)x.x;
        parts[4 * i + 1] = (float)(y_sign * y.x);
        parts[4 * i + 2] = (float)x.y;
        parts[4 * i + 3] = (float)(y_sign * y.y);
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
    bool mirrored = tl_dot(normal, tl_lattice_place(grid, centre)) < 0;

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
    bool may_be_staggered;        /* it has a component of a vector, or its file says so */
} grid_use;

static bool is_component(tl_ctx *ctx, const tl_field_series *series)
{
    bool northward;
    return series->identity.vector || tl_other_component(ctx, series->name, &northward);
}

/* Counts the records of the field's own series, and those of its other component that a rotation needs. */
static void count_uses(tl_ctx *ctx, const tl_catalog *catalog, const tl_file_field *field,
                       const tl_field_series *series, grid_use *uses)
{
    bool of_vector = series && (field->other || is_component(ctx, series));
    for (size_t i = 0; series && i < series->count; i++) {
        const tl_origin *origin = &catalog->origins[series->records[i].origin];
        bool along_grid = field->is_component && origin->along_grid;
        if (series != field->series && !along_grid)
            continue;

        grid_use *use = &uses[origin->lattice];
        if (use->n_varying == 0) {
            use->name = series == field->series ? field->name : series->name;
            use->file = catalog->inputs[origin->input].name;
        }
        if (field->constant)
            use->n_constant++;
        else
            use->n_varying++;
        use->has_vectors |= along_grid;
        use->may_be_staggered |= of_vector || catalog->lattices[origin->lattice].between_mass_points;
    }
}

/* Returns [grid]. */
static grid_use *find_uses(tl_ctx *ctx, const tl_dataset *dataset)
{
    const tl_from_files *files = tl_from_files_of(dataset);
    grid_use *uses = TL_NEW(ctx, grid_use, files->catalog->n_lattices);
    for (const tl_file_field *field = files->fields; field < files->fields + dataset->n_fields; field++) {
        count_uses(ctx, files->catalog, field, field->series, uses);
        count_uses(ctx, files->catalog, field, field->other, uses);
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

/* Staggered grids */

/* The fields that the files have on one grid, chosen or not, and that are no components of vectors. */
typedef struct {
    size_t count;            /* of their records */
    const char *name, *file; /* of one of them */
} scalars;

static bool is_paired(const tl_dataset *dataset, const tl_field_series *series)
{
    const tl_file_field *fields = tl_from_files_of(dataset)->fields;
    for (size_t f = 0; f < dataset->n_fields; f++)
        if (fields[f].other && (fields[f].series == series || fields[f].other == series))
            return true;
    return false;
}

/* Returns [grid]. The mass points are those that have the most. */
static const scalars *find_scalars(tl_ctx *ctx, const tl_dataset *dataset)
{
    const tl_catalog *catalog = tl_from_files_of(dataset)->catalog;
    scalars *all = TL_NEW(ctx, scalars, catalog->n_lattices);
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        if (is_component(ctx, s) || is_paired(dataset, s))
            continue;
        for (size_t i = 0; i < s->count; i++) {
            const tl_origin *origin = &catalog->origins[s->records[i].origin];
            if (catalog->lattices[origin->lattice].between_mass_points)
                continue;
            scalars *found = &all[origin->lattice];
            *found = (scalars){
                .count = found->count + 1, .name = s->name, .file = catalog->inputs[origin->input].name};
        }
    }
    return all;
}

static tl_ordered_grid in_rows(const tl_lattice *grid, ordering order)
{
    return (tl_ordered_grid){
        .lattice = grid, .index = order.index, .rows = order.rows, .columns = order.columns};
}

static bool lies_between(tl_ctx *ctx, const tl_lattice *grid, const tl_lattice *mass)
{
    if (!grid->latitudes || !mass->latitudes || grid->rows == 0 || mass->rows == 0)
        return false;
    tl_scope scope = tl_scope_open(ctx);
    bool found =
        tl_staggering_neighbours(ctx, in_rows(mass, order_of(ctx, mass)), in_rows(grid, order_of(ctx, grid)));
    tl_scope_close(ctx, scope);
    return found;
}

/* The grid of the mass points between which `grid` lies, or else that grid itself. */
static size_t mass_grid_of(tl_ctx *ctx, const tl_catalog *catalog, const scalars *all, size_t grid)
{
    size_t best = grid;
    for (size_t g = 0; g < catalog->n_lattices; g++)
        if (all[g].count > all[best].count &&
            lies_between(ctx, &catalog->lattices[grid], &catalog->lattices[g]))
            best = g;
    return best;
}

/* The grid that gives the dataset its points. */
typedef struct {
    size_t index;
    const grid_use *use;
    bool has_mass_points; /* some scalar field lies on it */
    tl_ordered_grid points;
} main_grid;

/* Winds that lie on several grids go to the mass points, even if no field there is chosen. */
static main_grid choose_main_grid(tl_ctx *ctx, const tl_dataset *dataset, grid_use *uses)
{
    const tl_from_files *files = tl_from_files_of(dataset);
    size_t n_grids = files->catalog->n_lattices, n_used = 0;
    for (size_t g = 0; g < n_grids; g++)
        n_used += uses[g].name != NULL;
    size_t g = most_used(uses, n_grids);
    if (n_used < 2 || files->choices.nearest)
        return (main_grid){.index = g, .use = &uses[g]};

    const scalars *all = find_scalars(ctx, dataset);
    if (uses[g].may_be_staggered)
        g = mass_grid_of(ctx, files->catalog, all, g);
    if (!uses[g].name)
        uses[g] = (grid_use){.name = all[g].name, .file = all[g].file};
    return (main_grid){.index = g, .use = &uses[g], .has_mass_points = all[g].count > 0};
}

/* Sets the map of a staggered grid, and returns false if the grid is none. */
static bool map_staggered(tl_ctx *ctx, tl_from_files *files, const main_grid *primary, tl_ordered_grid grid,
                          const grid_use *use, tl_grid_map *map)
{
    if (!use->may_be_staggered || files->choices.nearest)
        return false;
    map->neighbours = tl_staggering_neighbours(ctx, primary->points, grid);
    if (!map->neighbours)
        return false;

    tl_check(
        ctx, primary->has_mass_points,
        "%s of %s lies half a cell from %s of %s, and no field shows where the mass points between them are; "
        "add a file with such a field, as the temperature is",
        use->name, use->file, primary->use->name, primary->use->file);
    if (files->staggering || !tl_ok(ctx))
        return true;

    files->staggering = tl_format(
        ctx, "%s lies half a cell from %s, and fields like it are averaged to the points of the latter",
        use->name, primary->use->name);
    tl_note(ctx, "staggered   %s", files->staggering);
    return true;
}

/* Other grids */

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
        places[i] = tl_lattice_place(grid, (size_t)order.index[i]);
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
    grid_use *uses = find_uses(ctx, dataset);
    main_grid primary = choose_main_grid(ctx, dataset, uses);

    /* The main grid comes first, and gives the dataset its points. */
    files->grid_maps = TL_NEW(ctx, tl_grid_map, n_grids);
    for (size_t i = 0; i < n_grids; i++) {
        size_t g = (primary.index + i) % n_grids;
        const tl_lattice *grid = &files->catalog->lattices[g];
        if (!uses[g].name)
            continue;
        check_has_places(ctx, files->catalog, grid, &uses[g]);
        if (!tl_ok(ctx))
            return;
        files->largest_grid = TL_MAX(files->largest_grid, grid->count);

        ordering order = order_of(ctx, grid);
        tl_grid_map *map = &files->grid_maps[g];
        *map = (tl_grid_map){.index = order.index, .regular = order.regular};
        if (g == primary.index) {
            take_points(ctx, dataset, grid, order);
            primary.points = in_rows(grid, order);
            files->mapping = grid->mapping;
        } else if (map_staggered(ctx, files, &primary, in_rows(grid, order), &uses[g], map)) {
            /* A vector is turned at the mass points. */
            grid = primary.points.lattice;
            map->index = primary.points.index;
            map->regular = files->grid_maps[primary.index].regular;
        } else {
            map->index = match_points(ctx, dataset, grid, order, &uses[g], primary.use);
        }

        if (uses[g].has_vectors && grid->rows > 0 && !map->regular)
            map->axes = axes_at_points(ctx, dataset, grid, map->index);
    }
}
