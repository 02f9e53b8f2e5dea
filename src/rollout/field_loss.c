/* A part on spectra is a sum over outputs, so it is taken for a few of them at a time. What autograd keeps
 * then does not grow with the number of outputs. */
#include "rollout/field_loss.h"

#include "base/ops.h"
#include "kernels/autograd.h"
#include "tape/sink.h"

tl_tensor tl_field_loss_errors(tl_ctx *ctx, tl_tensor forecasts, tl_tensor target)
{
    ts_info shape = tl_info(ctx, target);
    tl_tensor members = tl_reshape(ctx, forecasts, TL_SHAPE(-1, shape.shape[0], shape.shape[1]));
    return TL_OP("masked_fill.Scalar", TL_T(tl_sub(ctx, members, target)), TL_T(TL_OP("isnan", TL_T(target))),
                 TL_R(0));
}

tl_matrix tl_field_loss_room(tl_workspace *w, const tl_model *model, int64_t members, int64_t columns)
{
    tl_matrix fields = tl_scratch(w, members * (int64_t)model->graph->points.count, columns);
    tl_clear(w, fields);
    return fields;
}

void tl_field_loss_place(tl_workspace *w, const tl_model *model, tl_matrix field, tl_matrix rows,
                         int64_t first)
{
    const int32_t *places = model->index[TL_POINTS] ? model->index[TL_POINTS] + first : NULL;
    tl_combine(w, (tl_combine_job){.out = places ? field : tl_rows(field, first, rows.rows),
                                   .a = tl_columns(rows, 0, field.columns),
                                   .out_rows = places});
}

tl_matrix tl_field_loss_gather(tl_workspace *w, const tl_model *model, tl_matrix own)
{
    if (model->shard.partition.count == 1 && !model->index[TL_POINTS])
        return own;

    int members = (int)(own.rows / tl_shard_own_points(&model->shard));
    tl_matrix fields = tl_field_loss_room(w, model, members, own.columns);
    for (int m = 0; m < members; m++)
        tl_field_loss_place(w, model, tl_of_member(fields, m, members), tl_of_member(own, m, members), 0);
    tl_ranks_sum(w, tl_shard_ranks(&model->shard), fields);
    return fields;
}

/* A part on some consecutive outputs. The matrices have a row for every point of the graph. */
typedef struct {
    const tl_loss_term *term;
    int64_t members, n_regional;
    tl_matrix forecasts, target, point_weights, output_weights, gradient;
} slice;

/* [point, output] */
static tl_tensor weights_of_fields(const tl_workspace *w, const slice *s)
{
    tl_ctx *ctx = w->ctx;
    tl_tensor weights =
        tl_mul(ctx, tl_view(w, s->point_weights), tl_view(w, tl_rows(s->output_weights, 0, 1)));
    if (s->output_weights.rows > 1)
        tl_copy(ctx, tl_narrow(ctx, weights, 0, 0, s->n_regional),
                tl_mul(ctx, tl_view(w, tl_rows(s->point_weights, 0, s->n_regional)),
                       tl_view(w, tl_rows(s->output_weights, 1, 1))));
    return weights;
}

static tl_tensor value_on_fields(const tl_workspace *w, const slice *s, tl_tensor forecasts)
{
    tl_ctx *ctx = w->ctx;
    const tl_loss_part *part = s->term->part;
    tl_loss_fields given = {.errors = tl_field_loss_errors(ctx, forecasts, tl_view(w, s->target)),
                            .target = TL_OP("nan_to_num", TL_T(tl_view(w, s->target))),
                            .weights = weights_of_fields(w, s)};
    if (part->weight == 1)
        return part->kind->of_fields(ctx, given, part->parameter);

    /* Such a loss need not be linear in the weights, so the part's own weight stays outside. */
    given.weights = tl_scale(ctx, given.weights, 1 / part->weight);
    return tl_scale(ctx, part->kind->of_fields(ctx, given, part->parameter), part->weight);
}

/* From fields [member x point, output] to [member, output, coefficient]. `missing` is [point, output]. */
static tl_tensor coefficients_of(tl_ctx *ctx, const slice *s, tl_tensor fields, tl_tensor missing)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t points = s->target.rows, outputs = s->target.columns, members = tl_size(ctx, fields, 0) / points;
    tl_tensor x = tl_reshape(ctx, fields, TL_SHAPE(members, points, outputs));
    x = TL_OP("permute", TL_T(TL_OP("masked_fill.Scalar", TL_T(x), TL_T(missing), TL_R(0))),
              TL_INTS(0, 2, 1));
    x = tl_reshape(ctx, TL_OP("contiguous", TL_T(x)), TL_SHAPE(-1, points));

    x = tl_reshape(ctx, tl_transform_apply(ctx, &s->term->transform, x), TL_SHAPE(members, outputs, -1));
    return tl_scope_return(ctx, scope, s->term->part->magnitude ? TL_OP("abs", TL_T(x)) : x);
}

