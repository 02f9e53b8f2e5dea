#include "kernels/rows.h"

#include "base/ops.h"

/* Instructions in the code for sm_90: of a thread outside its loops, and of a run of TL_LANES columns. */
typedef struct {
    double of_thread, of_run;
} effort;
static const effort COMBINE = {.of_thread = 65, .of_run = 115}, OVERLAPS = {.of_thread = 90, .of_run = 85};
/* Further instructions of a run for each piece that overlaps it. */
enum { PIECE = 67 };

typedef struct {
    effort forward, backward;
} efforts;
static const efforts GELU = {.forward = {30, 200}, .backward = {50, 265}},
                     PLAIN_NORM = {.forward = {365, 185}, .backward = {325, 260}},
                     OTHER_NORM = {.forward = {380, 490}, .backward = {400, 640}};
/* Further instructions of a run: for a second term, for a matrix that is not aligned, and for a channel of
 * noise. */
enum { ADDEND = 50, SINGLY = 60, NOISE_FORWARD = 90, NOISE_BACKWARD = 420 };

static double bytes_in(tl_matrix m, int64_t rows, int64_t columns)
{
    return tl_bytes_of(tl_part_of(m, 0, rows, 0, TL_MIN(m.columns, columns)));
}

/* The instructions that a run of this matrix takes beyond those of an aligned one. */
static int unaligned(tl_matrix m)
{
    return tl_is_aligned(m) ? 0 : SINGLY;
}

void tl_combine(tl_workspace *w, tl_combine_job job)
{
    if (!tl_has(job.out))
        return;
    int64_t rows = job.out_rows ? job.a.rows : job.out.rows, columns = job.out.columns;
    double of_run = COMBINE.of_run + (tl_has(job.b) ? ADDEND : 0) + unaligned(job.out) + unaligned(job.a) +
                    unaligned(job.b);
    tl_charge(w, (tl_cost){TL_COST_COPIES,
                           bytes_in(job.out, rows, columns) + bytes_in(job.a, rows, columns) +
                               bytes_in(job.b, rows, columns),
                           .instructions = tl_row_instructions(rows, columns, COMBINE.of_thread, of_run),
                           .waits = tl_divide_up(columns, (int64_t)TL_WARP * TL_LANES)});
    job.group = tl_group_for(columns);
    tl_launch(w, w->on.kernels->combine, &job, rows, columns);
}

void tl_assign(tl_workspace *w, tl_matrix out, tl_matrix a)
{
    tl_combine(w, (tl_combine_job){.out = out, .a = a});
}

void tl_clear(tl_workspace *w, tl_matrix out)
{
    tl_combine(w, (tl_combine_job){.out = out});
}

void tl_accumulate(tl_workspace *w, tl_matrix out, tl_matrix a)
{
    tl_combine(w, (tl_combine_job){.out = out, .a = a, .b = out});
}

void tl_accumulate_pieces(tl_workspace *w, tl_matrix out, tl_matrix a, int64_t pieces)
{
    if (pieces == 1) {
        tl_accumulate(w, out, a);
        return;
    }

    tl_overlaps_job job = {.group = tl_group_for(out.columns), .length = a.rows / pieces, .out = out, .a = a};
    job.step = (out.rows - job.length) / (pieces - 1);
    tl_charge(w, (tl_cost){TL_COST_COPIES, 2 * tl_bytes_of(out) + tl_bytes_of(a),
                           .instructions = tl_row_instructions(out.rows, out.columns, OVERLAPS.of_thread,
                                                               OVERLAPS.of_run) +
                                           tl_row_instructions(a.rows, a.columns, 0, PIECE)});
    tl_launch(w, w->on.kernels->add_overlaps, &job, out.rows, out.columns);
}

static void combine_transposed(tl_workspace *w, tl_matrix out, tl_matrix a, bool add)
{
    tl_ctx *ctx = w->ctx;
    tl_charge(w, (tl_cost){TL_COST_COPIES, .bytes = (2 + add) * tl_bytes_of(out)});
    if (!tl_live(w) || !tl_has(out))
        return;

    tl_scope scope = tl_scope_open(ctx);
    TL_OP(add ? "add_.Tensor" : "copy_", TL_T(tl_view(w, out)), TL_T(tl_transpose(ctx, tl_view(w, a))));
    tl_scope_close(ctx, scope);
}

