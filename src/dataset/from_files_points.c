/* The points of a direct dataset, in an order that does not depend on the file's. Declared in from_files.h.
 */
#include "dataset/from_files.h"
#include "geo/kdtree.h"

#include <stdlib.h>

/* In degrees: what single precision leaves of a longitude. */
static const double same_angle = 1e-4;

static tl_vec place_at(const tl_lattice *lattice, size_t index)
{
    return tl_unit(TL_RADIANS(lattice->latitudes[index]), TL_RADIANS(lattice->longitudes[index]));
}

/* In [0, 360). */
static double wrapped(double longitude)
{
    longitude -= 360 * floor(longitude / 360);
    return longitude < 360 - 1e-9 ? longitude : 0;
}

/* The points along one axis of a lattice. */
typedef struct {
    size_t count, stride;
} axis;

static axis axis_of(const tl_lattice *lattice, bool slow)
{
    return slow ? (axis){lattice->rows, lattice->columns} : (axis){lattice->columns, 1};
}

/* Whether one axis runs along parallels, and the other along meridians. */
static bool is_regular(const tl_lattice *lattice, bool east_is_slow)
{
    for (size_t i = 0; i < lattice->count; i++) {
        size_t row_start = i - i % lattice->columns, column_start = i % lattice->columns;
        if (fabs(lattice->latitudes[i] - lattice->latitudes[east_is_slow ? column_start : row_start]) >
                1e-6 ||
            fabs(lattice->longitudes[i] - lattice->longitudes[east_is_slow ? row_start : column_start]) >
                1e-6)
            return false;
    }
    return true;
}

typedef struct {
    double key;
    size_t offset;
} line;

static int compare_lines(const void *one, const void *other)
{
    const line *a = one, *b = other;
    return a->key != b->key ? TL_COMPARE(a->key, b->key) : TL_COMPARE(a->offset, b->offset);
}

/* Eastward, without repeated meridians: from Greenwich around the globe, or else from the widest gap. */
static line *meridians(tl_ctx *ctx, const tl_lattice *lattice, axis *east)
{
    line *lines = TL_NEW(ctx, line, 2 * east->count);
    for (size_t i = 0; i < east->count; i++)
        lines[i] = (line){wrapped(lattice->longitudes[i * east->stride] + same_angle), i * east->stride};
    qsort(lines, east->count, sizeof *lines, compare_lines);
    size_t count = 1, start = 0;
    for (size_t i = 1; i < east->count; i++)
        if (lines[i].key - lines[count - 1].key > same_angle)
            lines[count++] = lines[i];
    double widest = 1.5 * (lines[0].key + 360 - lines[count - 1].key);
    for (size_t i = 0; i < count; i++) {
        lines[count + i] = lines[i];
        if (i > 0 && lines[i].key - lines[i - 1].key > widest) {
            widest = lines[i].key - lines[i - 1].key;
            start = i;
        }
    }
    east->count = count;
    return lines + start;
}

static line *parallels(tl_ctx *ctx, const tl_lattice *lattice, axis south)
{
    line *lines = TL_NEW(ctx, line, south.count);
    for (size_t i = 0; i < south.count; i++)
        lines[i] = (line){-lattice->latitudes[i * south.stride], i * south.stride};
    qsort(lines, south.count, sizeof *lines, compare_lines);
    return lines;
}

static line *in_order(tl_ctx *ctx, axis a, bool reversed)
{
    line *lines = TL_NEW(ctx, line, a.count);
    for (size_t i = 0; i < a.count; i++)
        lines[i].offset = (reversed ? a.count - 1 - i : i) * a.stride;
    return lines;
}

/* The direction in which an axis runs at a point, to second order also at its ends. */
static tl_vec tangent(const tl_lattice *lattice, axis a, size_t index)
{
    size_t at = index / a.stride % a.count, middle = TL_MIN(TL_MAX(at, 1), a.count - 2),
           start = index - at * a.stride;
    if (a.count == 2)
        return tl_along(place_at(lattice, start + a.stride), -1, place_at(lattice, start));
    tl_vec before = place_at(lattice, start + (middle - 1) * a.stride),
           after = place_at(lattice, start + (middle + 1) * a.stride), slope = tl_along(after, -1, before);
    return at == middle ? slope
                        : tl_along(slope, at < middle ? -2 : 2,
                                   tl_along(tl_along(after, 1, before), -2,
                                            place_at(lattice, start + middle * a.stride)));
}

