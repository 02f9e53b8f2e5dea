#include "job/model_config.h"

#include "base/text.h"
#include "job/ensemble_config.h"
#include "job/variables.h"
#include "model/options.h"
#include "recipe/table.h"

static bool recipe_sets(tl_model_slot slot)
{
    const tl_model_option *option = slot.option;
    return option->recipe.key && (!option->recipe.processor_only || slot.set == TL_PROCESSOR);
}

/* The recipe's value, for a model that has its channels already. */
static tl_model_value value_for(const tl_recipe *recipe, const tl_model_config *config, tl_model_slot slot)
{
    tl_model_value value = tl_setting_model_value(recipe, slot.option);
    if (slot.option->per_channel)
        value.number *= config->channels;
    return value;
}

/* Without variables, and perhaps without its time step. */
static tl_model_config *from_recipe(tl_ctx *ctx, const tl_recipe *recipe)
{
    tl_model_config *config = tl_model_options_unset(ctx);
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; i < slots.count; i++)
        if (recipe_sets(slots.items[i]))
            tl_model_slot_put(config, slots.items[i], value_for(recipe, config, slots.items[i]));

    config->latent_skip = true;
    if (!config->blocks[TL_PROCESSOR].kind->has_edges)
        config->learned[TL_PROCESSOR] = 0;
    return config;
}

const tl_block_kind *tl_model_config_processor(tl_ctx *ctx, const tl_recipe *recipe)
{
    return from_recipe(ctx, recipe)->blocks[TL_PROCESSOR].kind;
}

static void check_against_base(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                               const tl_model_config *base)
{
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; i < slots.count; i++) {
        tl_model_slot slot = slots.items[i];
        if (!recipe_sets(slot) || !tl_model_slot_stands_for_all(base, slot) ||
            !tl_model_slot_applies(base, slot))
            continue;

        const json_t *given = json_object_get(settings, slot.option->recipe.key);
        tl_model_value asked = value_for(recipe, base, slot), own = tl_model_slot_get(base, slot);
        if (given && !json_is_null(given) && (asked.number != own.number || asked.kind != own.kind))
            tl_fail_usage(ctx,
                          "%s differs from the checkpoint's, whose weights fix it; leave it out, or train "
                          "from scratch with tl-train",
                          slot.option->recipe.key);
    }
}

json_t *tl_model_config_weigh(tl_ctx *ctx, const json_t *weights, const tl_variables *variables)
{
    json_t *unused = tl_json_own(ctx, json_deep_copy(weights));
    for (int i = variables->n_forcings; i < variables->count; i++) {
        tl_variable *v = &variables->items[i];
        int level;
        int length = tl_split_level(v->name, &level);
        const char *parameter = tl_format(ctx, "%.*s", length, v->name);

        const json_t *own = json_object_get(weights, v->name), *shared = json_object_get(weights, parameter);
        if (own)
            v->loss_weight = json_number_value(own);
        else if (shared)
            v->loss_weight = json_number_value(shared) * tl_setting_level_weight(level);
        json_object_del(unused, v->name);
        json_object_del(unused, parameter);
    }

    return unused;
}

static bool gives_weight(tl_ctx *ctx, const json_t *settings, const char *name)
{
    return json_object_get(settings, tl_format(ctx, "loss.weights.%s", name)) != NULL;
}

/* A fork inherits the weights that its parent's balance has set. Those of levels give way to one that the
 * user gives for their parameter. */
static void forget_balanced_levels(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings)
{
    const char *name;
    json_t *value, *weights = (json_t *)recipe->loss.weights;
    void *next;
    json_object_foreach_safe (weights, next, name, value) {
        int level;
        const char *parameter = tl_format(ctx, "%.*s", tl_split_level(name, &level), name);
        if (gives_weight(ctx, settings, parameter) && !gives_weight(ctx, settings, name))
            json_object_del(weights, name);
    }
}

/* An inherited weight may be that of an output which has since been renamed or dropped. */
static void set_loss_weights(tl_ctx *ctx, const json_t *weights, const json_t *settings,
                             const tl_variables *variables)
{
    const char *name;
    json_t *value, *unused = tl_model_config_weigh(ctx, weights, variables);
    json_object_foreach (unused, name, value)
        if (gives_weight(ctx, settings, name))
            tl_fail_usage(ctx, "loss.weights.%s names no output of the model; tl-inspect lists the variables",
                          name);
}

/* It shares no variable and no bound with the base. */
static tl_model_config *copy_of(tl_ctx *ctx, const tl_model_config *base)
{
    tl_model_config *config = TL_NEW(ctx, tl_model_config, 1);
    *config = *base;
    tl_model_config_set_variables(ctx, config, tl_model_config_variables(ctx, base),
                                  (size_t)base->variables.count, tl_model_config_bounds(ctx, base));
    return config;
}

tl_model_config *tl_model_config_design(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                                        const tl_model_config *base, const tl_dataset *const *datasets,
                                        size_t count)
{
    if (base)
        check_against_base(ctx, recipe, settings, base);
    tl_model_config *config = base ? copy_of(ctx, base) : from_recipe(ctx, recipe);
    if (config->timestep == 0)
        config->timestep = datasets[0]->frequency;

    tl_ensemble_config_design(ctx, recipe, config);
    if (count > 0)
        tl_variables_edit(ctx, recipe, datasets, count, config);
    if (count > 0 && tl_equal(recipe->loss.balance, "true"))
        forget_balanced_levels(ctx, recipe, settings);
    if (tl_ok(ctx))
        set_loss_weights(ctx, recipe->loss.weights, settings, &config->variables);

    tl_model_options_settle(ctx, config);
    return tl_ok(ctx) ? config : NULL;
}