void tl_assign_transposed(tl_workspace *w, tl_matrix out, tl_matrix a)
{
    combine_transposed(w, out, a, false);
}

void tl_accumulate_transposed(tl_workspace *w, tl_matrix out, tl_matrix a)
{
    combine_transposed(w, out, a, true);
}

/* Whether a thread of column_sums loads several rows at once. */
static bool loads_at_once(const tl_sums_job *job)
{
    return !tl_has(job->x) && !tl_has(job->copy) && job->a.type == TS_FLOAT32 && tl_is_aligned(job->a);
}

static tl_cost cost_of_sums(const tl_sums_job *job)
{
    enum { EXCHANGE = 27 };
    bool at_once = loads_at_once(job);
    effort e = {.of_thread = 180 + (job->add ? ADDEND : 0) + EXCHANGE * __builtin_ctz((unsigned)job->group),
                .of_run = 50};
    if (at_once)
        e.of_run = 13;
    else if (tl_has(job->x))
        e.of_run = 166;
    else if (tl_has(job->copy))
        e.of_run = 83;

    int64_t runs = tl_divide_up(job->a.columns, TL_LANES), threads = job->out.rows * job->group,
            terms = TL_MIN(job->a.rows, job->run / job->group) *
                    (job->width > 0 ? job->a.columns / job->width : 1);
    return (tl_cost){
        TL_COST_SUMS,
        tl_bytes_of(job->a) + tl_bytes_of(job->x) + tl_bytes_of(job->copy) + tl_bytes_of(job->out),
        .instructions = (double)runs * ((double)threads * e.of_thread + (double)job->a.rows * e.of_run),
        .waits = at_once ? tl_divide_up(terms, TL_LOADS_AT_ONCE) : terms};
}

/* A tree of sums: each launch adds runs of 32 rows, until one run is left, which is added to `out`. On a GPU,
 * a group of threads takes the last levels in one launch. */
static void add_sums(tl_workspace *w, tl_matrix out, tl_sums_job job)
{
    enum { RUN = 32, MOST_FOR_A_GROUP = 2 * RUN * TL_WARP };
    tl_mark mark = w->used;
    while (tl_has(out) && !job.add) {
        int64_t rows = job.a.rows;
        job.add = rows <= (tl_like_gpu(w->on) && loads_at_once(&job) ? MOST_FOR_A_GROUP : RUN);
        job.group = job.add ? tl_group_for(tl_divide_up(rows, RUN) * TL_LANES) : 1;
        job.run = job.add ? tl_round_up(rows, job.group) : RUN;
        job.out = job.add ? out : tl_scratch(w, tl_divide_up(rows, RUN), out.columns);
        tl_charge(w, cost_of_sums(&job));
        tl_launch(w, w->on.kernels->column_sums, &job, job.out.rows * tl_divide_up(out.columns, TL_LANES),
                  TL_MIN(rows, RUN) * TL_LANES);
        job = (tl_sums_job){.a = job.out, .add = job.add};
    }
    w->used = mark;
}

void tl_add_column_sums(tl_workspace *w, tl_matrix out, tl_matrix a)
{
    add_sums(w, out, (tl_sums_job){.a = a});
}

void tl_assign_and_sum(tl_workspace *w, tl_matrix out, tl_matrix sums, tl_matrix a)
{
    /* A CPU is faster along the rows. */
    bool at_once = tl_has(sums) && tl_like_gpu(w->on);
    if (!at_once)
        tl_assign(w, out, a);
    add_sums(w, sums, (tl_sums_job){.a = a, .copy = at_once ? out : TL_NO_MATRIX});
}

static bool is_plain(const tl_activation_job *job)
{
    return !tl_has(job->modulation.noise) && job->width % TL_LANES == 0 &&
           ((uintptr_t)job->weight | (uintptr_t)job->bias) % 16 == 0 && tl_is_aligned(job->x) &&
           tl_is_aligned(job->out) && tl_is_aligned(job->gradient) && tl_is_aligned(job->extra);
}

static tl_kernel *activation_kernel(const tl_kernels *kernels, bool norm, bool backward)
{
    if (norm)
        return backward ? kernels->activate_backward : kernels->activate;
    return backward ? kernels->gelu_backward : kernels->gelu;
}

