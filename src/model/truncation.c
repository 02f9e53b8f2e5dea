#include "model/truncation.h"

/* The edges are sorted by target, which is the row. */
static tl_sparse by_rows(tl_ctx *ctx, tl_edges edges, size_t rows)
{
    int32_t *start = TL_NEW(ctx, int32_t, rows + 1);
    for (size_t e = 0; e < edges.count; e++)
        start[edges.target[e] + 1]++;
    for (size_t r = 0; r < rows; r++)
        start[r + 1] += start[r];
    return (tl_sparse){(int64_t)rows, start, edges.source, edges.features};
}

static tl_sparse transposed(tl_ctx *ctx, tl_edges edges, size_t rows)
{
    tl_edges reversed = {
        .count = edges.count, .source = edges.target, .target = edges.source, .features = edges.features};
    return by_rows(ctx, tl_weights_renumbered(ctx, &reversed, NULL, NULL, rows), rows);
}

/* For each point of the graph, its row in the shard, or -1. NULL if the shard is the whole graph. */
static const int32_t *rows_of_points(tl_ctx *ctx, const tl_model *model)
{
    const int32_t *index = model->shard.index[TL_POINTS];
    if (!index)
        return NULL;

    int32_t *rows = TL_NEW(ctx, int32_t, model->graph->points.count);
    for (size_t point = 0; point < model->graph->points.count; point++)
        rows[point] = -1;
    for (int32_t row = 0; row < tl_shard_own_points(&model->shard); row++)
        rows[index[row]] = row;
    return rows;
}

void tl_truncation_prepare(tl_ctx *ctx, tl_model *model)
{
    const tl_truncation *whole = &model->graph->truncation;
    const int32_t *rows = rows_of_points(ctx, model);
    size_t points = (size_t)tl_shard_own_points(&model->shard), coarse = whole->nodes;
    tl_edges down = tl_weights_renumbered(ctx, &whole->ways[TL_TO_COARSE], rows, NULL, coarse),
             up = tl_weights_renumbered(ctx, &whole->ways[TL_TO_POINTS], NULL, rows, points);

    model->truncation = (tl_round_trip){.down = by_rows(ctx, down, coarse),
                                        .up = by_rows(ctx, up, points),
                                        .down_transposed = transposed(ctx, down, points),
                                        .up_transposed = transposed(ctx, up, coarse),
                                        .shards = tl_shard_ranks(&model->shard)};
    model->truncation_entries[TL_TO_COARSE] = (int64_t)down.count;
    model->truncation_entries[TL_TO_POINTS] = (int64_t)up.count;
}

/* Each of the four matrices has a column and a weight for each entry, and a start for each row. */
int64_t tl_truncation_bytes(const tl_model *model)
{
    return 16 * (model->truncation_entries[TL_TO_COARSE] + model->truncation_entries[TL_TO_POINTS]) +
           8 * (model->truncation.down.rows + model->truncation.up.rows);
}

static void upload(tl_ctx *ctx, tl_placement on, tl_sparse *matrix, int64_t entries)
{
    matrix->start = tl_upload(ctx, on, matrix->start, 4 * (matrix->rows + 1));
    matrix->column = tl_upload(ctx, on, matrix->column, 4 * entries);
    matrix->weight = tl_upload(ctx, on, matrix->weight, 4 * entries);
}

void tl_truncation_upload(tl_ctx *ctx, tl_model *model, tl_placement on)
{
    tl_round_trip *trip = &model->truncation;
    upload(ctx, on, &trip->down, model->truncation_entries[TL_TO_COARSE]);
    upload(ctx, on, &trip->down_transposed, model->truncation_entries[TL_TO_COARSE]);
    upload(ctx, on, &trip->up, model->truncation_entries[TL_TO_POINTS]);
    upload(ctx, on, &trip->up_transposed, model->truncation_entries[TL_TO_POINTS]);
}
