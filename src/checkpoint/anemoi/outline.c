#include "checkpoint/anemoi/outline.h"

#include "base/text.h"

/* Copies a number, switch or string, if the value is one. */
static void copy_plain(json_t *to, const char *key, const json_t *value)
{
    if (value && !json_is_null(value) && !json_is_object(value) && !json_is_array(value))
        json_object_set(to, key, (json_t *)value);
}

/* A new reference to the class that a block or a string names, or NULL. */
static json_t *class_new(const json_t *block)
{
    const char *name =
        json_is_string(block) ? tl_last_part(json_string_value(block)) : tl_import_class(block);
    return *name ? json_string(name) : NULL;
}

/* Appends the classes of all blocks under a value, but not of those within them. */
static void add_classes(json_t *list, const json_t *value)
{
    if (*tl_import_class(value)) {
        json_array_append_new(list, class_new(value));
        return;
    }
    const char *key;
    json_t *child;
    json_object_foreach ((json_t *)value, key, child)
        add_classes(list, child);
    for (size_t i = 0; i < json_array_size(value); i++)
        add_classes(list, json_array_get(value, i));
}

static void set_classes(json_t *to, const char *key, const json_t *value)
{
    json_t *list = json_array();
    add_classes(list, value);
    if (json_array_size(list) > 0)
        json_object_set(to, key, json_array_size(list) == 1 ? json_array_get(list, 0) : list);
    json_decref(list);
}

static json_t *releases_new(const tl_import *import)
{
    json_t *releases = json_object(), *version;
    const char *package;
    json_object_foreach (tl_json_at(import->metadata, "provenance_training.module_versions"), package,
                         version)
        if (tl_after(package, "anemoi") || tl_equal(package, "torch"))
            copy_plain(releases, package, json_is_object(version) ? tl_json_at(version, "version") : version);
    copy_plain(releases, "metadata", tl_json_at(import->metadata, "version"));
    return releases;
}

static json_t *model_new(tl_ctx *ctx, const tl_import *import)
{
    const json_t *config = import->config, *section = tl_json_at(config, "model");
    json_t *model = json_pack("{so*}", "class", class_new(tl_json_at(section, "model")));
    copy_plain(model, "parameters", tl_json_at(import->metadata, "model.total_parameters"));
    copy_plain(model, "num_channels", tl_json_at(section, "num_channels"));

    static const char *const sizes[] = {"num_channels", "num_layers", "num_heads", "window_size"};
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const char *name = tl_set_names[stage];
        const json_t *block = tl_import_stage(import, stage);
        json_t *summary = json_object();
        set_classes(summary, "class", block ? block : tl_json_at(section, tl_format(ctx, "%ss", name)));
        for (size_t i = 0; i < TL_COUNT(sizes); i++)
            copy_plain(summary, sizes[i], tl_json_at(block, sizes[i]));
        json_object_set_new(model, name, summary);
    }

    static const char *const parts[] = {"residual", "noise_injector", "output_mask", "bounding"};
    for (size_t i = 0; i < TL_COUNT(parts); i++)
        set_classes(model, parts[i], tl_json_at(section, parts[i]));
    const json_t *datasets = tl_json_at(config, "data.datasets");
    set_classes(model, "processors", datasets ? datasets : tl_json_at(config, "data.processors"));
    return model;
}

/* The length of an axis of one of a store's tensors, or 0. The tensor's values are not read. */
static json_int_t length_of(const tl_py *store, const char *tensor, size_t axis)
{
    const tl_py *arguments =
        tl_py_call(tl_py_get(tl_py_get(store, "_mapping"), tensor), "_rebuild_tensor_v2");
    return tl_py_int(tl_py_item(tl_py_item(arguments, 2), axis), 0);
}

static void add_graph(tl_ctx *ctx, json_t *summary, const tl_py *hetero_data)
{
    enum { MAX_SETS = 256 };
    const tl_py *nodes = tl_py_fields(tl_py_get(hetero_data, "_node_store_dict")),
                *edges = tl_py_fields(tl_py_get(hetero_data, "_edge_store_dict"));
    for (size_t s = 0; s < TL_MIN(tl_py_pairs(nodes), MAX_SETS); s++)
        json_object_set_new(tl_json_at(summary, "nodes"), tl_py_text(tl_py_item(nodes, 2 * s), "?"),
                            json_integer(length_of(tl_py_item(nodes, 2 * s + 1), "x", 0)));

    for (size_t s = 0; s < TL_MIN(tl_py_pairs(edges), MAX_SETS); s++) {
        const tl_py *key = tl_py_item(edges, 2 * s);
        const char *name = tl_format(ctx, "%.100s to %.100s", tl_py_text(tl_py_item(key, 0), "?"),
                                     tl_py_text(tl_py_item(key, 2), "?"));
        json_object_set_new(tl_json_at(summary, "edges"), name,
                            json_integer(length_of(tl_py_item(edges, 2 * s + 1), "edge_index", 1)));
    }
}