/* Where the target is missing, or the model does not forecast, both fields count as 0. */
static tl_tensor value_on_spectra(const tl_workspace *w, const slice *s, tl_tensor forecasts)
{
    tl_ctx *ctx = w->ctx;
    const tl_loss_part *part = s->term->part;
    tl_tensor target = TL_OP("contiguous", TL_T(tl_view(w, s->target)));
    tl_tensor missing = TL_OP("logical_or", TL_T(TL_OP("isnan", TL_T(target))),
                              TL_T(TL_OP("logical_not", TL_T(tl_view(w, s->point_weights)))));

    tl_loss_spectra spectra = {.transform = &s->term->transform,
                               .forecasts = coefficients_of(ctx, s, forecasts, missing),
                               .target = tl_select(ctx, coefficients_of(ctx, s, target, missing), 0)};
    tl_tensor by_output = part->kind->of_spectra(ctx, spectra, part->parameter);
    return TL_OP("sum", TL_T(tl_mul(ctx, by_output, tl_view(w, s->output_weights))));
}

/* The floats in the largest operand that one output makes. The distances between members are kept too. */
static int64_t elements_of_output(const slice *s)
{
    const tl_loss_kind *kind = s->term->part->kind;
    if (!kind->of_spectra)
        return s->forecasts.rows;
    int64_t pairs = kind->of_ensemble ? s->members * (s->members - 1) / 2 : 0;
    return (s->members + pairs / 4) *
           TL_MAX(tl_transform_cost_of(&s->term->transform).elements, s->target.rows);
}

static void add_own_gradient(tl_workspace *w, const tl_model *model, const slice *s, tl_matrix of_all)
{
    const tl_members *members = &model->members;
    for (int m = 0; m < members->count; m++) {
        tl_matrix own = tl_of_member(s->gradient, m, members->count);
        tl_combine(w, (tl_combine_job){.out = own,
                                       .a = tl_of_member(of_all, members->first + m, members->total),
                                       .b = own,
                                       .a_rows = model->index[TL_POINTS]});
    }
}

static void add_slice(tl_workspace *w, const tl_model *model, const slice *s, const tl_field_loss_job *job)
{
    tl_ctx *ctx = w->ctx;
    tl_mark mark = w->used;
    bool backward = tl_has(s->gradient), on_spectra = s->term->part->kind->of_spectra;
    tl_matrix of_all = backward ? tl_scratch(w, s->forecasts.rows, s->forecasts.columns) : TL_NO_MATRIX;
    tl_autograd_charge(w, elements_of_output(s) * s->target.columns, backward);
    if (on_spectra)
        w->operations += tl_transform_cost_of(&s->term->transform).operations *
                         (double)(s->target.columns * (1 + s->members * (backward ? 2 : 1)));

    if (tl_live(w)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor forecasts = tl_autograd_leaf(w, s->forecasts, backward);
        tl_tensor value = on_spectra ? value_on_spectra(w, s, forecasts) : value_on_fields(w, s, forecasts);
        TL_OP("add_.Tensor", TL_T(tl_view(w, job->value)),
              TL_T(tl_scale(ctx, TL_OP("detach", TL_T(value)), job->share)));
        if (backward) {
            tl_backward(ctx, tl_scale(ctx, value, job->scale));
            tl_autograd_store(w, forecasts, of_all, false);
        }
        tl_scope_close(ctx, scope);
    }
    if (backward)
        add_own_gradient(w, model, s, of_all);
    w->used = mark;
}

static slice columns_of(slice s, int64_t first, int64_t count)
{
    s.forecasts = tl_columns(s.forecasts, first, count);
    s.target = tl_columns(s.target, first, count);
    s.output_weights = tl_columns(s.output_weights, first, count);
    s.gradient = tl_columns(s.gradient, first, count);
    return s;
}

/* Leaves out the outputs that have no weight. */
static void add_in_slices(tl_workspace *w, const tl_model *model, const slice *whole,
                          const tl_field_loss_job *job)
{
    int64_t budget = tl_like_gpu(w->on) ? 1 << 25 : 1 << 23;
    int64_t widest = TL_MAX(budget / elements_of_output(whole), 1), outputs = whole->target.columns;
    for (int first = 0; first < outputs;) {
        int count = 0;
        while (count < widest && first + count < outputs &&
               tl_loss_part_factor(whole->term->part, first + count) > 0)
            count++;
        if (count > 0) {
            slice some = columns_of(*whole, first, count);
            add_slice(w, model, &some, job);
        }
        first += TL_MAX(count, 1);
    }
}

void tl_field_loss_add(tl_workspace *w, const tl_model *model, const tl_loss_term *term,
                       tl_field_loss_job job)
{
    tl_mark mark = w->used;
    slice whole = {.term = term,
                   .members = job.forecasts.rows / (int64_t)model->graph->points.count,
                   .n_regional = (int64_t)model->graph->n_regional,
                   .forecasts = job.forecasts,
                   .output_weights = term->output_weights,
                   .gradient = job.gradient};
    whole.target = tl_field_loss_gather(w, model, job.target);
    whole.point_weights = tl_field_loss_gather(w, model, term->point_weights);

    if (term->part->kind->of_spectra)
        add_in_slices(w, model, &whole, &job);
    else
        add_slice(w, model, &whole, &job);
    w->used = mark;
}