static tl_vec east_at(const tl_lattice *lattice, size_t index)
{
    double longitude = TL_RADIANS(lattice->longitudes[index]);
    return (tl_vec){-sin(longitude), cos(longitude), 0};
}

typedef struct {
    size_t count, rows, columns;
    int32_t *index;
    bool regular;
} ordering;

/* As Anemoi's datasets usually have them: a regular grid from the north-west, and a map's along x and then y.
 */
static ordering order_of(tl_ctx *ctx, const tl_lattice *lattice)
{
    ordering o = {lattice->count, .index = TL_NEW(ctx, int32_t, lattice->count)};
    for (size_t i = 0; i < lattice->count; i++)
        o.index[i] = (int32_t)i;
    if (lattice->rows == 0)
        return o;
    o.regular = is_regular(lattice, false) || is_regular(lattice, true);
    bool x_is_slow = o.regular ? !is_regular(lattice, false) : lattice->x_is_slow;
    axis x = axis_of(lattice, x_is_slow), y = axis_of(lattice, !x_is_slow);
    const line *columns = o.regular ? meridians(ctx, lattice, &x) : in_order(ctx, x, lattice->x_falls);
    size_t centre = lattice->rows / 2 * lattice->columns + lattice->columns / 2;
    bool mirrored = !o.regular && tl_dot(tl_cross(tangent(lattice, x, centre), tangent(lattice, y, centre)),
                                         place_at(lattice, centre)) < 0;
    const line *rows =
        o.regular ? parallels(ctx, lattice, y) : in_order(ctx, y, mirrored != lattice->x_falls);
    o.count = x.count * y.count;
    o.rows = x.count > 1 ? y.count : 0;
    o.columns = x.count > 1 ? x.count : 0;
    for (size_t i = 0; i < o.count; i++)
        o.index[i] = (int32_t)(rows[i / x.count].offset + columns[i % x.count].offset);
    return o;
}

static float *turns_of(tl_ctx *ctx, const tl_dataset *dataset, const tl_lattice *lattice,
                       const int32_t *index)
{
    float *turns = TL_NEW(ctx, float, 2 * dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        size_t at = (size_t)TL_MAX(index[i], 0);
        tl_vec x = tangent(lattice, axis_of(lattice, lattice->x_is_slow), at), east = east_at(lattice, at);
        double eastward = tl_dot(x, east), northward = tl_dot(x, tl_cross(place_at(lattice, at), east)),
               length = hypot(eastward, northward) * (lattice->x_falls ? -1 : 1);
        turns[2 * i] = (float)(eastward / length);
        turns[2 * i + 1] = (float)(northward / length);
    }
    return turns;
}

/* What the chosen fields have of a lattice. */
typedef struct {
    size_t varying, constant; /* records */
    const char *name, *file;  /* of one of them, if possible one that varies */
    bool has_vectors;
} usage;

static void count_uses(const tl_catalog *catalog, const tl_column *column, const tl_field_series *series,
                       usage *uses)
{
    for (size_t i = 0; series && i < series->count; i++) {
        const tl_origin *origin = &catalog->origins[series->records[i].origin];
        bool turned = column->is_component && origin->along_grid;
        usage *u = &uses[origin->lattice];
        if (series != column->series && !turned)
            continue;
        if (u->varying == 0) {
            u->name = column->name;
            u->file = catalog->inputs[origin->input].name;
        }
        u->constant += column->constant;
        u->varying += !column->constant;
        u->has_vectors |= turned;
    }
}

/* The distance from a place to the next that is not the same. */
static double gap_at(const tl_kdtree *tree, tl_vec place)
{
    tl_neighbour found[3];
    size_t count = tl_kdtree_nearest(tree, place, TL_COUNT(found), INFINITY, found);
    return found[count - 1].chord;
}

