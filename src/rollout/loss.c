/* A part of the loss that is a sum over points is taken tile by tile, as the decoder makes the tiles. Parts
 * on whole fields need a pass of the decoder before that, for the fields. They hold points by variables, and
 * never points by channels. */
#include "rollout/loss.h"

#include "base/ops.h"
#include "kernels/autograd.h"
#include "rollout/field_loss.h"

static bool is_pointwise(const tl_loss_term *term)
{
    return term->part->kind->terms;
}

static int count_pointwise(const tl_model *model)
{
    int count = 0;
    for (int i = 0; i < model->loss.count; i++)
        count += is_pointwise(&model->loss.terms[i]);
    return count;
}

tl_matrix tl_loss_input_gaps(tl_workspace *w, const tl_model *model, tl_matrix state)
{
    tl_ctx *ctx = w->ctx;
    if (!tl_has(model->loss.gap_marks))
        return TL_NO_MATRIX;

    tl_matrix inputs = tl_rows(tl_prognostics(model, state), 0, tl_shard_own_points(&model->shard));
    tl_matrix gaps = tl_take(w, inputs.rows, inputs.columns, TS_FLOAT32, true);
    tl_clear(w, gaps);
    w->library = TL_MAX(w->library, inputs.rows * inputs.columns);
    if (tl_live(w)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor marked =
            TL_OP("eq.Tensor", TL_T(tl_view(w, inputs)), TL_T(tl_view(w, model->loss.gap_marks)));
        TL_OP("masked_fill_.Scalar", TL_T(tl_view(w, gaps)), TL_T(marked), TL_R(NAN));
        tl_scope_close(ctx, scope);
    }
    return gaps;
}

static tl_loss_truth rows_of(tl_loss_truth truth, int64_t first, int64_t count)
{
    return (tl_loss_truth){tl_rows(truth.targets, first, count), tl_rows(truth.input_gaps, first, count)};
}

/* [row, output]: what the term compares each output with. It is scratch, or a part of the targets. */
static tl_matrix target_of(tl_workspace *w, const tl_loss_term *term, tl_loss_truth truth)
{
    tl_ctx *ctx = w->ctx;
    tl_matrix targets = truth.targets;
    tl_matrix of_outputs = tl_columns(targets, 0, term->output_weights.columns);
    if (!term->targets && !tl_has(term->fill))
        return of_outputs;

    tl_matrix target = tl_scratch(w, of_outputs.rows, of_outputs.columns);
    tl_combine(w, (tl_combine_job){
                      .out = target, .a = term->targets ? targets : of_outputs, .a_columns = term->targets});
    if (!tl_has(term->fill))
        return target;

    tl_autograd_charge(w, target.rows * target.columns / 2, false);
    if (tl_live(w)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor values = tl_view(w, target);
        tl_copy(ctx, values,
                TL_OP("where.self", TL_T(TL_OP("isnan", TL_T(values))), TL_T(tl_view(w, term->fill)),
                      TL_T(values)));
        tl_scope_close(ctx, scope);
    }
    if (term->part->missing == TL_SKIP_INPUT_GAPS)
        tl_accumulate(w, tl_columns(target, 0, truth.input_gaps.columns), truth.input_gaps);
    return target;
}

/* How many of some consecutive own points take the region's weights of the outputs. */
static int64_t regional_rows(const tl_loss_term *term, int64_t first_point, int64_t count)
{
    return TL_MIN(TL_MAX(term->regional_points - first_point, 0), count);
}

/* [row, 1]: the weighted sum of the part's terms at each of some points. A kind for single forecasts gives
 * the mean over an ensemble's members. */
