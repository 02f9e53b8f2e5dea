#include "job/model_config.h"

#include "base/text.h"
#include "graph/window_mesh.h"
#include "job/variables.h"

/* Parses the description, after giving it the recipe's loss weights. */
static const tl_model_config *with_loss_weights(tl_ctx *ctx, const tl_recipe *recipe, json_t *model)
{
    const json_t *variables = tl_json_at(model, "variables"), *weights = recipe->loss.weights;
    json_t *unused = tl_json_own(ctx, json_deep_copy(weights));
    for (size_t i = 0; i < json_array_size(variables); i++) {
        json_t *variable = json_array_get(variables, i);
        const char *name = tl_json_string(variable, "name", "");
        int level;
        const char *parameter = tl_format(ctx, "%.*s", tl_split_level(name, &level), name);
        const json_t *own = json_object_get(weights, name), *shared = json_object_get(weights, parameter);
        if (tl_json_has(tl_json_at(variable, "role"), tl_role_names[TL_FORCING]) || (!own && !shared))
            continue;
        json_object_set_new(
            variable, "loss_weight",
            json_real(own ? json_number_value(own) : json_number_value(shared) * tl_level_weight(level)));
        json_object_del(unused, name);
        json_object_del(unused, parameter);
    }
    if (json_object_size(unused) > 0)
        tl_fail_usage(ctx, "loss.weights.%s names no output of the model; tl-inspect lists the variables",
                      json_object_iter_key(json_object_iter(unused)));
    return tl_model_config_parse(ctx, model);
}

static json_t *describe_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *global)
{
    json_t *model = tl_json_own(
        ctx, json_pack("{si si si sI sb s[] s[]}", "channels", recipe->model.channels, "layers",
                       recipe->model.layers, "input_times", recipe->model.input_times, "timestep_seconds",
                       (json_int_t)(recipe->model.timestep ? recipe->model.timestep : global->frequency),
                       "latent_skip", true, "variables", "bounds"));
    for (tl_set set = 0; set < TL_SETS; set++)
        json_object_set_new(model, tl_set_names[set],
                            json_pack(set < TL_STAGES ? "{si si si}" : "{si}", "learned",
                                      recipe->model.learned_channels, "heads", recipe->model.heads, "hidden",
                                      recipe->model.mlp_ratio * recipe->model.channels));
    json_t *processor = tl_json_at(model, "processor");
    json_object_set_new(processor, "qk_norm", json_boolean(recipe->model.qk_norm));
    if (tl_equal(recipe->model.processor, "transformer"))
        json_object_update_new(processor, json_pack("{si si}", "window", recipe->model.window, "learned", 0));
    return model;
}

static void check_shape(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                        const tl_model_config *base)
{
    const struct {
        const char *key;
        bool same;
    } checks[] = {
        {"model.channels", recipe->model.channels == base->channels},
        {"model.heads", recipe->model.heads == base->blocks[TL_PROCESSOR].heads},
        {"model.layers", recipe->model.layers == base->layers},
        {"model.mlp_ratio", recipe->model.mlp_ratio * base->channels == base->blocks[TL_PROCESSOR].hidden},
        {"model.learned_channels", recipe->model.learned_channels == base->learned[TL_MESH]},
        {"model.input_times", recipe->model.input_times == base->input_times},
        {"model.timestep", recipe->model.timestep == base->timestep},
        {"model.processor",
         tl_equal(recipe->model.processor, "transformer") == !base->blocks[TL_PROCESSOR].kind->has_edges},
        {"model.window", base->blocks[TL_PROCESSOR].kind->has_edges ||
                             recipe->model.window == base->blocks[TL_PROCESSOR].window},
        {"model.qk_norm", recipe->model.qk_norm == (base->blocks[TL_PROCESSOR].query_norm != NULL)},
    };
    for (size_t i = 0; i < TL_COUNT(checks); i++) {
        const json_t *given = json_object_get(settings, checks[i].key);
        if (given && !json_is_null(given) && !checks[i].same)
            tl_fail_usage(ctx,
                          "%s differs from the checkpoint's, whose weights fix it; leave it out, or train "
                          "from scratch with tl-train",
                          checks[i].key);
    }
}

/* As AIFS ENS has it. */
static void edit_ensemble(tl_ctx *ctx, const tl_recipe *recipe, json_t *model)
{
    if (recipe->ensemble.members > 1 && !tl_json_at(model, "noise"))
        json_object_set_new(model, "noise",
                            json_pack("{si si sf}", "channels", 4, "hidden", 32, "deviation", 1.0));
    const char *grid = recipe->ensemble.truncation;
    int size = grid ? tl_octahedral_size(grid) : 0;
    if (size > 0)
        json_object_set_new(model, "truncation", json_integer(size));
    else if (grid && (strcasecmp(grid, "off") == 0 || strcasecmp(grid, "false") == 0 ||
                      strcasecmp(grid, "none") == 0))
        json_object_del(model, "truncation");
    else if (grid)
        tl_fail_usage(ctx, "ensemble.truncation is '%s'; give off, or a grid from o1 to o%d", grid,
                      TL_MAX_OCTAHEDRAL);
}

const tl_model_config *tl_model_config_design(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                                              const tl_model_config *base, const tl_dataset *const *datasets,
                                              size_t count)
{
    if (base)
        check_shape(ctx, recipe, settings, base);
    json_t *model =
        base ? tl_json_own(ctx, json_deep_copy(base->json)) : describe_new(ctx, recipe, datasets[0]);
    edit_ensemble(ctx, recipe, model);
    if (count > 0)
        tl_edit_variables(ctx, recipe, datasets, count, model);
    return tl_ok(ctx) ? with_loss_weights(ctx, recipe, model) : NULL;
}
