#include "kernels/attention.h"

#include <math.h>

tl_attention tl_attention_prepare(tl_workspace *w, tl_attention attention, bool backward)
{
    tl_matrix weight = attention.layer.weight.value;
    attention.rows = tl_scratch(w, weight.columns + 1, weight.rows);
    tl_assign_transposed(w, tl_rows(attention.rows, 0, weight.columns), weight);
    tl_assign(w, tl_rows(attention.rows, weight.columns, 1), attention.layer.bias.value);
    if (backward && tl_is_trained(&attention.layer)) {
        attention.d_rows = tl_scratch(w, weight.columns + 1, weight.rows);
        tl_clear(w, attention.d_rows);
    }
    return attention;
}

void tl_attention_finish(tl_workspace *w, const tl_attention *attention)
{
    int64_t features = attention->rows.rows - 1;
    tl_accumulate_transposed(w, attention->layer.weight.gradient, tl_rows(attention->d_rows, 0, features));
    tl_accumulate(w, attention->layer.bias.gradient, tl_rows(attention->d_rows, features, 1));
}

static tl_attention_job describe(const tl_attention *attention, const tl_tile *tile, tl_operands x)
{
    int64_t width = x.q.columns / attention->heads;
    return (tl_attention_job){.group = tl_group_for(tl_divide_up(width, TL_ATTENTION_LANES) * TL_LANES),
                              .tile = *tile,
                              .heads = attention->heads,
                              .width = width,
                              .padded_heads = tl_round_up(attention->heads, TL_LANES),
                              .n_features = attention->rows.rows - 1,
                              .q = x.q,
                              .k = x.k,
                              .v = x.v,
                              .out = x.out,
                              .fixed = attention->fixed,
                              .learned = attention->learned.value,
                              .edge_rows = attention->rows,
                              .scale = 1 / sqrtf((float)width)};
}

/* Whether it consists of whole, aligned runs, which 32 bits can count. */
static bool is_aligned(tl_matrix m, ts_dtype type)
{
    return !tl_has(m) || (m.type == type && tl_is_aligned(m) && m.stride % TL_LANES == 0 &&
                          m.rows * m.stride / TL_LANES <= UINT32_MAX);
}

/* Whether the rows have so many columns, and no gaps between them. */
static bool is_packed(tl_matrix m, int64_t columns)
{
    return m.columns == columns && m.stride == columns;
}

static tl_attention_form form_of(const tl_attention_job *job)
{
    ts_dtype of_sources = job->tile.gathered ? job->dk.type : TS_FLOAT32;
    bool aligned = job->width % TL_LANES == 0 && is_aligned(job->q, TS_BFLOAT16) &&
                   is_aligned(job->k, TS_BFLOAT16) && is_aligned(job->v, TS_BFLOAT16) &&
                   is_aligned(job->out, TS_BFLOAT16) && is_aligned(job->dq, job->dq.type) &&
                   is_aligned(job->dk, of_sources) && is_aligned(job->dv, of_sources) &&
                   is_aligned(job->learned, TS_FLOAT32);
    if (!aligned || job->heads * job->group % TL_WARP != 0 || !is_packed(job->fixed, TL_USUAL_FIXED))
        return TL_GENERAL_FORM;
    if (!tl_has(job->learned))
        return TL_FIXED_FORM;
    return is_packed(job->learned, TL_USUAL_LEARNED) ? TL_LEARNED_FORM : TL_GENERAL_FORM;
}

/* Instructions of a thread in the code for sm_90, by form: outside its loops, and in one turn of them. They
 * are counted for heads of 64 channels; those of the general form, with its many branches, only roughly. */
typedef struct {
    double once[TL_FORMS], each[TL_FORMS];
} instructions;
#define BY_FORM(general, fixed, learned)                                                                     \
    {[TL_GENERAL_FORM] = (general), [TL_FIXED_FORM] = (fixed), [TL_LEARNED_FORM] = (learned)}
static const instructions FORWARD = {.once = BY_FORM(3000, 432, 827), .each = BY_FORM(480, 136, 156)},
                          TARGETS = {.once = BY_FORM(3600, 440, 1195), .each = BY_FORM(620, 150, 186)},
                          SOURCES = {.once = BY_FORM(440, 210, 210), .each = BY_FORM(220, 102, 102)},
                          EDGE_ROWS = {.once = BY_FORM(900, 230, 340), .each = BY_FORM(380, 102, 236)},
                          FEATURES = {.once = BY_FORM(190, 190, 190), .each = BY_FORM(15, 15, 15)};

/* The instructions of a launch whose items make `turns` turns of their loops in all. The general form takes
 * further features in further passes. */
static double count_instructions(const tl_attention_job *job, instructions of, int64_t items, int64_t turns)
{
    double passes = fmax(1, (double)job->n_features / (TL_USUAL_FIXED + TL_USUAL_LEARNED));
    return job->group * passes * ((double)items * of.once[job->form] + (double)turns * of.each[job->form]);
}

/* What passes over memory once: a row for each target or for each source, and numbers for each edge. */
typedef struct {
    double targets, sources, scalars, features, summary;
} traffic;

