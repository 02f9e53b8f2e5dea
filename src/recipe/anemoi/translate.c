#include "recipe/anemoi/translate.h"

#include "base/yaml.h"
#include "checkpoint/anemoi/dataset.h"
#include "dataset/open.h"
#include "recipe/datasets.h"

#include "recipe/anemoi/parts.h"
#include "recipe/anemoi/resolve.h"
#include "recipe/domains.h"
#include "remote/object.h"

/* Values that may stay open: a dataset may be given anew, and of a run's id only its presence counts. */
static const char may_stay_open[] = "dataloader.dataset* dataloader.training.* dataloader.validation.* "
                                    "graph.nodes.*.dataset* *run_id *warm_start";
static const char must_be_known[] = "model.* training.* task.* data.* graph.* *hardware.num_* "
                                    "dataloader.batch_size.training dataloader.limit_batches.training";

/* Anemoi's schemas take a number or a switch in quotes, as ${oc.env:...} gives it, for what it spells. */
static void unquote(tl_ctx *ctx, json_t *tree, const char *path)
{
    static const char typed[] = "model.* training.* task.* graph.* *hardware.num_* dataloader.batch_size.* "
                                "dataloader.limit_batches.* dataloader.num_workers.* diagnostics.check* "
                                "diagnostics.log.*.enabled diagnostics.log.*.offline";
    const char *key;
    json_t *child;
    json_object_foreach (tree, key, child) {
        tl_scope scope = tl_scope_open(ctx);
        const char *place = tl_format(ctx, "%s%s%s", path, *path ? "." : "", key),
                   *text = json_string_value(child);
        bool may_be_typed = text && tl_rule_matches(text, "[-.0-9]* [Tt]rue [Ff]alse") &&
                            !strpbrk(text, " :[{") && tl_rule_matches(place, typed) &&
                            !tl_rule_matches(key, "timestep *run_id *name");
        json_t *value = may_be_typed ? tl_yaml_tree(ctx, text, strlen(text)) : NULL;
        if (json_is_number(value) || json_is_boolean(value))
            json_object_set(tree, key, value);
        else
            unquote(ctx, child, place);
        tl_scope_close(ctx, scope);
    }
    for (size_t i = 0; i < json_array_size(tree); i++)
        unquote(ctx, json_array_get(tree, i), path);
}

/* Returns whether the value is open and is to be removed. Removes such values within it. */
static bool clear_open_values(const tl_translation *t, json_t *value, const char *path)
{
    tl_ctx *ctx = t->ctx;
    if (tl_resolve_is_open(value) && !tl_rule_matches(path, may_stay_open)) {
        const char *cause =
            tl_format(ctx, "its %s is %.200s, which has no value here", path, json_string_value(value));
        if (tl_rule_matches(path, must_be_known) &&
            !tl_after(path, "training.loss_scaling.")) /* never read */
            tl_translation_refuse(t, (tl_config_obstacle){TL_ALL_TRAINING, .cause = cause});
        return true;
    }

    tl_scope scope = tl_scope_open(ctx);
    const char *key;
    json_t *child;
    json_object_foreach (value, key, child)
        if (clear_open_values(t, child, tl_format(ctx, "%s%s%s", path, *path ? "." : "", key)))
            json_object_set_new(value, key, json_null());
    for (size_t i = 0; i < json_array_size(value); i++)
        if (clear_open_values(t, json_array_get(value, i), tl_format(ctx, "%s.%zu", path, i)))
            json_array_set_new(value, i, json_null());
    tl_scope_close(ctx, scope);
    return false;
}

/* The config's region is called "region", unless the user gives the dataset of just one, under another name.
 */
static json_t *with_region_named(tl_ctx *ctx, const json_t *settings, const json_t *given)
{
    const json_t *names = tl_domain_names(ctx, given);
    const char *name = json_array_size(names) == 1 ? json_string_value(json_array_get(names, 0)) : "region";
    if (!json_object_get(given, tl_domain_dataset_key(ctx, name)))
        name = "region";

    json_t *renamed = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value) {
        const char *rest = tl_after(key, "domains.region.");
        json_object_set_nocheck(renamed, rest ? tl_format(ctx, "domains.%s.%s", name, rest) : key, value);
    }
    return renamed;
}

static bool is_dataset_key(const char *key)
{
    return tl_datasets_key_length(key) == strlen(key);
}

static json_t *located_leaf(tl_ctx *ctx, const char *key, const char *leaf, void *config)
{
    (void)key;
    return json_string(tl_translation_locate(ctx, config, leaf));
}

static json_t *data_settings(tl_ctx *ctx, const tl_anemoi_config *config)
{
    json_t *settings = tl_import_data_settings(ctx, config->tree, NULL), *value;
    const char *key;
    json_object_foreach (settings, key, value) {
        if (!is_dataset_key(key))
            continue;
        /* A plain path would get the operations of the base's definition. */
        if (json_is_string(value))
            value = tl_json_own(ctx, json_pack("{sO}", "dataset", value));
        json_object_set(settings, key, tl_definition_replace(ctx, value, located_leaf, (void *)config));
    }

    return settings;
}

static json_t *moved_leaf(tl_ctx *ctx, const char *key, const char *leaf, void *path)
{
    (void)ctx, (void)key, (void)leaf;
    return json_incref(path);
}

