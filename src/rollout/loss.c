/* A loss that is a sum over points is taken tile by tile, as the decoder makes the tiles. A loss on whole
 * fields needs one pass of the decoder for the fields, and a second for the gradient. It holds points by
 * variables, and never points by channels. */
#include "rollout/loss.h"

#include "base/ops.h"
#include "kernels/autograd.h"

/* From forecasts [member x row, output] and a target [row, output]: see tl_loss_fields. */
static tl_tensor errors_of(tl_ctx *ctx, tl_tensor forecasts, tl_tensor target)
{
    ts_info shape = tl_info(ctx, target);
    tl_tensor members = tl_reshape(ctx, forecasts, TL_SHAPE(-1, shape.shape[0], shape.shape[1]));
    return TL_OP("masked_fill.Scalar", TL_T(tl_sub(ctx, members, target)), TL_T(TL_OP("isnan", TL_T(target))),
                 TL_R(0));
}

/* [row, 1]: the weighted sum of the loss's terms at each of some points. */
static tl_tensor loss_by_point(const tl_workspace *w, const tl_model *model, tl_tensor forecasts,
                               tl_matrix target, int64_t first_point)
{
    tl_ctx *ctx = w->ctx;
    tl_tensor terms =
        model->loss.kind->terms(ctx, errors_of(ctx, forecasts, tl_view(w, target)), model->loss.parameter);
    tl_tensor by_point = TL_OP("mm", TL_T(tl_reshape(ctx, terms, TL_SHAPE(target.rows, target.columns))),
                               TL_T(tl_transpose(ctx, tl_view(w, model->output_weights))));
    return tl_mul(ctx, by_point, tl_view(w, tl_rows(model->point_weights, first_point, target.rows)));
}

typedef struct {
    const tl_model *model;
    tl_loss_step step;
    tl_matrix
        fields; /* of a loss on whole fields: [member x point of the graph, output], then their gradient */
} step_loss;

/* Adds the carried terms to a gradient [member x row, output and padding], and zeroes them. */
static void add_carried(tl_workspace *w, const step_loss *l, tl_tile_results results, tl_matrix gradient)
{
    for (int m = 0; m < results.count; m++) {
        tl_matrix carried = tl_of_tile(l->step.carried[m], results.tile);
        tl_accumulate(w, tl_columns(tl_of_member(gradient, m, results.count), 0, carried.columns), carried);
        tl_clear(w, carried);
    }
}

static tl_matrix by_kernel(tl_workspace *w, const step_loss *l, tl_tile_results results)
{
    const tl_model *model = l->model;
    const tl_members *members = &model->members;
    /* The kernel of a single member takes the carried terms in its own pass. */
    bool takes_carried = members->total == 1;
    tl_loss_tile tile = {.forecasts = results.all,
                         .first = members->first,
                         .count = members->count,
                         .members = members->total,
                         .target = tl_of_tile(l->step.target, results.tile),
                         .variable_weights = model->output_weights,
                         .point_weights = tl_of_tile(model->point_weights, results.tile).data,
                         .scale = (float)l->step.scale,
                         .losses = tl_of_tile(l->step.losses, results.tile).data,
                         .carried =
                             takes_carried ? tl_of_tile(l->step.carried[0], results.tile) : TL_NO_MATRIX};
    tl_matrix gradient = model->loss.kind->fused(w, &tile, model->loss.parameter);
    if (!takes_carried)
        add_carried(w, l, results, gradient);
    return gradient;
}