static traffic traffic_of(const tl_attention_job *job)
{
    double edges = (double)job->tile.n_edges;
    return (traffic){.targets = tl_bytes_of(job->q),
                     .sources = tl_bytes_of(tl_rows(job->k, 0, job->tile.n_sources)),
                     .scalars = 4 * edges * (double)job->heads,
                     .features = 4 * edges * (double)(job->n_features + 1),
                     .summary = 4 * (double)(job->tile.count * job->heads * (job->n_features + 1))};
}

/* On a GPU, an item is a head of a node. */
static void over_nodes(tl_workspace *w, tl_kernel *kernel, tl_attention_job *job, int64_t nodes,
                       instructions of, double bytes)
{
    tl_charge(w, (tl_cost){TL_COST_GRAPH, bytes,
                           .instructions = count_instructions(job, of, nodes * job->heads,
                                                              job->tile.n_edges * job->heads)});
    tl_launch(w, kernel, job, nodes * (tl_like_gpu(w->on) ? job->heads : 1), 4 * job->q.columns);
}

tl_matrix tl_attention_forward(tl_workspace *w, const tl_attention *attention, const tl_tile *tile,
                               tl_operands x, bool kept)
{
    tl_attention_job job = describe(attention, tile, x);
    tl_matrix alpha = tl_take(w, tile->n_edges, job.padded_heads, TS_FLOAT32, kept);
    job.alpha = alpha.data;
    job.form = form_of(&job);
    traffic t = traffic_of(&job);
    over_nodes(w, w->on.kernels->attention_forward, &job, tile->count, FORWARD,
               3 * t.targets + 2 * t.sources + t.scalars + t.features);
    return alpha;
}

/* A GPU leaves a summary of each target, from which two more kernels make the gradients of the learned
 * features and of the edges' layer. Their items are single threads. */
static void targets_on_gpu(tl_workspace *w, tl_attention_job job)
{
    const tl_kernels *kernels = w->on.kernels;
    const tl_tile *tile = &job.tile;
    traffic t = traffic_of(&job);
    job.summary = tl_scratch(w, tile->count * job.heads, TL_SUMMARY_PARTS * (job.n_features + 1)).data;
    over_nodes(w, kernels->attention_targets, &job, tile->count, TARGETS,
               2 * (t.targets + t.sources + t.scalars + t.summary) + t.features +
                   (tl_has(job.d_learned) ? t.targets + 2 * t.summary : 0));
    job.group = 1;
    if (tl_has(job.d_learned)) {
        int64_t items = tile->n_edges * job.d_learned.columns;
        tl_charge(w, (tl_cost){TL_COST_GRAPH, 2 * (t.scalars + t.summary + 4 * (double)items),
                               .instructions = count_instructions(&job, FEATURES, items, items * job.heads)});
        tl_launch(w, kernels->attention_features, &job, items, 1);
    }
    if (tl_has(job.d_edge_rows)) {
        int64_t runs = job.heads * tl_divide_up(job.width, TL_LANES), blocks = job.d_edge_rows.rows;
        tl_charge(w, (tl_cost){TL_COST_GRAPH, 2 * (t.targets + t.summary) + tl_bytes_of(job.d_edge_rows),
                               .instructions =
                                   count_instructions(&job, EDGE_ROWS, blocks * runs, tile->count * runs),
                               .waits = tile->count / blocks});
        tl_launch(w, kernels->attention_edge_rows, &job, blocks * runs, 1);
    }
}

void tl_attention_backward(tl_workspace *w, const tl_attention *attention, const tl_tile *tile, tl_operands x,
                           tl_matrix alpha, tl_operands d)
{
    /* Each block of so many targets has sums of its own. */
    enum { BLOCK = 64 };
    const tl_kernels *kernels = w->on.kernels;
    tl_mark mark = w->used;
    x.out = d.out;
    tl_attention_job job = describe(attention, tile, x);
    int64_t blocks = tl_divide_up(tile->count, BLOCK),
            size = attention->d_rows.rows * attention->d_rows.columns;
    job.alpha = alpha.data;
    job.d_logit = tl_scratch(w, alpha.rows, alpha.columns).data;
    job.dq = d.q;
    job.dk = d.k;
    job.dv = d.v;
    job.d_learned = attention->learned.gradient;
    job.d_edge_rows = tl_scratch(w, blocks, size);
    job.form = form_of(&job);

    /* First by target, which gives dq and each edge's d_logit; then by source, which gives dk and dv. */
    if (tl_like_gpu(w->on))
        targets_on_gpu(w, job);
    else
        tl_launch(w, kernels->attention_targets, &job, blocks, (int64_t)4 * BLOCK * x.q.columns);
    traffic t = traffic_of(&job);
    over_nodes(w, kernels->attention_sources, &job, tile->n_sources, SOURCES,
               2 * (t.targets + t.scalars) +
                   (tile->gathered ? 2 : 4) * tl_bytes_of(tl_rows(d.k, 0, tile->n_sources)));
    tl_add_column_sums(w, tl_float_matrix(attention->d_rows.data, 1, size), job.d_edge_rows);
    w->used = mark;
}