static tl_tensor loss_by_point(const tl_workspace *w, const tl_loss_term *term, tl_tensor forecasts,
                               tl_matrix target, int64_t first_point)
{
    tl_ctx *ctx = w->ctx;
    const tl_loss_part *part = term->part;
    tl_tensor errors = tl_field_loss_errors(ctx, forecasts, tl_view(w, target));
    tl_tensor terms = part->kind->terms(ctx, errors, part->parameter);
    if (!part->kind->of_ensemble && tl_size(ctx, errors, 0) > 1)
        terms = TL_OP("mean.dim", TL_T(terms), TL_INTS(0));

    /* It has a column for each row of the weights. */
    tl_tensor sums = TL_OP("mm", TL_T(tl_reshape(ctx, terms, TL_SHAPE(target.rows, target.columns))),
                           TL_T(tl_transpose(ctx, tl_view(w, term->output_weights))));
    tl_tensor by_point = tl_narrow(ctx, sums, 1, 0, 1);
    int64_t regional = regional_rows(term, first_point, target.rows);
    if (regional > 0) {
        tl_tensor sides[] = {tl_narrow(ctx, tl_narrow(ctx, sums, 1, 1, 1), 0, 0, regional),
                             tl_narrow(ctx, by_point, 0, regional, target.rows - regional)};
        by_point = tl_cat(ctx, 0, sides, TL_COUNT(sides));
    }
    return tl_mul(ctx, by_point, tl_view(w, tl_rows(term->point_weights, first_point, target.rows)));
}

typedef struct {
    const tl_model *model;
    tl_loss_step step;
    tl_matrix fields;         /* [member x point of the graph, output], while the parts on fields are taken */
    tl_matrix field_gradient; /* of those parts: [this rank's member x own point, output]; may be missing */
} step_loss;

/* [own point, 1] */
static tl_matrix losses_of(const step_loss *l, const tl_loss_term *term)
{
    return tl_of_member(l->step.losses, (int)(term - l->model->loss.terms), l->model->loss.count);
}

static tl_loss_truth truth_of_tile(const step_loss *l, const tl_tile *tile)
{
    return (tl_loss_truth){tl_of_tile(l->step.truth.targets, tile),
                           tl_of_tile(l->step.truth.input_gaps, tile)};
}

/* A kind for single forecasts has a kernel for one member only. */
static bool has_kernel(const tl_model *model, const tl_loss_term *term)
{
    return term->part->kind->fused && (term->part->kind->of_ensemble || model->members.total == 1);
}

/* The kernel of a single member and a single part takes the carried terms in its own pass. */
static bool kernel_takes_carried(const tl_model *model)
{
    return model->loss.count == 1 && model->members.total == 1 && has_kernel(model, model->loss.terms);
}

/* These two return the gradient of this rank's members, and may overwrite the results with it. */

static tl_matrix by_kernel(tl_workspace *w, const step_loss *l, const tl_loss_term *term,
                           tl_tile_results results)
{
    const tl_members *members = &l->model->members;
    tl_loss_tile tile = {.forecasts = results.all,
                         .first = members->first,
                         .count = members->count,
                         .members = members->total,
                         .target = target_of(w, term, truth_of_tile(l, results.tile)),
                         .variable_weights = term->output_weights,
                         .point_weights = tl_of_tile(term->point_weights, results.tile).data,
                         .scale = (float)l->step.scale,
                         .losses = tl_of_tile(losses_of(l, term), results.tile).data};
    tile.regional_rows = regional_rows(term, results.tile->first, tile.target.rows);
    if (kernel_takes_carried(l->model))
        tile.carried = tl_of_tile(l->step.carried[0], results.tile);
    return term->part->kind->fused(w, &tile, term->part->parameter);
}

