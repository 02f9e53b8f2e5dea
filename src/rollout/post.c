#include "rollout/post.h"

#include "base/ops.h"

/* One post-processor that changes values. All numbers are normalised. */
typedef struct {
    int count;
    int *outputs;
    float *low, *high;
    int condition;      /* an output, or -1 if it acts everywhere */
    float zero;         /* of the condition */
    tl_tensor not_zero; /* [own point, 1]: where the condition is missing; may be undefined */
} change;

typedef struct {
    int input;
    tl_tensor holes; /* [own point, 1] */
} refill;

struct tl_post_plan {
    const tl_variables *variables;
    change *changes;
    refill *refills;
    size_t n_changes, n_refills;
};

typedef struct {
    const tl_model *model;
    const tl_variables *variables;
    ts_device device;
    bool *holes;
} planner;

static int output_named(const planner *p, const char *name)
{
    return tl_variables_find(p->variables, name) - p->variables->n_forcings;
}

static bool *hole_at(const planner *p, size_t point, int output)
{
    return &p->holes[point * (size_t)p->variables->n_outputs + (size_t)output];
}

static tl_tensor holes_on_device(tl_ctx *ctx, const planner *p, int output)
{
    tl_scope scope = tl_scope_open(ctx);
    const int32_t *index = p->model->shard.index[TL_POINTS];
    int64_t count = tl_shard_own_points(&p->model->shard);
    float *flags = TL_NEW(ctx, float, (size_t)count);
    for (int64_t row = 0; row < count; row++)
        flags[row] = *hole_at(p, (size_t)(index ? index[row] : row), output) ? 1 : 0;
    tl_tensor on_device = tl_from_floats(ctx, flags, p->device, TL_SHAPE(count, 1));
    return tl_scope_return(ctx, scope, TL_OP("ne.Scalar", TL_T(on_device), TL_R(0)));
}

static void spread_holes(const planner *p, const tl_post_processor *processor)
{
    int condition = output_named(p, processor->condition);
    for (size_t i = 0; i < processor->count; i++) {
        int output = output_named(p, processor->ranges[i].name);
        for (size_t point = 0; point < p->model->graph->points.count; point++)
            *hole_at(p, point, output) |= *hole_at(p, point, condition);
    }
}

static float normalised(const planner *p, const tl_post_processor *processor, int output, double value)
{
    const tl_variable *v = &p->variables->items[p->variables->n_forcings + output];
    return processor->physical ? (float)value * v->mul + v->add : (float)value;
}

static change plan_change(tl_ctx *ctx, const planner *p, const tl_post_processor *processor)
{
    change c = {.count = (int)processor->count,
                .outputs = TL_NEW(ctx, int, processor->count),
                .low = TL_NEW(ctx, float, processor->count),
                .high = TL_NEW(ctx, float, processor->count),
                .condition = -1};
    for (int i = 0; i < c.count; i++) {
        const tl_post_range *range = &processor->ranges[i];
        c.outputs[i] = output_named(p, range->name);
        /* A negative factor of the normaliser swaps the ends. */
        float one = normalised(p, processor, c.outputs[i], range->low),
              other = normalised(p, processor, c.outputs[i], range->high);
        c.low[i] = fminf(one, other);
        c.high[i] = fmaxf(one, other);
    }

    if (processor->place == TL_POST_WHERE_ZERO) {
        c.condition = output_named(p, processor->condition);
        c.zero = normalised(p, processor, c.condition, 0);
        if (processor->sees_holes)
            c.not_zero = holes_on_device(ctx, p, c.condition);
    }
    return c;
}

static bool has_holes(const planner *p, int output)
{
    for (size_t point = 0; point < p->model->graph->points.count; point++)
        if (*hole_at(p, point, output))
            return true;
    return false;
}

/* Constants are filled in before copies, which may read them. */
static void plan_refills(tl_ctx *ctx, const planner *p, tl_post_plan *plan)
{
    const tl_variables *variables = p->variables;
    for (int copies = 0; copies <= 1; copies++) {
        for (int input = variables->n_forcings; input < variables->n_inputs; input++) {
            const tl_variable *v = &variables->items[input];
            int output = input - variables->n_forcings;
            if (!isnan(v->fill) && (v->fill_from != NULL) == copies && (copies || has_holes(p, output)))
                plan->refills[plan->n_refills++] = (refill){input, holes_on_device(ctx, p, output)};
        }
    }
}

