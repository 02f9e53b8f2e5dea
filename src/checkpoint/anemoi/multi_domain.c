#include "checkpoint/anemoi/multi_domain.h"

#include "base/text.h"
#include "dataset/definition_operations.h"

enum { MAX_NAME = 64 };

bool tl_multi_domain_is(const json_t *config)
{
    return tl_equal(tl_import_class(tl_json_at(config, "model.model")), "AnemoiMultiDomain");
}

const char *tl_multi_domain_ordinary_class(const char *name)
{
    if (tl_equal(name, "AnemoiMultiDomain"))
        return "AnemoiModelEncProcDec";
    return tl_after(name, "DynamicGraphTransformer") ? tl_after(name, "Dynamic") : name;
}

static json_t *of_domain(const json_t *config, const char *path, const char *name)
{
    return json_object_get(tl_json_at(config, path), name);
}

json_t *tl_multi_domain_names(tl_ctx *ctx, const tl_import *import, const tl_py *graphs)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    json_t *names = tl_json_own(ctx, json_array());
    size_t count = graphs && graphs->kind == TL_PY_DICT ? tl_py_pairs(graphs) : 0;
    tl_check(ctx, count <= TL_MAX_DOMAINS, "it has %zu domains; tlkit runs models with at most %d", count,
             TL_MAX_DOMAINS);

    for (size_t d = 0; tl_ok(ctx) && d < count; d++) {
        const char *name = tl_py_text(tl_py_item(graphs, 2 * d), "");
        size_t length = strlen(name);
        if (!tl_require(
                ctx, length > 0 && length <= MAX_NAME && strspn(name, letters) == length,
                "its domain '%.100s' cannot be a key of a recipe; use a model whose domains are named "
                "with up to %d letters, digits, _ and -",
                name, MAX_NAME))
            break;

        if (tl_definition_find(ctx, of_domain(import->config, "dataloader.training", name), "cutout"))
            json_array_append_new(names, json_string(name));
        else
            tl_import_limit(import, "cannot_train",
                            tl_format(ctx, "it also trains on %s, a domain without a region", name));
    }
    tl_check(ctx, json_array_size(names) > 0,
             "it has no graph of a domain with a region; give a checkpoint as the fork's trainer wrote it");
    return names;
}

static void use_ordinary_class(tl_ctx *ctx, json_t *block)
{
    const char *target = tl_json_string(block, "_target_", ""), *class = tl_last_part(target);
    json_object_set_new(block, "_target_",
                        json_string(tl_format(ctx, "%.*s%s", (int)(class - target), target,
                                              tl_multi_domain_ordinary_class(class))));
}

/* The tensors show the fork's node_dim and edge_dim. It reads neither layer_kernels nor trainable_size. */
static void make_model_ordinary(tl_ctx *ctx, json_t *model)
{
    json_object_del(model, "node_dim");
    json_object_del(model, "edge_dim");
    json_object_del(model, "layer_kernels");
    use_ordinary_class(ctx, tl_json_at(model, "model"));
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        json_t *block = tl_json_at(model, tl_set_names[stage]);
        use_ordinary_class(ctx, block);
        json_object_del(block, "edge_dim");
    }
}

/* Replaces a section's dictionary by domain with that domain's entry. */
static void choose(json_t *section, const char *key, const char *name)
{
    json_t *entry = json_incref(of_domain(section, key, name));
    json_object_set_new(section, key, entry ? entry : json_null());
}

static json_t *config_of_domain(tl_ctx *ctx, const json_t *whole, const char *name)
{
    json_t *config = tl_json_own(ctx, json_deep_copy(whole));
    json_t *dataloader = tl_json_at(config, "dataloader"), *training = tl_json_at(config, "training");
    make_model_ordinary(ctx, tl_json_at(config, "model"));
    choose(dataloader, "training", name);
    choose(dataloader, "validation", name);
    choose(training, "node_loss_weights", name);
    json_object_del(training, "runtime");

    /* The fork's trainer has made the splits of these. */
    static const char *const templates[] = {"dataset",         "datasets",         "regional_datasets",
                                            "global_datasets", "training_periods", "validation_periods"};
    for (size_t i = 0; i < TL_COUNT(templates); i++)
        json_object_del(dataloader, templates[i]);
    return config;
}