/* The padding of the results is zero already. */
static tl_matrix by_autograd(tl_workspace *w, const step_loss *l, const tl_loss_term *term,
                             tl_tile_results results)
{
    tl_ctx *ctx = w->ctx;
    tl_matrix target = target_of(w, term, truth_of_tile(l, results.tile)),
              all = tl_columns(results.all, 0, target.columns);
    tl_autograd_charge(w, all.rows * all.columns, true);
    if (tl_live(w)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor forecasts = tl_autograd_leaf(w, all, true);
        tl_tensor losses =
            tl_scale(ctx, loss_by_point(w, term, forecasts, target, results.tile->first), l->step.scale);
        tl_backward(ctx, TL_OP("sum", TL_T(losses)));
        /* Every group of members has computed the whole loss. */
        TL_OP("add_.Tensor", TL_T(tl_view(w, tl_of_tile(losses_of(l, term), results.tile))),
              TL_T(TL_OP("detach", TL_T(losses))), TL_R(1.0 / l->model->members.groups.count));
        tl_autograd_store(w, forecasts, all, false);
        tl_scope_close(ctx, scope);
    }
    return results.own;
}

/* As scratch. */
static tl_tile_results copy_of(tl_workspace *w, const tl_members *members, tl_tile_results results)
{
    tl_tile_results copy = results;
    copy.all = tl_scratch(w, results.all.rows, results.all.columns);
    copy.own = tl_rows(copy.all, members->first * (results.all.rows / members->total), results.own.rows);
    tl_assign(w, copy.all, results.all);
    return copy;
}

/* [member x row, output and padding]. Each part but the last works on a copy of the results. */
static tl_matrix pointwise_gradient(tl_workspace *w, const step_loss *l, tl_tile_results results)
{
    const tl_model *model = l->model;
    int left = count_pointwise(model);
    if (left == 0) {
        tl_clear(w, results.own);
        return results.own;
    }

    tl_ranks_gather(w, model->members.groups, results.all);
    tl_matrix sum = TL_NO_MATRIX;
    for (const tl_loss_term *term = model->loss.terms; left > 0; term++) {
        if (!is_pointwise(term))
            continue;
        left--;
        tl_tile_results given = left > 0 ? copy_of(w, &model->members, results) : results;
        tl_matrix gradient =
            has_kernel(model, term) ? by_kernel(w, l, term, given) : by_autograd(w, l, term, given);
        if (tl_has(sum))
            tl_accumulate(w, gradient, sum);
        sum = gradient;
    }
    return sum;
}

static tl_matrix gradient_of_tile(tl_workspace *w, tl_tile_results results, const void *payload)
{
    const step_loss *l = payload;
    tl_matrix gradient = pointwise_gradient(w, l, results);
    for (int m = 0; m < results.count; m++) {
        tl_matrix own = tl_of_member(gradient, m, results.count);
        if (tl_has(l->field_gradient))
            tl_accumulate(w, tl_columns(own, 0, l->field_gradient.columns),
                          tl_of_tile(tl_of_member(l->field_gradient, m, results.count), results.tile));
        if (kernel_takes_carried(l->model))
            continue;
        tl_matrix carried = tl_of_tile(l->step.carried[m], results.tile);
        tl_accumulate(w, tl_columns(own, 0, carried.columns), carried);
        tl_clear(w, carried);
    }
    return gradient;
}

static tl_matrix collect_fields(tl_workspace *w, tl_tile_results results, const void *payload)
{
    const step_loss *l = payload;
    const tl_members *members = &l->model->members;
    for (int m = 0; m < results.count; m++)
        tl_field_loss_place(w, l->model, tl_of_member(l->fields, members->first + m, members->total),
                            tl_of_member(results.own, m, results.count), results.tile->first);
    return TL_NO_MATRIX;
}

