#include "model/truncation.h"

#include "parallel/comm.h"

static tl_sparse by_rows(tl_ctx *ctx, tl_edges edges, size_t rows)
{
    int32_t *start = TL_NEW(ctx, int32_t, rows + 1);
    for (size_t e = 0; e < edges.count; e++)
        start[edges.target[e] + 1]++;
    for (size_t r = 0; r < rows; r++)
        start[r + 1] += start[r];
    return (tl_sparse){(int64_t)rows, start, edges.source, edges.features};
}

void tl_truncation_prepare(tl_ctx *ctx, tl_model *model)
{
    const tl_truncation *all = &model->graph->truncation;
    const int32_t *index = model->shard.index[TL_POINTS];
    size_t sizes[] = {(size_t)tl_own_points(&model->shard), all->nodes};
    int32_t *row = index ? TL_NEW(ctx, int32_t, model->graph->points.count) : NULL;
    for (size_t i = 0; row && i < model->graph->points.count; i++)
        row[i] = -1;
    for (size_t i = 0; row && i < sizes[0]; i++)
        row[index[i]] = (int32_t)i;
    for (int way = 0; way < TL_WAYS; way++) {
        tl_edges own = tl_weights_renumbered(ctx, &all->ways[way], way == TL_TO_COARSE ? row : NULL,
                                             way == TL_TO_POINTS ? row : NULL, sizes[1 - way]),
                 turned = {own.count, own.target, own.source, own.features};
        model->reference.ways[way] = by_rows(ctx, own, sizes[1 - way]);
        model->reference.back[way] =
            by_rows(ctx, tl_weights_renumbered(ctx, &turned, NULL, NULL, sizes[way]), sizes[way]);
        model->reference.entries[way] = (int64_t)own.count;
    }
}

int64_t tl_truncation_bytes(const tl_model *model)
{
    const tl_truncation_matrices *r = &model->reference;
    return 16 * (r->entries[TL_TO_COARSE] + r->entries[TL_TO_POINTS]) +
           8 * (r->ways[TL_TO_COARSE].rows + r->ways[TL_TO_POINTS].rows);
}

void tl_truncation_upload(tl_ctx *ctx, tl_model *model, tl_placement on)
{
    for (int i = 0; model->config->truncation > 0 && i < 2 * TL_WAYS; i++) {
        tl_sparse *s = &(i < TL_WAYS ? model->reference.ways : model->reference.back)[i % TL_WAYS];
        int64_t bytes = 4 * model->reference.entries[i % TL_WAYS];
        *s = (tl_sparse){s->rows, tl_upload(ctx, on, s->start, 4 * (s->rows + 1)),
                         tl_upload(ctx, on, s->column, bytes), tl_upload(ctx, on, s->weight, bytes)};
    }
}

/* Each shard has the part of its own points. In turn, it sends that to one shard and adds another's. */
static tl_matrix to_coarse(tl_workspace *w, const tl_shard *shard, tl_sparse sparse, tl_matrix of_points)
{
    int count = shard->partition.count, own = TL_MAX(tl_comm_own().rank - shard->first_rank, 0);
    tl_matrix sum = tl_scratch(w, sparse.rows, of_points.columns);
    tl_sparse_product(w, sum, false, sparse, 0, of_points);
    if (count == 1)
        return sum;
    tl_mark mark = w->used;
    tl_matrix ours = tl_scratch(w, sum.rows, sum.columns), theirs = tl_scratch(w, sum.rows, sum.columns);
    int64_t bytes = 4 * sum.rows * sum.columns;
    tl_assign(w, ours, sum);
    for (int turn = 1; turn < count; turn++, w->halo_bytes += bytes) {
        tl_comm_exchange(w, &(tl_message){ours.data, bytes, shard->first_rank + (own + turn) % count},
                         &(tl_message){theirs.data, bytes, shard->first_rank + (own + count - turn) % count},
                         1);
        tl_accumulate(w, sum, theirs);
    }
    w->used = mark;
    return sum;
}

tl_matrix tl_truncate(tl_workspace *w, const tl_model *model, tl_matrix state)
{
    return to_coarse(w, &model->shard, model->reference.ways[TL_TO_COARSE], state);
}

void tl_truncate_backward(tl_workspace *w, const tl_model *model, tl_matrix d_reference, tl_matrix d_state)
{
    tl_mark mark = w->used;
    tl_sparse_product(w, tl_rows(d_state, 0, d_reference.rows), true, model->reference.back[TL_TO_COARSE], 0,
                      to_coarse(w, &model->shard, model->reference.back[TL_TO_POINTS], d_reference));
    w->used = mark;
}
