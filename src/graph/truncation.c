#include "graph/truncation.h"

#include "geo/interpolate.h"
#include "geo/kdtree.h"
#include "graph/window_mesh.h"

typedef struct {
    tl_vec *places;
    size_t count;
} coarse_grid;

/* The middle point of each block of stride by stride points, or as large a share of a list of points. */
static bool is_coarse_node(const tl_part *region, size_t point, size_t stride)
{
    if (region->columns == 0)
        return point % (stride * stride) == 0;
    size_t row = point / region->columns, column = point % region->columns;
    return row % stride == stride / 2 && column % stride == stride / 2;
}

/* How many points the outer dataset has or, if it is of a limited area, would have over the whole globe. */
static size_t points_of_globe(tl_ctx *ctx, const tl_cutout *grid)
{
    const tl_dataset *outer = grid->parts[TL_GLOBE].dataset;
    if (!grid->lacks_globe)
        return outer->n_points;
    double spacing = tl_cutout_spacing(ctx, &(tl_part){.count = outer->n_points, .places = outer->places});
    return (size_t)(4 * M_PI / pow(fmax(spacing, TL_SAME_PLACE), 2));
}

static coarse_grid coarse_grid_of(tl_ctx *ctx, const tl_graph *graph, const tl_cutout *grid, int octahedral)
{
    tl_nodes globe = tl_octahedral_nodes(ctx, octahedral);
    size_t n_global = points_of_globe(ctx, grid);
    tl_check(ctx, globe.count < n_global,
             "ensemble.truncation has %zu points, and the global data only %zu; choose a coarser grid",
             globe.count, n_global);

    const tl_part *region = &grid->parts[TL_REGION];
    coarse_grid coarse = {.places = TL_NEW(ctx, tl_vec, globe.count + region->count)};
    size_t stride = (size_t)fmax(round(sqrt((double)n_global / (double)globe.count)), 1);
    for (size_t i = 0; i < region->count; i++)
        if (is_coarse_node(region, i, stride))
            coarse.places[coarse.count++] = graph->points.places[i];

    /* A global node is outside the region if the nearest point is a global one. A limited area has only
     * the nodes near its points. */
    double reach = graph->output_mask ? sqrt(4 * M_PI / (double)globe.count) : INFINITY;
    const tl_kdtree *points = tl_kdtree_new(ctx, graph->points.places, graph->points.count);
    for (size_t i = 0; i < globe.count; i++) {
        tl_neighbour nearest;
        bool is_near = tl_kdtree_nearest(points, globe.places[i], 1, reach, &nearest) > 0;
        if (is_near && (size_t)nearest.index >= graph->n_regional)
            coarse.places[coarse.count++] = globe.places[i];
    }
    return coarse;
}

/* Each node is the mean of the points that are nearest to it, or else takes its own nearest point. stencils:
 * [point], whose first entry is the nearest node. */
static tl_edges to_coarse(tl_ctx *ctx, const tl_nodes *points, coarse_grid coarse, const tl_stencil *stencils)
{
    int32_t *n_points = TL_NEW(ctx, int32_t, coarse.count);
    for (size_t i = 0; i < points->count; i++)
        n_points[stencils[i].index[0]]++;

    tl_edges edges = tl_weights_new(ctx, points->count + coarse.count);
    for (size_t i = 0; i < points->count; i++) {
        int32_t node = stencils[i].index[0];
        tl_weights_add(&edges, (int32_t)i, node, 1.0F / (float)n_points[node]);
    }

    const tl_kdtree *tree = tl_kdtree_new(ctx, points->places, points->count);
    for (size_t node = 0; node < coarse.count; node++) {
        tl_neighbour nearest;
        if (n_points[node] == 0 && tl_kdtree_nearest(tree, coarse.places[node], 1, INFINITY, &nearest) > 0)
            tl_weights_add(&edges, nearest.index, (int32_t)node, 1);
    }
    return tl_weights_renumbered(ctx, &edges, NULL, NULL, coarse.count);
}

static tl_edges to_points(tl_ctx *ctx, size_t n_points, const tl_stencil *stencils)
{
    tl_edges edges = tl_weights_new(ctx, n_points * TL_STENCIL);
    for (size_t i = 0; i < n_points; i++)
        for (int n = 0; n < stencils[i].count; n++)
            tl_weights_add(&edges, stencils[i].index[n], (int32_t)i, stencils[i].weight[n]);
    return edges;
}

tl_truncation tl_truncation_new(tl_ctx *ctx, const tl_graph *graph, const tl_cutout *grid, int octahedral)
{
    coarse_grid coarse = coarse_grid_of(ctx, graph, grid, octahedral);
    if (!tl_require(ctx, coarse.count > 0, "ensemble.truncation leaves no node; choose a finer grid"))
        return (tl_truncation){0};

    const tl_nodes *points = &graph->points;
    const tl_stencil *stencils =
        tl_interpolate_stencils(ctx, coarse.places, coarse.count, points->places, points->count);
    tl_truncation truncation = {.nodes = coarse.count};
    truncation.ways[TL_TO_COARSE] = to_coarse(ctx, points, coarse, stencils);
    truncation.ways[TL_TO_POINTS] = to_points(ctx, points->count, stencils);
    return truncation;
}

/* The mean over a cell of width d, and then a linear interpolation, have a mean squared reach of d^2 / 2. The
 * rows of an octahedral grid of size N are pi / 2N apart. */
int tl_truncation_size_by_reach(tl_ctx *ctx, const tl_graph *graph)
{
    /* The squared chord between p and q is 2 - 2 p.q, so a coarse node needs only the sum of its points. */
    const tl_edges *down = &graph->truncation.ways[TL_TO_COARSE], *up = &graph->truncation.ways[TL_TO_POINTS];
    const tl_vec *places = graph->points.places;
    tl_vec *sums = TL_NEW(ctx, tl_vec, graph->truncation.nodes);
    double *weights = TL_NEW(ctx, double, graph->truncation.nodes);
    for (size_t e = 0; e < down->count; e++) {
        int32_t node = down->target[e];
        sums[node] = tl_along(sums[node], fabsf(down->features[e]), places[down->source[e]]);
        weights[node] += fabsf(down->features[e]);
    }

    double squares = 0, total = 0;
    for (size_t e = 0; e < up->count; e++) {
        int32_t node = up->source[e];
        squares += fabsf(up->features[e]) * 2 * (weights[node] - tl_dot(sums[node], places[up->target[e]]));
        total += fabsf(up->features[e]) * weights[node];
    }

    double size = squares > 0 ? M_PI / (2 * sqrt(2 * squares / total)) : INFINITY;
    return (int)fmin(fmax(round(size), 1), TL_MAX_OCTAHEDRAL);
}
