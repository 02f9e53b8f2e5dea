#include "kernels/attention.h"

#include "base/ops.h"

/* `to` = or += the transpose of `from`. */
static void turn(tl_work *w, tl_matrix to, tl_matrix from, bool add)
{
    tl_ctx *ctx = w->ctx;
    if (!tl_live(w) || !tl_has(to))
        return;
    tl_scope scope = tl_scope_open(ctx);
    TL_OP(add ? "add_.Tensor" : "copy_", TL_T(tl_view(w, to)), TL_T(tl_transpose(ctx, tl_view(w, from))));
    tl_scope_close(ctx, scope);
}

tl_attention tl_attention_prepare(tl_work *w, tl_attention attention, bool backward)
{
    tl_matrix weight = attention.layer.weight.value;
    attention.rows = tl_scratch(w, weight.columns + 1, weight.rows);
    turn(w, tl_rows(attention.rows, 0, weight.columns), weight, false);
    tl_assign(w, tl_rows(attention.rows, weight.columns, 1), attention.layer.bias.value);
    if (backward && tl_is_trained(&attention.layer))
        tl_clear(w, attention.d_rows = tl_scratch(w, weight.columns + 1, weight.rows));
    return attention;
}

void tl_attention_finish(tl_work *w, const tl_attention *attention)
{
    int64_t features = attention->rows.rows - 1;
    turn(w, attention->layer.weight.gradient, tl_rows(attention->d_rows, 0, features), true);
    tl_accumulate(w, attention->layer.bias.gradient, tl_rows(attention->d_rows, features, 1));
}

static tl_attention_job describe(const tl_attention *attention, const tl_tile *tile, tl_operands x)
{
    int64_t width = x.q.columns / attention->heads;
    return (tl_attention_job){tl_group_for(width),
                              *tile,
                              attention->heads,
                              width,
                              tl_round_up(attention->heads, TL_LANES),
                              attention->rows.rows - 1,
                              x.q,
                              x.k,
                              x.v,
                              x.out,
                              attention->fixed,
                              attention->learned.value,
                              .edge_rows = attention->rows};
}

/* On a GPU, an item is a head of a node. */
static void over_nodes(tl_work *w, tl_kernel *kernel, tl_attention_job *job, int64_t nodes)
{
    tl_launch(w, kernel, job, nodes * (tl_like_gpu(w->on) ? job->heads : 1), 4 * job->q.columns);
}

tl_matrix tl_attention_forward(tl_work *w, const tl_attention *attention, const tl_tile *tile, tl_operands x,
                               bool kept)
{
    tl_attention_job job = describe(attention, tile, x);
    tl_matrix alpha = tl_take(w, tile->n_edges, job.padded_heads, TS_FLOAT32, kept);
    job.alpha = alpha.data;
    over_nodes(w, w->on.kernels->attention_forward, &job, tile->count);
    return alpha;
}

void tl_attention_backward(tl_work *w, const tl_attention *attention, const tl_tile *tile, tl_operands x,
                           tl_matrix alpha, tl_operands d)
{
    /* Each block of so many targets has sums of its own. */
    enum { BLOCK = 64 };
    const tl_kernels *kernels = w->on.kernels;
    tl_mark mark = w->used;
    x.out = d.out;
    tl_attention_job job = describe(attention, tile, x);
    int64_t blocks = tl_units(tile->count, BLOCK), size = attention->d_rows.rows * attention->d_rows.columns;
    job.alpha = alpha.data;
    job.d_logit = tl_scratch(w, alpha.rows, alpha.columns).data;
    job.dq = d.q;
    job.dk = d.k;
    job.dv = d.v;
    job.d_learned = attention->learned.gradient;
    job.d_edge_rows = tl_scratch(w, blocks, size);
    if (tl_like_gpu(w->on)) {
        job.summary = tl_scratch(w, tile->count * job.heads, TL_SUMMARY_PARTS * (job.n_features + 1)).data;
        over_nodes(w, kernels->attention_targets, &job, tile->count);
        tl_attention_job single = job;
        single.group = 1;
        tl_launch(w, kernels->attention_features, &single, tile->n_edges * job.d_learned.columns, 1);
        tl_launch(w, kernels->attention_edge_rows, &single, blocks * attention->d_rows.columns, 1);
    } else {
        tl_launch(w, kernels->attention_targets, &job, blocks, (int64_t)4 * BLOCK * x.q.columns);
    }
    over_nodes(w, kernels->attention_sources, &job, tile->n_sources);
    tl_add_column_sums(w, tl_float_matrix(attention->d_rows.data, 1, size), job.d_edge_rows);
    w->used = mark;
}