/* Takes the parts on whole fields. Only their gradient stays in memory. */
static void take_field_parts(tl_workspace *w, tl_tape *tape, const tl_plan *plan, step_loss *l)
{
    const tl_model *model = l->model;
    const tl_members *members = &model->members;
    int64_t outputs = model->config->variables.n_outputs;
    l->field_gradient = tl_scratch(w, members->count * tl_shard_own_points(&model->shard), outputs);
    tl_clear(w, l->field_gradient);

    int64_t scratch = w->used.scratch;
    tl_ranks shards = tl_shard_ranks(&model->shard);
    l->fields = tl_field_loss_room(w, model, members->total, outputs);
    tl_replay_head(w, tape, plan, &(tl_sink){.receive = collect_fields, .payload = l});
    tl_ranks_sum(w, shards, tl_of_member(l->fields, members->groups.own, members->groups.count));
    tl_ranks_gather(w, members->groups, l->fields);

    for (const tl_loss_term *term = model->loss.terms; term < model->loss.terms + model->loss.count; term++) {
        if (is_pointwise(term))
            continue;
        tl_mark mark = w->used;
        tl_field_loss_add(w, model, term,
                          (tl_field_loss_job){.forecasts = l->fields,
                                              .target = target_of(w, term, l->step.truth),
                                              .value = tl_rows(losses_of(l, term), 0, 1),
                                              .share = l->step.scale / (shards.count * members->groups.count),
                                              .gradient = l->field_gradient,
                                              .scale = l->step.scale});
        w->used = mark;
    }
    w->used.scratch = scratch;
}

void tl_loss_backward(tl_workspace *w, const tl_model *model, tl_tape *tape, const tl_plan *plan,
                      tl_loss_step step)
{
    step_loss l = {.model = model, .step = step};
    if (count_pointwise(model) < model->loss.count)
        take_field_parts(w, tape, plan, &l);

    const tl_members *members = &model->members;
    tl_sink sink = {gradient_of_tile, &l, .members_before = members->first,
                    .members_after = members->total - members->first - members->count};
    tl_replay_head_backward(w, tape, &sink);
}

static double pointwise_value(tl_workspace *w, const tl_loss_term *term, tl_matrix forecasts,
                              tl_loss_truth truth)
{
    tl_ctx *ctx = w->ctx;
    int64_t points = truth.targets.rows;
    double sum = 0;
    for (int64_t first = 0; first < points; first += w->tile_rows) {
        tl_mark mark = w->used;
        int64_t count = TL_MIN(w->tile_rows, points - first);
        tl_matrix target = target_of(w, term, rows_of(truth, first, count));
        if (tl_live(w)) {
            tl_scope scope = tl_scope_open(ctx);
            tl_tensor members =
                tl_reshape(ctx, tl_view(w, forecasts), TL_SHAPE(-1, points, forecasts.columns));
            tl_tensor losses =
                loss_by_point(w, term, tl_narrow(ctx, members, 1, first, count), target, first);
            sum += tl_item(ctx, TL_OP("sum", TL_T(losses)));
            tl_scope_close(ctx, scope);
        }
        w->used = mark;
    }
    return sum;
}

/* `fields` has the forecasts of all shards. */
static double field_value(tl_workspace *w, const tl_model *model, const tl_loss_term *term, tl_matrix fields,
                          tl_loss_truth truth)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark mark = w->used;
    tl_matrix value = tl_scratch(w, 1, 1);
    tl_clear(w, value);
    tl_field_loss_add(
        w, model, term,
        (tl_field_loss_job){
            .forecasts = fields, .target = target_of(w, term, truth), .value = value, .share = 1});

    double whole = tl_live(w) ? tl_item(w->ctx, tl_view(w, value)) : 0;
    w->used = mark;
    tl_scope_close(w->ctx, scope);
    return whole / model->shard.partition.count;
}

tl_loss_values tl_loss_of_forecast(tl_workspace *w, const tl_model *model, tl_matrix forecasts,
                                   tl_loss_truth truth)
{
    tl_mark mark = w->used;
    bool needs_fields = count_pointwise(model) < model->loss.count;
    tl_matrix fields = needs_fields ? tl_field_loss_gather(w, model, forecasts) : TL_NO_MATRIX;

    tl_loss_values values = {0};
    for (int i = 0; i < model->loss.count; i++) {
        const tl_loss_term *term = &model->loss.terms[i];
        values.parts[i] = is_pointwise(term) ? pointwise_value(w, term, forecasts, truth)
                                             : field_value(w, model, term, fields, truth);
    }
    w->used = mark;
    return values;
}
