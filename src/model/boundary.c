#include "model/boundary.h"

#include "graph/limited.h"

static size_t point_of_row(const tl_shard *shard, int64_t row)
{
    return (size_t)(shard->index[TL_POINTS] ? shard->index[TL_POINTS][row] : row);
}

tl_boundary_rows tl_boundary_rows_new(tl_ctx *ctx, const tl_graph *graph, const tl_shard *shard)
{
    if (!graph->output_mask)
        return (tl_boundary_rows){0};
    int64_t own = tl_shard_own_points(shard);
    int32_t *rows = TL_NEW(ctx, int32_t, (size_t)own), *places = TL_NEW(ctx, int32_t, (size_t)own);
    tl_boundary_rows boundary = {.rows = rows, .places = places};

    /* The shard's own points are in the order of the graph. */
    const bool *is_boundary = tl_limited_boundary(ctx, graph);
    int32_t row = 0, place = 0;
    for (size_t point = 0; row < own; point++) {
        bool is_own = point == point_of_row(shard, row);
        if (is_own && is_boundary[point]) {
            rows[boundary.count] = row;
            places[boundary.count++] = place;
        }
        row += is_own;
        place += is_boundary[point];
    }
    return boundary;
}

void tl_boundary_rows_upload(tl_ctx *ctx, tl_boundary_rows *boundary, tl_placement on)
{
    boundary->rows = tl_upload(ctx, on, boundary->rows, 4 * boundary->count);
    boundary->places = tl_upload(ctx, on, boundary->places, 4 * boundary->count);
}

int64_t tl_boundary_rows_decoded(const tl_graph *graph, const tl_shard *shard)
{
    int64_t count = tl_shard_own_points(shard);
    size_t end = tl_limited_decoded(graph);
    while (count > 1 && point_of_row(shard, count - 1) >= end)
        count--;
    return count;
}