/* For each point, the nearest of the lattice. Returns how many are not at the same place. */
static size_t find_nearest(tl_ctx *ctx, const tl_dataset *dataset, const tl_lattice *lattice, ordering o,
                           int32_t *index)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_vec *places = TL_NEW(ctx, tl_vec, o.count);
    for (size_t i = 0; i < o.count; i++)
        places[i] = place_at(lattice, (size_t)o.index[i]);
    const tl_kdtree *tree = tl_kdtree_new(ctx, places, o.count);
    double gap = gap_at(tree, places[o.count / 2]);
    /* GRIB 1 rounds to a thousandth of a degree. */
    double same = fmax(TL_SAME_PLACE, fmin(gap / 20, TL_RADIANS(0.002)));
    size_t others = 0;
    for (size_t i = 0; i < dataset->n_points; i++) {
        /* Of the points at a pole, the one in the same position has the same longitude. */
        tl_neighbour found = {i < o.count ? tl_chord(places[i], dataset->places[i]) : INFINITY, (int32_t)i};
        bool near = found.chord <= same ||
                    tl_kdtree_nearest(tree, dataset->places[i], 1, 1.5 * gap + same, &found) == 1;
        index[i] = near ? o.index[found.index] : -1;
        others += !near || found.chord > same;
    }
    tl_scope_close(ctx, scope);
    return others;
}

static void take_points(tl_ctx *ctx, tl_dataset *dataset, const tl_lattice *lattice, ordering o)
{
    dataset->n_points = o.count;
    dataset->rows = o.rows;
    dataset->columns = o.columns;
    dataset->latitudes = TL_NEW(ctx, double, o.count);
    dataset->longitudes = TL_NEW(ctx, double, o.count);
    dataset->places = TL_NEW(ctx, tl_vec, o.count);
    for (size_t i = 0; i < o.count; i++) {
        dataset->latitudes[i] = lattice->latitudes[o.index[i]];
        dataset->longitudes[i] = wrapped(lattice->longitudes[o.index[i]]);
        dataset->places[i] = tl_unit(TL_RADIANS(dataset->latitudes[i]), TL_RADIANS(dataset->longitudes[i]));
    }
}

/* A constant may come from a larger or finer grid that has all the points. */
static void match_points(tl_ctx *ctx, const tl_dataset *dataset, const tl_lattice *lattice, ordering *o,
                         const usage *use, const usage *main)
{
    int32_t *index = TL_NEW(ctx, int32_t, dataset->n_points);
    bool same = find_nearest(ctx, dataset, lattice, *o, index) == 0 &&
                (use->varying == 0 || o->count == dataset->n_points);
    tl_check(
        ctx, same || dataset->direct->choices.nearest,
        "%s of %s lies on another grid (%zu points) than %s of %s (%zu); give files of one grid or, with "
        "tl-dataset create, choose --variables or take the nearest values with --regrid nearest",
        use->name, use->file, o->count, main->name, main->file, dataset->n_points);
    bool any = false;
    for (size_t i = 0; i < dataset->n_points; i++)
        any |= index[i] >= 0;
    tl_check(ctx, any, "%s lies wholly outside the grid of %s; leave out one of them", use->file, main->file);
    o->index = index;
}

void tl_from_files_place(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_from_files *direct = dataset->direct;
    const tl_catalog *catalog = direct->catalog;
    usage *uses = TL_NEW(ctx, usage, catalog->n_lattices);
    for (const tl_column *c = direct->columns; c < direct->columns + dataset->n_fields; c++) {
        count_uses(catalog, c, c->series, uses);
        count_uses(catalog, c, c->other, uses);
    }
    size_t main = 0;
    for (size_t l = 0; l < catalog->n_lattices; l++)
        if (uses[l].varying > uses[main].varying ||
            (uses[main].varying == 0 && uses[l].constant > uses[main].constant))
            main = l;
    direct->placings = TL_NEW(ctx, tl_placing, catalog->n_lattices);
    for (size_t i = 0; i < catalog->n_lattices; i++) {
        size_t l = (main + i) % catalog->n_lattices;
        const tl_lattice *lattice = &catalog->lattices[l];
        if (!uses[l].name ||
            !tl_require(ctx, lattice->latitudes, "%s%s%s", catalog->n_inputs > 1 ? uses[l].file : "",
                        catalog->n_inputs > 1 ? ": " : "", lattice->problem))
            continue;
        ordering o = order_of(ctx, lattice);
        if (l == main)
            take_points(ctx, dataset, lattice, o);
        else
            match_points(ctx, dataset, lattice, &o, &uses[l], &uses[main]);
        bool turned = uses[l].has_vectors && lattice->rows > 0 && !o.regular;
        direct->placings[l] =
            (tl_placing){o.index, turned ? turns_of(ctx, dataset, lattice, o.index) : NULL, o.regular};
        direct->largest = TL_MAX(direct->largest, lattice->count);
    }
}
