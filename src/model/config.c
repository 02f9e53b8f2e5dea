#include "model/config.h"

#include "base/text.h"

#include <stdlib.h>

const char *const tl_role_names[TL_ROLES] = {
    [TL_FORCING] = "forcing", [TL_PROGNOSTIC] = "prognostic", [TL_DIAGNOSTIC] = "diagnostic"};

tl_block_config tl_model_noise_block(const tl_model_config *config)
{
    return (tl_block_config){.channels = config->noise.channels,
                             .hidden = config->noise.hidden,
                             .mlp = tl_kind_named(&tl_mlp_kinds, "mlp"),
                             .activation = config->noise.activation,
                             .norm = config->noise.norm,
                             .norm_eps = config->noise.norm_eps};
}

void tl_named_bounds_add(tl_ctx *ctx, tl_named_bounds *bounds, tl_named_bound bound)
{
    bounds->items = tl_make_room(ctx, bounds->items, &bounds->capacity, bounds->count, sizeof bound);
    bounds->items[bounds->count++] = bound;
}

static void check_variable(tl_ctx *ctx, const tl_variable *v)
{
    tl_check(ctx, *v->name && v->role < TL_ROLES, "variable %d of the model has no name or no role",
             v->position + 1);
    tl_check(ctx, isfinite(v->mul) && v->mul != 0 && isfinite(v->add) && !isinf(v->fill),
             "the normaliser of %s is zero or not finite", v->name);
    tl_check(ctx, isfinite(v->loss_weight) && v->loss_weight >= 0,
             "the loss weight of %s is negative or missing", v->name);
}

static int by_role(const void *one, const void *other)
{
    const tl_variable *a = one, *b = other;
    return a->role != b->role ? TL_COMPARE(a->role, b->role) : TL_COMPARE(a->position, b->position);
}

static tl_variables sorted_by_role(tl_ctx *ctx, const tl_variable *variables, size_t count)
{
    tl_variables all = {.items = TL_NEW(ctx, tl_variable, count), .count = (int)count};
    for (int i = 0; i < all.count; i++) {
        tl_variable *v = &all.items[i];
        *v = variables[i];
        v->position = i;
        check_variable(ctx, v);
        for (int j = 0; j < i; j++)
            tl_check(ctx, !tl_equal(v->name, all.items[j].name), "the model has two variables named %s",
                     v->name);

        all.n_forcings += v->role == TL_FORCING;
        all.n_inputs += v->role != TL_DIAGNOSTIC;
        all.n_outputs += v->role != TL_FORCING;
    }
    tl_check(ctx, all.n_inputs > all.n_forcings,
             "the model has no prognostic variable; make one neither forcing nor diagnostic");

    qsort(all.items, count, sizeof(tl_variable), by_role);
    return all;
}

/* The variable that an imputer copies has to be in every state that has the imputed one, and filled before.
 */
static void check_copies(tl_ctx *ctx, const tl_variables *variables)
{
    for (const tl_variable *v = variables->items; v < variables->items + variables->count; v++) {
        if (!v->fill_from)
            continue;
        int from = tl_variables_find(variables, v->fill_from);
        const tl_variable *source = from < 0 ? NULL : &variables->items[from];
        tl_check(ctx,
                 source && source->role <= v->role && !source->fill_from && isfinite(v->fill + v->fill_scale),
                 "the gaps of the %s variable %s are filled with %s, which tlkit can do only if that is read "
                 "whenever %s is, and is not filled with a copy itself",
                 tl_role_names[v->role], v->name, v->fill_from, v->name);
    }
}

static int output_named(tl_ctx *ctx, const tl_variables *variables, const char *name)
{
    int found = name ? tl_variables_find(variables, name) : -1;
    if (found >= variables->n_forcings)
        return found - variables->n_forcings;
    tl_fail(ctx, "a bound names %s, which is not an output of the model", name ? name : "nothing");
    return 0;
}

/* An output that is named twice is bounded once. */
static tl_bound bound_on_columns(tl_ctx *ctx, const tl_variables *variables, const tl_named_bound *named)
{
    int32_t *columns = TL_NEW(ctx, int32_t, named->count);
    tl_bound bound = {.columns = columns,
                      .low = named->low,
                      .high = named->high,
                      .leaky = named->leaky,
                      .total = named->total ? output_named(ctx, variables, named->total) : -1};

    bool *listed = TL_NEW(ctx, bool, (size_t)variables->count);
    for (size_t i = 0; tl_ok(ctx) && i < named->count; i++) {
        int output = output_named(ctx, variables, named->names[i]);
        if (!listed[output])
            columns[bound.count++] = output;
        listed[output] = true;
    }
    tl_check(ctx, bound.low < bound.high, "a bound of the model leaves no room between its ends");
    return bound;
}

void tl_model_config_set_variables(tl_ctx *ctx, tl_model_config *config, const tl_variable *variables,
                                   size_t count, tl_named_bounds bounds)
{
    if (!tl_require(ctx, count <= TL_MAX_VARIABLES, "the model has over %d variables", TL_MAX_VARIABLES) ||
        !tl_require(ctx, bounds.count <= TL_MAX_VARIABLES, "the model has over %d bounds", TL_MAX_VARIABLES))
        return;

    config->variables = sorted_by_role(ctx, variables, count);
    if (tl_ok(ctx))
        check_copies(ctx, &config->variables);
    tl_post_check(ctx, config->post, &config->variables);
    config->bounds = TL_NEW(ctx, tl_bound, bounds.count);
    config->n_bounds = (int)bounds.count;
    for (size_t b = 0; tl_ok(ctx) && b < bounds.count; b++)
        config->bounds[b] = bound_on_columns(ctx, &config->variables, &bounds.items[b]);
}

tl_variable *tl_model_config_variables(tl_ctx *ctx, const tl_model_config *config)
{
    const tl_variables *all = &config->variables;
    tl_variable *ordered = TL_NEW(ctx, tl_variable, (size_t)all->count);
    for (int i = 0; i < all->count; i++)
        ordered[all->items[i].position] = all->items[i];
    return ordered;
}

tl_named_bounds tl_model_config_bounds(tl_ctx *ctx, const tl_model_config *config)
{
    tl_named_bounds bounds = {0};
    for (int b = 0; b < config->n_bounds; b++) {
        const tl_variable *outputs = config->variables.items + config->variables.n_forcings;
        const tl_bound *bound = &config->bounds[b];
        tl_named_bound named = {.names = TL_NEW(ctx, const char *, (size_t)bound->count),
                                .count = (size_t)bound->count,
                                .low = bound->low,
                                .high = bound->high,
                                .leaky = bound->leaky,
                                .total = bound->total < 0 ? NULL : outputs[bound->total].name};
        for (int i = 0; i < bound->count; i++)
            named.names[i] = outputs[bound->columns[i]].name;
        tl_named_bounds_add(ctx, &bounds, named);
    }
    return bounds;
}