/* The gradient takes the place of the forecasts, whose padding is zero already. */
static tl_matrix by_autograd(tl_workspace *w, const step_loss *l, tl_tile_results results)
{
    tl_ctx *ctx = w->ctx;
    tl_matrix target = tl_of_tile(l->step.target, results.tile),
              all = tl_columns(results.all, 0, target.columns);
    tl_autograd_charge(w, all.rows * all.columns, true);
    if (tl_live(w)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor forecasts = tl_autograd_leaf(w, all, true);
        tl_tensor losses =
            tl_scale(ctx, loss_by_point(w, l->model, forecasts, target, results.tile->first), l->step.scale);
        tl_backward(ctx, TL_OP("sum", TL_T(losses)));
        /* Every group of members has computed the whole loss. */
        TL_OP("add_.Tensor", TL_T(tl_view(w, tl_of_tile(l->step.losses, results.tile))),
              TL_T(TL_OP("detach", TL_T(losses))), TL_R(1.0 / l->model->members.groups.count));
        tl_autograd_store(w, forecasts, all, false);
        tl_scope_close(ctx, scope);
    }
    add_carried(w, l, results, results.own);
    return results.own;
}

static tl_matrix gradient_of_tile(tl_workspace *w, tl_tile_results results, const void *payload)
{
    const step_loss *l = payload;
    tl_ranks_gather(w, l->model->members.groups, results.all);
    return l->model->loss.kind->fused ? by_kernel(w, l, results) : by_autograd(w, l, results);
}

/* Zeroed scratch with a row for every point of the graph, for each of so many members. */
static tl_matrix new_fields(tl_workspace *w, const tl_model *model, int64_t members, int64_t columns)
{
    tl_matrix fields = tl_scratch(w, members * (int64_t)model->graph->points.count, columns);
    tl_clear(w, fields);
    return fields;
}

/* The numbers in the graph of the shard's points from `first` on, or NULL if they are the same. */
static const int32_t *graph_rows(const tl_model *model, int64_t first)
{
    return model->index[TL_POINTS] ? model->index[TL_POINTS] + first : NULL;
}

/* Writes the rows of the shard's own points, from `first` on, to their places in a field. */
static void place_rows(tl_workspace *w, const tl_model *model, tl_matrix field, tl_matrix rows, int64_t first)
{
    const int32_t *places = graph_rows(model, first);
    tl_combine(w, (tl_combine_job){.out = places ? field : tl_rows(field, first, rows.rows),
                                   .a = tl_columns(rows, 0, field.columns),
                                   .out_rows = places});
}

/* From the own points of all shards, as scratch. */
static tl_matrix whole_fields(tl_workspace *w, const tl_model *model, tl_matrix own)
{
    int members = (int)(own.rows / tl_shard_own_points(&model->shard));
    tl_matrix fields = new_fields(w, model, members, own.columns);
    for (int m = 0; m < members; m++)
        place_rows(w, model, tl_of_member(fields, m, members), tl_of_member(own, m, members), 0);
    tl_ranks_sum(w, tl_shard_ranks(&model->shard), fields);
    return fields;
}

/* Every rank computes the whole loss. If `gradient_scale` is not 0, the gradient times that replaces the
 * fields.
 */
static double loss_of_fields(tl_workspace *w, const tl_model *model, tl_matrix fields, tl_matrix own_target,
                             double gradient_scale)
{
    tl_ctx *ctx = w->ctx;
    tl_mark mark = w->used;
    bool backward = gradient_scale != 0;
    tl_matrix target = whole_fields(w, model, own_target),
              point_weights = whole_fields(w, model, model->point_weights);
    tl_autograd_charge(w, fields.rows * fields.columns, backward);

    double value = NAN;
    if (tl_live(w)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor forecasts = tl_autograd_leaf(w, fields, backward);
        tl_loss_fields given = {
            .errors = errors_of(ctx, forecasts, tl_view(w, target)),
            .target = TL_OP("nan_to_num", TL_T(tl_view(w, target))),
            .weights = tl_mul(ctx, tl_view(w, point_weights), tl_view(w, model->output_weights))};
        tl_tensor loss = model->loss.kind->of_fields(ctx, given, model->loss.parameter);
        value = tl_item(ctx, TL_OP("detach", TL_T(loss)));
        if (backward) {
            tl_backward(ctx, tl_scale(ctx, loss, gradient_scale));
            tl_autograd_store(w, forecasts, fields, false);
        }
        tl_scope_close(ctx, scope);
    }
    w->used = mark;
    return value;
}