static json_t *graph_new(tl_ctx *ctx, const tl_py *graph_data)
{
    json_t *summary = json_pack("{s{} s{}}", "nodes", "edges");
    add_graph(ctx, summary, graph_data);
    bool by_dataset = graph_data && graph_data->kind == TL_PY_DICT;
    for (size_t g = 0; by_dataset && g < TL_MIN(tl_py_pairs(graph_data), TL_MAX_DOMAINS); g++)
        add_graph(ctx, summary, tl_py_item(graph_data, 2 * g + 1));
    return summary;
}

/* Lists the stores and the operations of an argument of open_dataset(). */
static void add_sources(tl_ctx *ctx, json_t *summary, const json_t *definition)
{
    json_t *sources = tl_json_at(summary, "sources"), *operations = tl_json_at(summary, "operations"), *value;
    if (json_is_string(definition)) /* An address may have a password. */
        json_array_append_new(sources,
                              json_string(tl_scrub(tl_format(ctx, "%s", json_string_value(definition)))));
    for (size_t i = 0; i < json_array_size(definition); i++)
        add_sources(ctx, summary, json_array_get(definition, i));

    const char *key;
    json_object_foreach ((json_t *)definition, key, value) {
        bool is_plain_member = tl_among(key, "args kwargs dataset dataset_config datasets");
        if (!is_plain_member && !json_is_null(value) && !tl_json_has(operations, key))
            json_array_append_new(operations, json_string(key));
        if (is_plain_member || tl_among(key, "join concat merge cutout grids ensemble complement source"))
            add_sources(ctx, summary, value);
    }
}

/* `indices` are the dataset's data_indices. */
static json_t *dataset_new(tl_ctx *ctx, const json_t *dataset, const json_t *indices)
{
    json_t *summary = json_pack("{s[] s[]}", "sources", "operations");
    add_sources(ctx, summary, tl_json_at(dataset, "arguments"));
    const json_t *shape = tl_json_at(dataset, "shape"), *names = tl_json_at(dataset, "variables");
    copy_plain(summary, "frequency", tl_json_at(dataset, "frequency"));
    copy_plain(summary, "dates", json_array_get(shape, 0));
    copy_plain(summary, "points", json_array_get(shape, json_array_size(shape) - 1));

    static const char *const roles[][2] = {{"prognostic", "data.input.prognostic"},
                                           {"forcing", "data.input.forcing"},
                                           {"diagnostic", "data.output.diagnostic"},
                                           {"target", "data.output.target"}};
    for (size_t r = 0; r < TL_COUNT(roles); r++) {
        const json_t *members = tl_json_at(indices, roles[r][1]);
        json_t *list = json_array();
        for (size_t i = 0; i < json_array_size(members); i++)
            json_array_append(list,
                              json_array_get(names, (size_t)json_integer_value(json_array_get(members, i))));
        if (json_array_size(list) > 0)
            json_object_set(summary, roles[r][0], list);
        json_decref(list);
    }
    return summary;
}

static json_t *datasets_new(tl_ctx *ctx, const tl_import *import)
{
    const json_t *all = tl_json_at(import->metadata, "dataset"),
                 *indices = tl_json_at(import->metadata, "data_indices");
    if (tl_json_at(all, "variables"))
        return json_pack("{so}", "data", dataset_new(ctx, all, indices));

    json_t *datasets = json_object(), *dataset;
    const char *name;
    json_object_foreach ((json_t *)all, name, dataset)
        json_object_set_new(datasets, name, dataset_new(ctx, dataset, json_object_get(indices, name)));
    return datasets;
}

static json_t *training_new(const tl_import *import)
{
    const json_t *config = import->config, *task = tl_json_at(config, "task");
    json_t *training =
        json_pack("{so*}", "task", class_new(task ? task : tl_json_at(config, "training.model_task")));
    set_classes(training, "loss", tl_json_at(config, "training.training_loss"));

    static const char *const paths[] = {"training.multistep_input",
                                        "task.multistep_input",
                                        "task.multistep_output",
                                        "data.timestep",
                                        "task.timestep",
                                        "training.precision",
                                        "training.max_steps",
                                        "training.max_epochs"};
    for (size_t i = 0; i < TL_COUNT(paths); i++)
        copy_plain(training, tl_last_part(paths[i]), tl_json_at(config, paths[i]));
    copy_plain(training, "epoch", tl_json_at(import->metadata, "training.current_epoch"));
    copy_plain(training, "written", tl_json_at(import->metadata, "timestamp"));
    return training;
}

json_t *tl_outline_new(tl_ctx *ctx, const tl_import *import, const tl_py *graph_data)
{
    return json_pack("{so so so so so}", "releases", releases_new(import), "model", model_new(ctx, import),
                     "graph", graph_new(ctx, graph_data), "datasets", datasets_new(ctx, import), "training",
                     training_new(import));
}
