#include "model/matrices.h"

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
    tl_edges reversed = tl_edges_reversed(edges);
    return by_rows(ctx, tl_weights_renumbered(ctx, &reversed, NULL, NULL, rows), rows);
}

/* For each node of the set, its row among the shard's first `count`, or -1. NULL if the shard is the whole
 * graph. */
static const int32_t *rows_in_shard(tl_ctx *ctx, const tl_model *model, tl_set nodes, size_t count)
{
    const int32_t *index = model->shard.index[nodes];
    if (!index)
        return NULL;

    size_t total = tl_set_size(model->graph, nodes);
    int32_t *rows = TL_NEW(ctx, int32_t, total);
    for (size_t node = 0; node < total; node++)
        rows[node] = -1;
    for (size_t row = 0; row < count; row++)
        rows[index[row]] = (int32_t)row;
    return rows;
}

/* The way down starts from the shard's own points. The way up reaches those of its halo too. */
static void prepare_truncation(tl_ctx *ctx, tl_model *model)
{
    const tl_truncation *whole = &model->graph->truncation;
    size_t own = (size_t)tl_shard_own_points(&model->shard), all = (size_t)model->shard.sizes[TL_POINTS],
           coarse = whole->nodes;
    tl_edges down = tl_weights_renumbered(ctx, &whole->ways[TL_TO_COARSE],
                                          rows_in_shard(ctx, model, TL_POINTS, own), NULL, coarse),
             up = tl_weights_renumbered(ctx, &whole->ways[TL_TO_POINTS], NULL,
                                        rows_in_shard(ctx, model, TL_POINTS, all), all);

    model->truncation = (tl_round_trip){.down = by_rows(ctx, down, coarse),
                                        .up = by_rows(ctx, up, all),
                                        .down_transposed = transposed(ctx, down, own),
                                        .up_transposed = transposed(ctx, up, coarse),
                                        .shards = tl_shard_ranks(&model->shard)};
    model->truncation_entries[TL_TO_COARSE] = (int64_t)down.count;
    model->truncation_entries[TL_TO_POINTS] = (int64_t)up.count;
}

static void prepare_noise(tl_ctx *ctx, tl_model *model)
{
    size_t own = (size_t)model->shard.sizes[TL_MESH];
    tl_edges weights = tl_weights_renumbered(ctx, &model->graph->noise.weights, NULL,
                                             rows_in_shard(ctx, model, TL_MESH, own), own);
    model->noise_matrix = by_rows(ctx, weights, own);
    model->noise_entries = (int64_t)weights.count;
}

void tl_matrices_prepare(tl_ctx *ctx, tl_model *model)
{
    if (model->config->truncation > 0)
        prepare_truncation(ctx, model);
    if (model->config->noise.grid > 0)
        prepare_noise(ctx, model);
}

/* A matrix has a column and a weight for each entry, and a start for each row. A truncation has the
 * transposes too. */
int64_t tl_matrices_bytes(const tl_model *model)
{
    return 16 * (model->truncation_entries[TL_TO_COARSE] + model->truncation_entries[TL_TO_POINTS]) +
           8 * (model->truncation.down.rows + model->truncation.up.rows) + 8 * model->noise_entries +
           4 * model->noise_matrix.rows;
}

static void upload(tl_ctx *ctx, tl_placement on, tl_sparse *matrix, int64_t entries)
{
    if (!matrix->start)
        return;
    matrix->start = tl_upload(ctx, on, matrix->start, 4 * (matrix->rows + 1));
    matrix->column = tl_upload(ctx, on, matrix->column, 4 * entries);
    matrix->weight = tl_upload(ctx, on, matrix->weight, 4 * entries);
}

void tl_matrices_upload(tl_ctx *ctx, tl_model *model, tl_placement on)
{
    tl_round_trip *trip = &model->truncation;
    upload(ctx, on, &trip->down, model->truncation_entries[TL_TO_COARSE]);
    upload(ctx, on, &trip->down_transposed, model->truncation_entries[TL_TO_COARSE]);
    upload(ctx, on, &trip->up, model->truncation_entries[TL_TO_POINTS]);
    upload(ctx, on, &trip->up_transposed, model->truncation_entries[TL_TO_POINTS]);
    upload(ctx, on, &model->noise_matrix, model->noise_entries);
}