void tl_translate_keep_operations(tl_ctx *ctx, const json_t *of_config, json_t *settings)
{
    const char *key;
    json_t *definition;
    json_object_foreach ((json_t *)of_config, key, definition) {
        json_t *given = json_object_get(settings, key);
        if (!is_dataset_key(key) || json_is_string(definition) || !json_is_string(given))
            continue;
        if (json_array_size(tl_definition_leaves(ctx, definition)) == 1 &&
            !tl_dataset_is_defined(ctx, json_string_value(given)))
            json_object_set(settings, key, tl_definition_replace(ctx, definition, moved_leaf, given));
    }
}

json_t *tl_translate_datasets(tl_ctx *ctx, const tl_anemoi_config *config, const json_t *given)
{
    return with_region_named(ctx, data_settings(ctx, config), given);
}

static const tl_dataset *open_setting(tl_ctx *ctx, const json_t *settings, const char *key)
{
    const json_t *value = json_object_get(settings, key);
    if (!value || json_is_null(value) || !tl_ok(ctx))
        return NULL;
    return tl_dataset_open_definition(ctx, value,
                                      (tl_search){.folders = json_object_get(settings, "data.search")});
}

/* A job reports data that it cannot open, and a config can be inspected without any. */
static void open_datasets(tl_translation *t)
{
    tl_ctx *ctx = t->ctx;
    const json_t *settings = t->options.datasets;
    const char *name = json_string_value(json_array_get(tl_domain_names(ctx, settings), 0));
    FILE *log = ctx->log;
    ctx->log = NULL;
    t->globe = open_setting(ctx, settings, "global");
    t->region = name ? open_setting(ctx, settings, tl_domain_dataset_key(ctx, name)) : NULL;
    ctx->log = log;
    if (tl_ok(ctx) || tl_object_has_failed(ctx))
        return;

    t->globe = t->region = NULL;
    tl_translation_note(t, tl_format(ctx, "the data cannot be opened: %s", tl_recover(ctx)));
}

/* Whether the validation reads other data than the training does. */
static bool validates_on_other_data(const tl_translation *t)
{
    tl_ctx *ctx = t->ctx;
    json_t *validation = tl_json_at(t->import.config, "dataloader.validation");
    if (!validation)
        return false;

    json_t *swapped = tl_json_own(ctx, json_deep_copy(t->import.config));
    tl_json_put(swapped, "dataloader.training", json_incref(validation));
    return !json_equal(tl_import_data_settings(ctx, swapped, NULL),
                       tl_import_data_settings(ctx, t->import.config, NULL));
}

static void translate_data(tl_translation *t)
{
    /* The importer checks the operations. The settings that it makes leave out the statistics. */
    tl_import_dataset(t->ctx, &t->import);
    json_object_clear(t->import.recipe);
    json_object_update(t->import.recipe, data_settings(t->ctx, t->source));
    t->has_region = json_object_get(t->import.recipe, "domains.region.dataset") != NULL;
    /* A base's region and its border would be inherited. */
    if (t->has_region && !json_object_get(t->import.recipe, "domains.region.max_distance_km"))
        tl_translation_set_number(t, "domains.region.max_distance_km", 0);
    if (!t->has_region && !tl_translation_is_given(t, "domains"))
        tl_translation_set(t, "domains", json_null());
    if (validates_on_other_data(t))
        tl_translation_note(
            t, "dataloader.validation has other data than dataloader.training, and only its dates "
               "are taken; tl-verify scores a model on any data");

    tl_translation_adopt(t, "global");
    open_datasets(t);
}

json_t *tl_translate(tl_ctx *ctx, const tl_anemoi_config *config, tl_translate_options options)
{
    if (!tl_ok(ctx))
        return NULL;
    json_t *tree = tl_json_own(ctx, json_deep_copy(config->tree));
    tl_checkpoint holder = {.path = config->path,
                            .description = tl_json_own(ctx, json_object()),
                            .graphs = TL_NEW(ctx, tl_graph, 1)};
    tl_translation t = {
        .ctx = ctx,
        .source = config,
        .options = options,
        .import = {.checkpoint = &holder,
                   .metadata = config->metadata,
                   .config = tree,
                   .recipe = tl_json_own(ctx, json_object())},
        .report = tl_json_own(ctx, json_pack("{s[] s[] s{} s{}}", "obstacles", "notes", "options", "parts"))};
    json_object_set_new(t.report, "path", json_string(config->path));

    const char *only_dataset = json_object_iter_key(json_object_iter(tl_json_at(tree, "data.datasets")));
    t.import.data = only_dataset ? only_dataset : tl_json_string(tree, "graph.data", "data");
    clear_open_values(&t, tree, "");
    unquote(ctx, tree, "");
    t.import.hidden =
        tl_json_string(tree, "model.model.hidden_nodes_name", tl_json_string(tree, "graph.hidden", "hidden"));

    translate_data(&t);
    tl_translate_system(&t);
    tl_translate_model(&t);
    tl_translate_graph(&t, tl_translate_variables(&t));
    tl_translate_training(&t);
    tl_translate_epochs(&t);
    tl_translation_adopt(&t, NULL);

    json_t *settings = with_region_named(ctx, t.import.recipe, options.given);
    json_object_set(settings, TL_FROM_CONFIG, t.report);
    return settings;
}