/* A norm passes over a row several times, but its bytes count once, since the row is then in the cache. */
static void launch_activation(tl_workspace *w, tl_activation_job *job, bool norm, bool backward)
{
    int64_t items = job->x.rows * (job->x.columns / job->width);
    job->plain = is_plain(job);

    efforts both = GELU;
    if (norm)
        both = job->plain ? PLAIN_NORM : OTHER_NORM;
    effort e = backward ? both.backward : both.forward;
    e.of_run += (double)job->modulation.noise.columns * (backward ? NOISE_BACKWARD : NOISE_FORWARD);
    tl_charge(w, (tl_cost){norm ? TL_COST_NORMS : TL_COST_GELU,
                           tl_bytes_of(job->x) + tl_bytes_of(job->out) + tl_bytes_of(job->gradient) +
                               tl_bytes_of(job->extra) + tl_bytes_of(job->terms),
                           .instructions = tl_row_instructions(items, job->width, e.of_thread, e.of_run)});

    tl_launch(w, activation_kernel(w->on.kernels, norm, backward), job, items, job->width);
}

static tl_activation_job describe(const tl_layer *norm, tl_matrix x, tl_matrix out)
{
    int64_t width = tl_has(norm->weight.value) ? norm->weight.value.columns : x.columns;
    return (tl_activation_job){.group = tl_group_for(width),
                               .width = width,
                               .weight = norm->weight.value.data,
                               .bias = norm->bias.value.data,
                               .eps = tl_layer_eps(norm),
                               .x = x,
                               .out = out};
}

tl_matrix tl_activate(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix out)
{
    return tl_modulate(w, norm, (tl_modulation){0}, x, out);
}

void tl_activate_and_add(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix residual,
                         tl_matrix out)
{
    tl_activation_job job = describe(norm, x, out);
    job.extra = residual;
    launch_activation(w, &job, tl_has(norm->weight.value), false);
}

tl_matrix tl_modulate(tl_workspace *w, const tl_layer *norm, tl_modulation modulation, tl_matrix x,
                      tl_matrix out)
{
    tl_activation_job job = describe(norm, x, out);
    job.modulation = modulation;
    int64_t items = x.rows * (x.columns / job.width);
    tl_matrix statistics = tl_has(norm->weight.value) ? tl_scratch(w, items, 2) : TL_NO_MATRIX;
    job.statistics = statistics.data;
    if (tl_has(out) || tl_has(statistics))
        launch_activation(w, &job, tl_has(statistics), false);
    return statistics;
}

void tl_activate_backward(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix statistics,
                          tl_matrix gradient, tl_matrix extra, tl_matrix dx)
{
    tl_modulate_backward(w, norm, (tl_modulation){0}, x, statistics, gradient, extra, dx);
}

tl_matrix tl_modulate_backward(tl_workspace *w, const tl_layer *norm, tl_modulation modulation, tl_matrix x,
                               tl_matrix statistics, tl_matrix gradient, tl_matrix extra, tl_matrix dx)
{
    tl_activation_job job = describe(norm, x, dx);
    job.modulation = modulation;
    job.terms = tl_scratch(w, x.rows, modulation.table.columns);
    job.statistics = statistics.data;
    job.gradient = gradient;
    job.extra = extra;

    add_sums(w, norm->weight.gradient,
             (tl_sums_job){.a = gradient, .x = x, .width = job.width, .statistics = statistics.data});
    for (int64_t first = 0; first < x.columns; first += job.width)
        tl_add_column_sums(w, norm->bias.gradient, tl_columns(gradient, first, job.width));
    if (tl_has(dx))
        launch_activation(w, &job, tl_has(norm->weight.value), true);
    return job.terms;
}

void tl_sparse_product(tl_workspace *w, tl_matrix out, bool add, tl_sparse sparse, int64_t first, tl_matrix a)
{
    sparse.start += first;
    tl_sparse_job job = {
        .group = tl_group_for(out.columns), .add = add, .sparse = sparse, .out = out, .a = a};
    tl_charge(w, (tl_cost){TL_COST_OTHER, .bytes = (1 + add) * tl_bytes_of(out) + tl_bytes_of(a)});
    tl_launch(w, w->on.kernels->sparse, &job, out.rows, 4 * out.columns);
}