/* The metadata describes the first domain's dataset, of which only the variables hold for all. */
static json_t *shared_metadata(tl_ctx *ctx, const json_t *whole)
{
    json_t *metadata = tl_json_own(ctx, json_copy((json_t *)whole));
    json_object_set_new(metadata, "dataset",
                        json_pack("{sO* sO* sO*}", "variables", tl_json_at(whole, "dataset.variables"),
                                  "variables_metadata", tl_json_at(whole, "dataset.variables_metadata"),
                                  "frequency", tl_json_at(whole, "dataset.frequency")));
    return metadata;
}

tl_import tl_multi_domain_part(tl_ctx *ctx, const tl_import *whole, const tl_py *graphs, const char *name)
{
    tl_import part = {.checkpoint = TL_NEW(ctx, tl_checkpoint, 1),
                      .file = whole->file,
                      .metadata = shared_metadata(ctx, whole->metadata),
                      .config = config_of_domain(ctx, whole->config, name),
                      .hetero_data = tl_py_get(graphs, name),
                      .recipe = tl_json_own(ctx, json_object())};
    *part.checkpoint = *whole->checkpoint;
    part.checkpoint->index = tl_json_own(ctx, json_object());

    /* In a rollout, the fork takes the boundary from the sample's last date. */
    if (tl_json_at(part.config, "model.output_mask"))
        tl_import_limit(whole, "cannot_train", "its fork has a boundary forcing of its own");
    return part;
}

/* Moves a part's region and splits under its domain's name. The other settings are the first part's. */
static void add_settings(tl_ctx *ctx, const tl_import *whole, const tl_import *parts, size_t d,
                         const char *name)
{
    const char *key;
    json_t *value;
    json_object_foreach (parts[d].recipe, key, value) {
        const char *of_region = tl_after(key, "domains.region."), *split = tl_after(key, "split.");
        bool is_shared = json_equal(value, json_object_get(parts->recipe, key));
        if (of_region || (split && !is_shared))
            json_object_set(whole->recipe,
                            tl_format(ctx, "domains.%s.%s", name, of_region ? of_region : split), value);
        else if (d == 0)
            json_object_set(whole->recipe, key, value);
        else if (!is_shared && tl_after(key, "graph."))
            tl_import_limit(whole, "cannot_rebuild", tl_format(ctx, "its domains differ in their %s", key));
    }
}

void tl_multi_domain_join(tl_ctx *ctx, tl_import *whole, const tl_import *parts, const json_t *names)
{
    size_t count = json_array_size(names);
    tl_graph *graphs = TL_NEW(ctx, tl_graph, count);
    json_t *splits = tl_json_own(ctx, json_array());
    for (size_t d = 0; d < count; d++) {
        const char *name = json_string_value(json_array_get(names, d));
        graphs[d] = *parts[d].checkpoint->graphs;
        graphs[d].domain = count > 1 ? name : NULL;
        add_settings(ctx, whole, parts, d, count > 1 ? name : "region");
    }
    *whole->checkpoint = *parts->checkpoint;
    whole->checkpoint->graphs = graphs;
    whole->checkpoint->n_graphs = count;
    whole->model = parts->model;

    /* The model has seen the dates of every domain, and a list of datasets has those of all its members. */
    const char *name;
    json_t *split, *config = tl_json_own(ctx, json_deep_copy(parts->config));
    json_object_foreach (tl_json_at(whole->config, "dataloader.training"), name, split)
        json_array_append(splits, split);
    json_object_set(tl_json_at(config, "dataloader"), "training", splits);
    whole->config = config;
    whole->metadata = parts->metadata;
}
