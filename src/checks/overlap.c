#include "checks/overlap.h"

#include "base/quantile.h"
#include "base/random.h"
#include "geo/kdtree.h"

/* The most regional points that are looked at. */
enum { MOST_POINTS = 1 << 16 };

typedef struct {
    tl_vec *places;
    int32_t *index; /* in the dataset */
    size_t count;
} point_list;

static point_list new_list(tl_ctx *ctx, size_t capacity)
{
    return (point_list){.places = TL_NEW(ctx, tl_vec, capacity),
                        .index = TL_NEW(ctx, int32_t, capacity)};
}

/* A sample from all over the region. It is shuffled, so that the first few points of any cell are spread over
 * that cell. */
static point_list regional_points(tl_ctx *ctx, const tl_part *region)
{
    size_t count = TL_MIN(region->count, MOST_POINTS);
    point_list list = new_list(ctx, count);
    list.count = count;

    tl_random random = tl_random_stream(0, 0);
    for (size_t i = 0; i < count; i++) {
        size_t first = i * region->count / count, end = (i + 1) * region->count / count;
        size_t point = first + tl_random_index(&random, end - first);
        size_t position = tl_random_index(&random, i + 1);
        list.places[i] = list.places[position];
        list.index[i] = list.index[position];
        list.places[position] = region->places[point];
        list.index[position] = region->index[point];
    }
    return list;
}

/* The global points within `margin` of a cap that holds the region. */
static point_list global_points(tl_ctx *ctx, const tl_dataset *globe, point_list region, double margin)
{
    tl_vec centre = {0};
    for (size_t i = 0; i < region.count; i++)
        centre = tl_along(centre, 1 / (double)region.count, region.places[i]);
    double radius = 0;
    for (size_t i = 0; i < region.count; i++)
        radius = fmax(radius, tl_chord(centre, region.places[i]));

    point_list list = new_list(ctx, globe->n_points);
    for (size_t i = 0; i < globe->n_points; i++) {
        if (tl_chord(centre, globe->places[i]) > radius + margin)
            continue;
        list.places[list.count] = globe->places[i];
        list.index[list.count++] = (int32_t)i;
    }
    return list;
}

/* The regional points around one global point. */
typedef struct {
    tl_site points;
    tl_vec place_sum;
} cell;

typedef struct {
    point_list global;
    double spacing; /* of the global grid, as a chord */
    cell *cells;    /* [point of `global`] */
    /* The closest pair of a global and a regional point, as indices in their datasets. */
    int32_t closest_global, closest_regional;
} binning;

/* Gives each regional point to the cell of its nearest global point, if it lies well inside. */
static binning bin_region(tl_ctx *ctx, const tl_cutout *grid)
{
    const tl_dataset *globe = grid->parts[TL_GLOBE].dataset;
    point_list region = regional_points(ctx, &grid->parts[TL_REGION]);
    binning bins = {.spacing = sqrt(4 * M_PI / (double)globe->n_points)};
    bins.global = global_points(ctx, globe, region, 2 * bins.spacing);
    bins.cells = TL_NEW(ctx, cell, bins.global.count);

    const tl_kdtree *tree = tl_kdtree_new(ctx, bins.global.places, bins.global.count);
    double closest = INFINITY;
    for (size_t i = 0; i < region.count; i++) {
        tl_neighbour found;
        if (tl_kdtree_nearest(tree, region.places[i], 1, INFINITY, &found) == 0)
            continue;

        cell *c = &bins.cells[found.index];
        if (found.chord < 0.45 * bins.spacing && c->points.count < TL_SITE_POINTS) {
            c->points.index[c->points.count++] = region.index[i];
            c->place_sum = tl_along(c->place_sum, 1, region.places[i]);
        }
        if (found.chord < closest) {
            closest = found.chord;
            bins.closest_global = bins.global.index[found.index];
            bins.closest_regional = region.index[i];
        }
    }
    return bins;
}

/* A cell at the region's edge has its points on one side, and their mean is not that of the cell. */
static bool is_centred(const binning *bins, size_t g)
{
    const cell *c = &bins->cells[g];
    return c->points.count > 0 &&
           tl_chord(tl_normalise(c->place_sum), bins->global.places[g]) < 0.25 * bins->spacing;
}

static void add_site(tl_overlap *overlap, int32_t global_point, tl_site regional)
{
    overlap->sites[TL_GLOBE][overlap->count] = (tl_site){.count = 1, .index = {global_point}};
    overlap->sites[TL_REGION][overlap->count] = regional;
    overlap->count++;
}

/* If there are too many centred cells, those that are taken are evenly spread among them. */
static void add_centred_cells(tl_overlap *overlap, const binning *bins)
{
    size_t n_centred = 0;
    for (size_t g = 0; g < bins->global.count; g++)
        n_centred += is_centred(bins, g);

    size_t seen = 0;
    for (size_t g = 0; seen < n_centred; g++) {
        if (!is_centred(bins, g))
            continue;
        if (seen * TL_MAX_SITES / n_centred >= overlap->count)
            add_site(overlap, bins->global.index[g], bins->cells[g].points);
        seen++;
    }
}

const tl_overlap *tl_overlap_new(tl_ctx *ctx, const tl_cutout *grid)
{
    tl_overlap *overlap = TL_NEW(ctx, tl_overlap, 1);
    overlap->grid = grid;

    tl_scope scope = tl_scope_open(ctx);
    binning bins = bin_region(ctx, grid);
    add_centred_cells(overlap, &bins);
    if (overlap->count == 0)
        add_site(overlap, bins.closest_global, (tl_site){.count = 1, .index = {bins.closest_regional}});
    tl_scope_close(ctx, scope);
    return overlap;
}

void tl_overlap_sample(const tl_overlap *overlap, int part, const tl_variable_map *map, int64_t time,
                       const float *fields, float *values)
{
    const tl_dataset *dataset = overlap->grid->parts[part].dataset;
    tl_moment moment = tl_moment_at(time);
    for (size_t s = 0; s < overlap->count; s++) {
        const tl_site *site = &overlap->sites[part][s];
        double sum = 0;
        for (int i = 0; i < site->count; i++)
            sum += tl_variable_map_value(dataset, map, &moment, fields, site->index[i]);
        values[s] = (float)(sum / site->count);
    }
}

double tl_overlap_distance(const tl_overlap *overlap, const float *one, const float *other)
{
    float distances[TL_MAX_SITES];
    size_t count = 0;
    for (size_t s = 0; s < overlap->count; s++)
        if (!isnan(one[s] - other[s]))
            distances[count++] = fabsf(one[s] - other[s]);
    return count > 0 ? tl_median(distances, count) : NAN;
}
