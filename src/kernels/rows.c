#include "kernels/rows.h"

void tl_combine(tl_work *w, tl_combine_job job)
{
    job.group = tl_group_for(job.out.columns);
    if (tl_has(job.out))
        tl_launch(w, w->on.kernels->combine, &job, job.out_rows ? job.a.rows : job.out.rows, job.out.columns);
}

void tl_assign(tl_work *w, tl_matrix out, tl_matrix a)
{
    tl_combine(w, (tl_combine_job){.out = out, .a = a});
}

void tl_clear(tl_work *w, tl_matrix out)
{
    tl_combine(w, (tl_combine_job){.out = out});
}

void tl_accumulate(tl_work *w, tl_matrix out, tl_matrix a)
{
    tl_combine(w, (tl_combine_job){.out = out, .a = a, .b = out});
}

static void add_sums(tl_work *w, tl_matrix out, tl_sums_job job)
{
    enum { RUN = 32 };
    tl_mark mark = w->used;
    while (tl_has(out) && !job.add) {
        job.group = 1;
        job.run = RUN;
        job.add = job.a.rows <= RUN;
        job.out = job.add ? out : tl_scratch(w, tl_units(job.a.rows, RUN), out.columns);
        tl_launch(w, w->on.kernels->column_sums, &job, job.out.rows * tl_units(out.columns, TL_LANES),
                  TL_MIN(job.a.rows, RUN) * TL_LANES);
        job = (tl_sums_job){.a = job.out, .add = job.add};
    }
    w->used = mark;
}

void tl_add_column_sums(tl_work *w, tl_matrix out, tl_matrix a)
{
    add_sums(w, out, (tl_sums_job){.a = a});
}

static tl_activation_job describe(const tl_layer *norm, tl_matrix x, tl_matrix out)
{
    int64_t width = tl_has(norm->weight.value) ? norm->weight.value.columns : x.columns;
    return (tl_activation_job){tl_group_for(width),   width,  norm->weight.value.data,
                               norm->bias.value.data, .x = x, .out = out};
}

tl_matrix tl_activate(tl_work *w, const tl_layer *norm, tl_matrix x, tl_matrix out)
{
    return tl_modulate(w, norm, (tl_modulation){0}, x, out);
}

tl_matrix tl_modulate(tl_work *w, const tl_layer *norm, tl_modulation modulation, tl_matrix x, tl_matrix out)
{
    tl_activation_job job = describe(norm, x, out);
    job.modulation = modulation;
    int64_t items = x.rows * (x.columns / job.width);
    tl_matrix statistics = tl_has(norm->weight.value) ? tl_scratch(w, items, 2) : TL_NO_MATRIX;
    job.statistics = statistics.data;
    if (tl_has(out) || tl_has(statistics))
        tl_launch(w, w->on.kernels->activate, &job, items, job.width);
    return statistics;
}

void tl_activate_backward(tl_work *w, const tl_layer *norm, tl_matrix x, tl_matrix statistics,
                          tl_matrix gradient, tl_matrix extra, tl_matrix dx)
{
    tl_modulate_backward(w, norm, (tl_modulation){0}, x, statistics, gradient, extra, dx);
}

tl_matrix tl_modulate_backward(tl_work *w, const tl_layer *norm, tl_modulation modulation, tl_matrix x,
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
        tl_launch(w, w->on.kernels->activate_backward, &job, x.rows * (x.columns / job.width), job.width);
    return job.terms;
}

void tl_sparse_product(tl_work *w, tl_matrix out, bool add, tl_sparse sparse, int64_t first, tl_matrix a)
{
    sparse.start += first;
    tl_sparse_job job = {tl_group_for(out.columns), add, sparse, out, a};
    tl_launch(w, w->on.kernels->sparse, &job, out.rows, 4 * out.columns);
}
