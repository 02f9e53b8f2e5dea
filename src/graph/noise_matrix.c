#include "graph/noise_matrix.h"

#include "geo/interpolate.h"
#include "graph/window_mesh.h"

/* The deviation that the entries from `first` to `end` give to standard white noise. */
static double deviation_of(const tl_edges *weights, size_t first, size_t end)
{
    double variance = 0;
    for (size_t e = first; e < end; e++)
        variance += (double)weights->features[e] * weights->features[e];
    return sqrt(variance);
}

/* Scales the last row, which starts at the entry `first`. */
static void set_deviation(tl_edges *weights, size_t first, double deviation)
{
    double own = deviation_of(weights, first, weights->count);
    for (size_t e = first; own > 0 && e < weights->count; e++)
        weights->features[e] = (float)(weights->features[e] * (deviation / own));
}

tl_noise_matrix tl_noise_matrix_new(tl_ctx *ctx, const tl_nodes *mesh, int octahedral)
{
    tl_nodes grid = tl_octahedral_nodes(ctx, octahedral);
    if (!tl_ok(ctx))
        return (tl_noise_matrix){0};

    const tl_stencil *stencils =
        tl_interpolate_stencils(ctx, grid.places, grid.count, mesh->places, mesh->count);
    tl_edges weights = tl_weights_new(ctx, mesh->count * TL_STENCIL);
    for (size_t node = 0; node < mesh->count; node++) {
        size_t first = weights.count;
        for (int n = 0; n < stencils[node].count; n++)
            tl_weights_add(&weights, stencils[node].index[n], (int32_t)node, stencils[node].weight[n]);
        set_deviation(&weights, first, 1);
    }
    return (tl_noise_matrix){.nodes = grid.count, .weights = weights};
}

/* The entries of one row of a matrix. */
typedef struct {
    size_t first, end;
} row;

static row row_of(const tl_edges *weights, int32_t target)
{
    return (row){tl_edges_first(weights, target), tl_edges_first(weights, target + 1)};
}

/* Appends a row that is the stencil's sum of the base's rows. entry_of: [node of the noise], one more than
 * the index of its latest entry. */
static void add_row(tl_edges *weights, int32_t target, const tl_edges *base, const tl_stencil *stencil,
                    size_t *entry_of)
{
    size_t first = weights->count;
    for (int n = 0; n < stencil->count; n++) {
        row from = row_of(base, stencil->index[n]);
        for (size_t e = from.first; e < from.end; e++) {
            int32_t source = base->source[e];
            if (entry_of[source] <= first) {
                tl_weights_add(weights, source, target, 0);
                entry_of[source] = weights->count;
            }
            weights->features[entry_of[source] - 1] += stencil->weight[n] * base->features[e];
        }
    }

    row nearest = row_of(base, stencil->index[0]);
    if (stencil->count > 1)
        set_deviation(weights, first, deviation_of(base, nearest.first, nearest.end));
}

tl_noise_matrix tl_noise_matrix_move(tl_ctx *ctx, const tl_nodes *mesh, const tl_graph *base)
{
    const tl_edges *known = &base->noise.weights;
    const tl_stencil *stencils =
        tl_interpolate_stencils(ctx, base->mesh.places, base->mesh.count, mesh->places, mesh->count);
    size_t most = 0;
    for (size_t node = 0; tl_ok(ctx) && node < mesh->count; node++) {
        for (int n = 0; n < stencils[node].count; n++) {
            row from = row_of(known, stencils[node].index[n]);
            most += from.end - from.first;
        }
    }
    if (!tl_require(
            ctx, most > 0 && most <= TL_MAX_EDGES,
            "the base's noise matrix would have %zu entries on this mesh, outside the limits of 1 and %d; "
            "set ensemble.noise_grid",
            most, TL_MAX_EDGES))
        return (tl_noise_matrix){0};

    tl_edges weights = tl_weights_new(ctx, most);
    size_t *entry_of = TL_NEW(ctx, size_t, base->noise.nodes);
    for (size_t node = 0; node < mesh->count; node++)
        add_row(&weights, (int32_t)node, known, &stencils[node], entry_of);
    return (tl_noise_matrix){.nodes = base->noise.nodes, .weights = weights};
}