static tl_matrix own_field(const step_loss *l, int member)
{
    return tl_of_member(l->fields, l->model->members.first + member, l->model->members.total);
}

static tl_matrix collect_fields(tl_workspace *w, tl_tile_results results, const void *payload)
{
    const step_loss *l = payload;
    for (int m = 0; m < results.count; m++)
        place_rows(w, l->model, own_field(l, m), tl_of_member(results.own, m, results.count),
                   results.tile->first);
    return TL_NO_MATRIX;
}

static tl_matrix gradient_from_fields(tl_workspace *w, tl_tile_results results, const void *payload)
{
    const step_loss *l = payload;
    const int32_t *places = graph_rows(l->model, results.tile->first);
    for (int m = 0; m < results.count; m++) {
        tl_matrix field = own_field(l, m);
        tl_combine(w, (tl_combine_job){.out = tl_of_member(results.own, m, results.count),
                                       .a = places ? field : tl_of_tile(field, results.tile),
                                       .a_rows = places});
    }
    add_carried(w, l, results, results.own);
    return results.own;
}

static void fields_backward(tl_workspace *w, tl_tape *tape, const tl_plan *plan, step_loss *l)
{
    tl_ctx *ctx = w->ctx;
    const tl_model *model = l->model;
    const tl_members *members = &model->members;
    tl_ranks shards = tl_shard_ranks(&model->shard);
    l->fields = new_fields(w, model, members->total, l->step.target.columns);
    tl_replay_head(w, tape, plan, &(tl_sink){.receive = collect_fields, .payload = l});
    tl_ranks_sum(w, shards, tl_of_member(l->fields, members->groups.own, members->groups.count));
    tl_ranks_gather(w, members->groups, l->fields);

    double loss = loss_of_fields(w, model, l->fields, l->step.target, l->step.scale);
    double share = loss * l->step.scale / (shards.count * members->groups.count);
    if (tl_live(w))
        TL_OP("add_.Scalar", TL_T(tl_view(w, tl_rows(l->step.losses, 0, 1))), TL_R(share));
    tl_replay_head_backward(w, tape, &(tl_sink){.receive = gradient_from_fields, .payload = l});
}

void tl_loss_backward(tl_workspace *w, const tl_model *model, tl_tape *tape, const tl_plan *plan,
                      tl_loss_step step)
{
    step_loss l = {.model = model, .step = step};
    if (model->loss.kind->of_fields) {
        fields_backward(w, tape, plan, &l);
        return;
    }

    const tl_members *members = &model->members;
    tl_sink sink = {gradient_of_tile, &l, .members_before = members->first,
                    .members_after = members->total - members->first - members->count};
    tl_replay_head_backward(w, tape, &sink);
}

double tl_loss_of_forecast(tl_workspace *w, const tl_model *model, tl_matrix forecasts, tl_matrix target)
{
    tl_ctx *ctx = w->ctx;
    if (model->loss.kind->of_fields) {
        tl_mark mark = w->used;
        double loss = loss_of_fields(w, model, whole_fields(w, model, forecasts), target, 0);
        w->used = mark;
        return loss / model->shard.partition.count;
    }
    if (!tl_live(w))
        return NAN;

    double sum = 0;
    for (int64_t first = 0; first < target.rows; first += w->tile_rows) {
        tl_scope scope = tl_scope_open(ctx);
        int64_t count = TL_MIN(w->tile_rows, target.rows - first);
        tl_tensor members = tl_reshape(ctx, tl_view(w, forecasts), TL_SHAPE(-1, target.rows, target.columns));
        tl_tensor losses = loss_by_point(w, model, tl_narrow(ctx, members, 1, first, count),
                                         tl_rows(target, first, count), first);
        sum += tl_item(ctx, TL_OP("sum", TL_T(losses)));
        tl_scope_close(ctx, scope);
    }
    return sum;
}