const tl_post_plan *tl_post_plan_new(tl_ctx *ctx, const tl_model *model, ts_device device, bool *holes)
{
    planner p = {.model = model, .variables = &model->config->variables, .device = device, .holes = holes};
    tl_post_processors post = model->config->post;
    tl_post_plan *plan = TL_NEW(ctx, tl_post_plan, 1);
    *plan = (tl_post_plan){.variables = p.variables,
                           .changes = TL_NEW(ctx, change, post.count),
                           .refills = TL_NEW(ctx, refill, (size_t)p.variables->n_inputs)};

    for (size_t i = 0; i < post.count; i++) {
        if (post.items[i].place == TL_POST_WHERE_MISSING)
            spread_holes(&p, &post.items[i]);
        else
            plan->changes[plan->n_changes++] = plan_change(ctx, &p, &post.items[i]);
    }
    plan_refills(ctx, &p, plan);
    return plan->n_changes + plan->n_refills > 0 ? plan : NULL;
}

static tl_tensor column_of(const tl_workspace *w, tl_matrix matrix, int column)
{
    return tl_view(w, tl_columns(matrix, column, 1));
}

/* The condition is judged once, before any output changes, since it may be among them. */
static void apply_change(tl_workspace *w, const change *c, tl_matrix forecast, tl_matrix prognostics)
{
    tl_ctx *ctx = w->ctx;
    tl_tensor where = {0};
    if (c->condition >= 0) {
        where = TL_OP("eq.Scalar", TL_T(column_of(w, forecast, c->condition)), TL_R(c->zero));
        if (tl_defined(c->not_zero))
            TL_OP("masked_fill_.Scalar", TL_T(where), TL_T(c->not_zero), TL_I(0));
    }

    for (int i = 0; i < c->count; i++) {
        tl_tensor column = column_of(w, forecast, c->outputs[i]);
        if (c->condition >= 0)
            TL_OP("masked_fill_.Scalar", TL_T(column), TL_T(where), TL_R(c->low[i]));
        else
            TL_OP("clamp_", TL_T(column), TL_R(c->low[i]), TL_R(c->high[i]));
        if (tl_has(prognostics) && c->outputs[i] < prognostics.columns)
            tl_copy(ctx, column_of(w, prognostics, c->outputs[i]), column);
    }
}

void tl_post_outputs(tl_workspace *w, const tl_post_plan *plan, tl_matrix forecast, tl_matrix prognostics)
{
    for (size_t i = 0; plan && tl_live(w) && i < plan->n_changes; i++) {
        tl_scope scope = tl_scope_open(w->ctx);
        apply_change(w, &plan->changes[i], forecast, prognostics);
        tl_scope_close(w->ctx, scope);
    }
}

static void apply_refill(tl_workspace *w, const tl_variables *variables, const refill *r, tl_matrix state)
{
    tl_ctx *ctx = w->ctx;
    const tl_variable *v = &variables->items[r->input];
    tl_tensor column = column_of(w, state, r->input);
    if (!v->fill_from) {
        TL_OP("masked_fill_.Scalar", TL_T(column), TL_T(r->holes), TL_R(v->fill));
        return;
    }

    tl_tensor source = column_of(w, state, tl_variables_find(variables, v->fill_from));
    tl_tensor copied = TL_OP("add.Scalar", TL_T(tl_scale(ctx, source, v->fill_scale)), TL_R(v->fill));
    tl_tensor gaps = TL_OP("logical_or", TL_T(r->holes), TL_T(TL_OP("isnan", TL_T(column))));
    tl_copy(ctx, column, TL_OP("where.self", TL_T(gaps), TL_T(copied), TL_T(column)));
}

void tl_post_refill(tl_workspace *w, const tl_post_plan *plan, tl_matrix state)
{
    for (size_t i = 0; plan && tl_live(w) && i < plan->n_refills; i++) {
        tl_scope scope = tl_scope_open(w->ctx);
        apply_refill(w, plan->variables, &plan->refills[i], state);
        tl_scope_close(w->ctx, scope);
    }
}
