#include "checks/overlap.h"

#include "base/quantile.h"
#include "base/random.h"
#include "geo/kdtree.h"

#include <stdlib.h>

/* Regional points that are looked at, at most. */
enum { MOST_POINTS = 1 << 16 };

typedef struct {
    tl_vec *places;
    int32_t *index; /* in the dataset */
    size_t count;
} sample;

/* Shuffled, so that the first few of any cell are spread over it. */
static sample regional_sample(tl_ctx *ctx, const tl_part *region)
{
    size_t count = TL_MIN(region->count, MOST_POINTS);
    sample s = {TL_NEW(ctx, tl_vec, count), TL_NEW(ctx, int32_t, count), count};
    tl_random random = tl_random_stream(0, 0);
    for (size_t i = 0; i < count; i++) {
        size_t first = i * region->count / count, end = (i + 1) * region->count / count;
        size_t point = first + tl_random_index(&random, end - first), other = tl_random_index(&random, i + 1);
        s.places[i] = s.places[other];
        s.index[i] = s.index[other];
        s.places[other] = region->places[point];
        s.index[other] = region->index[point];
    }
    return s;
}

/* The global points within `margin` of a cap that holds the region. */
static sample global_sample(tl_ctx *ctx, const tl_dataset *globe, sample region, double margin)
{
    tl_vec centre = {0};
    for (size_t i = 0; i < region.count; i++)
        centre = tl_along(centre, 1 / (double)region.count, region.places[i]);
    double radius = 0;
    for (size_t i = 0; i < region.count; i++)
        radius = fmax(radius, tl_chord(centre, region.places[i]));

    sample s = {TL_NEW(ctx, tl_vec, globe->n_points), TL_NEW(ctx, int32_t, globe->n_points), 0};
    for (size_t i = 0; i < globe->n_points; i++) {
        if (tl_chord(centre, globe->places[i]) > radius + margin)
            continue;
        s.places[s.count] = globe->places[i];
        s.index[s.count++] = (int32_t)i;
    }
    return s;
}

/* A global point's share of the region. */
typedef struct {
    tl_cluster near;
    tl_vec sum; /* of the places of those */
} cell;

static bool is_centred(const cell *c, tl_vec place, double spacing)
{
    return c->near.count > 0 && tl_chord(tl_normalise(c->sum), place) < 0.25 * spacing;
}

static void add_probe(tl_overlap *overlap, int32_t global_point, tl_cluster regional)
{
    overlap->probes[TL_GLOBE][overlap->count] = (tl_cluster){1, {global_point}};
    overlap->probes[TL_REGION][overlap->count++] = regional;
}

const tl_overlap *tl_overlap_new(tl_ctx *ctx, const tl_cutout *grid)
{
    tl_overlap *overlap = TL_NEW(ctx, tl_overlap, 1);
    overlap->grid = grid;
    tl_scope scope = tl_scope_open(ctx);
    const tl_dataset *globe = grid->parts[TL_GLOBE].dataset;
    double spacing = sqrt(4 * M_PI / (double)globe->n_points);
    sample region = regional_sample(ctx, &grid->parts[TL_REGION]),
           coarse = global_sample(ctx, globe, region, 2 * spacing);

    const tl_kdtree *tree = tl_kdtree_new(ctx, coarse.places, coarse.count);
    cell *cells = TL_NEW(ctx, cell, coarse.count);
    tl_neighbour closest = {.chord = INFINITY};
    int32_t closest_regional = 0;
    for (size_t i = 0; i < region.count; i++) {
        tl_neighbour found;
        if (tl_kdtree_nearest(tree, region.places[i], 1, INFINITY, &found) == 0)
            continue;
        cell *c = &cells[found.index];
        if (found.chord < 0.45 * spacing && c->near.count < TL_PROBE_POINTS) {
            c->near.index[c->near.count++] = region.index[i];
            c->sum = tl_along(c->sum, 1, region.places[i]);
        }
        if (found.chord < closest.chord) {
            closest = found;
            closest_regional = region.index[i];
        }
    }

    /* A cell at the region's edge has its points on one side. */
    size_t centred = 0, passed = 0;
    for (size_t g = 0; g < coarse.count; g++)
        centred += is_centred(&cells[g], coarse.places[g], spacing);
    for (size_t g = 0; g < coarse.count; g++)
        if (is_centred(&cells[g], coarse.places[g], spacing) &&
            passed++ * TL_MAX_PROBES / centred >= overlap->count)
            add_probe(overlap, coarse.index[g], cells[g].near);
    if (overlap->count == 0)
        add_probe(overlap, coarse.count > 0 ? coarse.index[closest.index] : 0,
                  (tl_cluster){1, {closest_regional}});
    tl_scope_close(ctx, scope);
    return overlap;
}

void tl_overlap_sample(const tl_overlap *overlap, int part, const tl_variable_map *feed, int64_t time,
                       const float *fields, float *values)
{
    const tl_dataset *dataset = overlap->grid->parts[part].dataset;
    tl_moment moment = tl_moment_at(time);
    for (size_t p = 0; p < overlap->count; p++) {
        const tl_cluster *probe = &overlap->probes[part][p];
        double sum = 0;
        for (int i = 0; i < probe->count; i++)
            sum += tl_variable_map_value(dataset, feed, &moment, fields, probe->index[i]);
        values[p] = (float)(sum / probe->count);
    }
}

double tl_overlap_distance(const tl_overlap *overlap, const float *one, const float *other)
{
    float distances[TL_MAX_PROBES];
    size_t count = 0;
    for (size_t p = 0; p < overlap->count; p++)
        if (!isnan(one[p] - other[p]))
            distances[count++] = fabsf(one[p] - other[p]);
    return count > 0 ? tl_median(distances, count) : NAN;
}
