#include "checkpoint/native.h"

#include "base/ops.h"
#include "base/text.h"
#include "checkpoint/data_record.h"
#include "graph/limited.h"
#include "model/description.h"
#include "parallel/comm.h"

static const char *moment_name(tl_ctx *ctx, int moment, const char *parameter)
{
    return tl_format(ctx, "optimiser.%s.%s", moment == TL_MOMENT_MEAN ? "mean" : "square", parameter);
}

static const char *graph_name(tl_ctx *ctx, const tl_graph *graph, const char *part)
{
    return tl_format(ctx, "%sgraph.%s", tl_graph_prefix(ctx, graph), part);
}

static const char *edge_name(tl_ctx *ctx, const tl_graph *graph, const char *edges, const char *part)
{
    return graph_name(ctx, graph, tl_format(ctx, "%s.%s", edges, part));
}

/* The tensors of a file, in their order. */
typedef struct {
    tl_to_store *items;
    size_t count, capacity;
} tensor_list;

static void append(tl_ctx *ctx, tensor_list *list, tl_to_store tensor)
{
    list->items = tl_make_room(ctx, list->items, &list->capacity, list->count, sizeof tensor);
    list->items[list->count++] = tensor;
}

static tl_to_store host_array(const char *name, tl_dtype type, size_t rows, int64_t columns,
                              const void *values)
{
    return (tl_to_store){name, type, columns > 1 ? 2 : 1, {(int64_t)rows, columns}, .values = values};
}

static tl_to_store device_array(tl_ctx *ctx, const char *name, tl_tensor tensor)
{
    ts_info info = tl_info(ctx, tensor);
    return (tl_to_store){name, TL_F32, info.rank, {info.shape[0], info.shape[1]}, .tensor = tensor};
}

static const char *const way_names[TL_WAYS] = {[TL_TO_COARSE] = "down", [TL_TO_POINTS] = "up"};

static void list_edges(tl_ctx *ctx, tensor_list *list, const tl_graph *g, const char *name,
                       const tl_edges *edges, int features)
{
    if (edges->count == 0)
        return;
    append(ctx, list, host_array(edge_name(ctx, g, name, "source"), TL_I32, edges->count, 1, edges->source));
    append(ctx, list, host_array(edge_name(ctx, g, name, "target"), TL_I32, edges->count, 1, edges->target));
    append(ctx, list,
           host_array(edge_name(ctx, g, name, "features"), TL_F32, edges->count, features, edges->features));
}

static void list_graph(tl_ctx *ctx, tensor_list *list, const tl_graph *g)
{
    append(ctx, list,
           host_array(graph_name(ctx, g, "points"), TL_F32, g->points.count, 2, g->points.radians));
    append(ctx, list, host_array(graph_name(ctx, g, "mesh"), TL_F32, g->mesh.count, 2, g->mesh.radians));
    append(ctx, list, host_array(graph_name(ctx, g, "weights"), TL_F32, g->points.count, 1, g->weights));
    if (g->output_mask) {
        int32_t *mask = TL_NEW(ctx, int32_t, g->points.count);
        for (size_t i = 0; i < g->points.count; i++)
            mask[i] = g->output_mask[i];
        append(ctx, list, host_array(graph_name(ctx, g, "output_mask"), TL_I32, g->points.count, 1, mask));
    }
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        list_edges(ctx, list, g, tl_set_names[stage], &g->edges[stage], (int)g->edges[stage].width);
    for (int way = 0; way < TL_WAYS; way++)
        list_edges(ctx, list, g, way_names[way], &g->truncation.ways[way], 1);
    list_edges(ctx, list, g, "noise", &g->noise.weights, 1);
}

/* A new reference. */
static json_t *graph_entry(const tl_graph *graph)
{
    json_t *entry =
        json_pack("{ss* sI}", "domain", graph->domain, "regional_points", (json_int_t)graph->n_regional);
    if (graph->keeps_edges)
        json_object_set_new(entry, "keeps_edges", json_true());
    if (graph->truncation.nodes > 0)
        json_object_set_new(entry, "coarse_nodes", json_integer((json_int_t)graph->truncation.nodes));
    if (graph->noise.nodes > 0)
        json_object_set_new(entry, "noise_nodes", json_integer((json_int_t)graph->noise.nodes));
    return entry;
}

/* Readers of format 1 pass over the records, which no forecast needs. */
static void list_records(tl_ctx *ctx, tensor_list *list, json_t *description, const tl_graph *graphs,
                         size_t count)
{
    json_t *entries = tl_json_own(ctx, json_array());
    for (size_t g = 0; g < count && graphs[g].data; g++) {
        tl_record_to_store record = tl_data_record_to_store(ctx, &graphs[g]);
        json_array_append(entries, record.entry);
        for (size_t t = 0; t < record.count; t++)
            append(ctx, list, record.tensors[t]);
    }
    if (json_array_size(entries) > 0)
        json_object_set(description, "datasets", entries);
}

/* Readers of format 1 take a dataset for a path, and would not apply its operations to other data. */
static bool has_definitions(const json_t *recipe)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)recipe, key, value)
        if ((tl_equal(key, "global") ||
             (tl_after(key, "domains.") && tl_equal(tl_last_part(key), "dataset"))) &&
            !json_is_string(value))
            return true;
    return false;
}

/* Writes the listed tensors, and then those of the graphs. */
static void write_with_graphs(tl_ctx *ctx, const char *path, json_t *description, tensor_list list,
                              const tl_graph *graphs, size_t n_graphs)
{
    json_t *entries = json_array();
    bool has_masks = false;
    for (size_t g = 0; g < n_graphs; g++) {
        has_masks |= graphs[g].output_mask != NULL;
        json_array_append_new(entries, graph_entry(&graphs[g]));
        list_graph(ctx, &list, &graphs[g]);
    }

    int version = !has_masks && tl_model_description_fits_format_1(tl_json_at(description, "model")) &&
                          !has_definitions(tl_json_at(description, "recipe"))
                      ? TL_FORMAT_VERSION
                      : TL_LATEST_FORMAT_VERSION;
    json_object_update_new(description, json_pack("{si ss so}", "format_version", version, "tlkit_version",
                                                  TL_VERSION, "graphs", entries));
    tl_safetensors_write(ctx, path, description, list.items, list.count);
}

void tl_checkpoint_save_graphs(tl_ctx *ctx, const char *path, json_t *description, const tl_graph *graphs,
                               size_t count)
{
    if (tl_ok(ctx))
        write_with_graphs(ctx, path, description, (tensor_list){0}, graphs, count);
}

/* Sends the moments that this rank alone has, in the order in which rank 0 writes them. */
static void send_moments(tl_ctx *ctx, const tl_network *network, tl_optimiser_state state)
{
    for (size_t i = 0; state.moments && state.owners && i < TL_MOMENTS * network->n_parameters; i++) {
        tl_scope scope = tl_scope_open(ctx);
        if (state.owners[i / TL_MOMENTS] == tl_comm_own().rank)
            tl_comm_send(ctx, tl_read(ctx, state.moments[i]),
                         4 * (int64_t)tl_parameter_size(&network->parameters[i / TL_MOMENTS]), 0);
        tl_scope_close(ctx, scope);
    }
}

/* A moment that another rank has is received while the file is written. */
static void list_moments(tl_ctx *ctx, tensor_list *list, const tl_network *network, tl_optimiser_state state)
{
    for (size_t i = 0; state.moments && i < TL_MOMENTS * network->n_parameters; i++) {
        const tl_parameter *p = &network->parameters[i / TL_MOMENTS];
        int owner = state.owners ? state.owners[i / TL_MOMENTS] : -1;
        if (!tl_defined(state.moments[i]) && owner <= 0)
            continue;
        const char *name = moment_name(ctx, (int)(i % TL_MOMENTS), p->name);
        append(ctx, list,
               (tl_to_store){name,
                             TL_F32,
                             p->rank,
                             {p->shape[0], p->shape[1]},
                             .tensor = state.moments[i],
                             .sender = owner});
    }
}

void tl_checkpoint_save(tl_ctx *ctx, const char *path, json_t *description, const tl_network *network,
                        tl_optimiser_state state)
{
    if (!tl_comm_is_root())
        send_moments(ctx, network, state);
    if (!tl_ok(ctx) || !tl_comm_is_root())
        return;

    tl_scope scope = tl_scope_open(ctx);
    tensor_list list = {0};
    for (size_t p = 0; p < network->n_parameters; p++) {
        const tl_parameter *parameter = &network->parameters[p];
        append(ctx, &list,
               device_array(ctx, tl_format(ctx, "model.%s", parameter->name), parameter->weights->tensor));
    }
    list_moments(ctx, &list, network, state);
    for (size_t i = 0; i < state.n_others; i++)
        append(ctx, &list, device_array(ctx, state.others[i].name, state.others[i].tensor));

    if (network->config)
        json_object_set(description, "model", tl_model_description_new(ctx, network->config));
    list_records(ctx, &list, description, network->graphs, network->n_models);
    write_with_graphs(ctx, path, description, list, network->graphs, network->n_models);
    tl_scope_close(ctx, scope);
}

/* The tensor of that name, which must have `count` elements unless that is 0. NULL after an error. */
static const tl_stored_tensor *need(tl_ctx *ctx, const tl_safetensors *file, const char *name, size_t count)
{
    const tl_stored_tensor *stored = tl_safetensors_find(file, name);
    tl_check(ctx, stored && (count == 0 || stored->count == count),
             "the tensor %s is missing or has the wrong size", name);
    return tl_ok(ctx) ? stored : NULL;
}

void tl_checkpoint_restore(tl_ctx *ctx, const tl_checkpoint *checkpoint, tl_optimiser_state state)
{
    for (size_t i = 0; i < state.n_others; i++) {
        tl_scope scope = tl_scope_labelled(ctx, checkpoint->path);
        ts_info info = tl_info(ctx, state.others[i].tensor);
        const float *values =
            tl_stored_floats(ctx, need(ctx, checkpoint->file, state.others[i].name, (size_t)info.count));
        tl_copy(ctx, state.others[i].tensor,
                tl_from_floats(ctx, values, TS_CPU, (tl_shape){info.shape, info.rank}));
        tl_scope_close(ctx, scope);
    }
}

static tl_nodes read_nodes(tl_ctx *ctx, const tl_safetensors *file, const char *name)
{
    const tl_stored_tensor *stored = need(ctx, file, name, 0);
    return tl_nodes_new(ctx, tl_stored_floats(ctx, stored), stored ? stored->count / 2 : 0);
}

static tl_edges read_edges(tl_ctx *ctx, const tl_safetensors *file, const tl_graph *graph, const char *name,
                           bool are_weights, size_t n_sources, size_t n_targets)
{
    const tl_stored_tensor *source = need(ctx, file, edge_name(ctx, graph, name, "source"), 0);
    tl_edges edges = {source ? source->count : 0, .source = tl_stored_integers(ctx, source)};
    edges.target =
        tl_stored_integers(ctx, need(ctx, file, edge_name(ctx, graph, name, "target"), edges.count));
    const tl_stored_tensor *features = need(ctx, file, edge_name(ctx, graph, name, "features"), 0);
    edges.width = features && features->rank == 2 ? (size_t)features->shape[1] : 1;
    bool has_width = edges.width >= 1 && edges.width <= (are_weights ? 1 : TL_MAX_EDGE_WIDTH);
    tl_check(ctx, features && has_width && features->count == edges.count * edges.width,
             "the features of its %s edges have the wrong shape", name);
    edges.features = tl_stored_floats(ctx, features);

    for (size_t e = 1; tl_ok(ctx) && e < edges.count; e++)
        tl_check(ctx, edges.target[e - 1] <= edges.target[e], "its %s edges are not sorted", name);
    tl_scope scope = tl_scope_open(ctx);
    if (are_weights)
        tl_weights_check(ctx, &edges, n_sources, n_targets);
    else
        tl_edges_sort(ctx, &edges, n_sources, n_targets);
    tl_scope_close(ctx, scope);
    return edges;
}

static void read_noise_matrix(tl_ctx *ctx, const tl_safetensors *file, const json_t *entry, tl_graph *graph)
{
    size_t nodes = (size_t)tl_json_int(entry, "noise_nodes", 0);
    if (tl_require(ctx, nodes <= TL_MAX_NODES, "its noise matrix is damaged") && nodes > 0)
        graph->noise =
            (tl_noise_matrix){nodes, read_edges(ctx, file, graph, "noise", true, nodes, graph->mesh.count)};
}

static void read_output_mask(tl_ctx *ctx, const tl_safetensors *file, tl_graph *graph)
{
    const char *name = graph_name(ctx, graph, "output_mask");
    if (!tl_safetensors_find(file, name))
        return;
    const int32_t *values = tl_stored_integers(ctx, need(ctx, file, name, graph->points.count));
    graph->output_mask = TL_NEW(ctx, bool, graph->points.count);
    for (size_t i = 0; tl_ok(ctx) && i < graph->points.count; i++)
        graph->output_mask[i] = values[i] != 0;
    tl_check(ctx, tl_limited_count(graph) > 0, "its output mask leaves no point to forecast");
}

static void read_graph(tl_ctx *ctx, const tl_safetensors *file, const json_t *entry, tl_graph *graph)
{
    graph->domain = tl_json_string(entry, "domain", NULL);
    graph->keeps_edges = json_is_true(tl_json_at(entry, "keeps_edges"));
    graph->points = read_nodes(ctx, file, graph_name(ctx, graph, "points"));
    graph->mesh = read_nodes(ctx, file, graph_name(ctx, graph, "mesh"));
    graph->weights =
        tl_stored_floats(ctx, need(ctx, file, graph_name(ctx, graph, "weights"), graph->points.count));

    graph->n_regional = (size_t)tl_json_int(entry, "regional_points", -1);
    tl_check(ctx, graph->n_regional < graph->points.count, "its number of regional points is wrong");
    read_output_mask(ctx, file, graph);

    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const char *name = tl_set_names[stage];
        bool is_transformer =
            stage == TL_PROCESSOR && !tl_safetensors_find(file, edge_name(ctx, graph, name, "source"));
        if (!is_transformer)
            graph->edges[stage] = read_edges(ctx, file, graph, name, false, tl_sources(graph, stage)->count,
                                             tl_targets(graph, stage)->count);
    }

    read_noise_matrix(ctx, file, entry, graph);

    size_t points = graph->points.count, coarse = (size_t)tl_json_int(entry, "coarse_nodes", 0);
    if (!tl_require(ctx, coarse <= TL_MAX_NODES, "its truncation is damaged") || coarse == 0)
        return;
    graph->truncation.nodes = coarse;
    graph->truncation.ways[TL_TO_COARSE] =
        read_edges(ctx, file, graph, way_names[TL_TO_COARSE], true, points, coarse);
    graph->truncation.ways[TL_TO_POINTS] =
        read_edges(ctx, file, graph, way_names[TL_TO_POINTS], true, coarse, points);
}

static void read_graphs(tl_ctx *ctx, tl_checkpoint *checkpoint, const json_t *entries)
{
    size_t count = json_array_size(entries);
    checkpoint->graphs = TL_NEW(ctx, tl_graph, count);
    checkpoint->n_graphs = count;
    for (size_t g = 0; tl_ok(ctx) && g < count; g++) {
        read_graph(ctx, checkpoint->file, json_array_get(entries, g), &checkpoint->graphs[g]);
        tl_check(ctx, (count > 1) == (checkpoint->graphs[g].domain != NULL),
                 "its graphs are not named as they should be");
    }
}

static void list_entries(tl_ctx *ctx, tl_checkpoint *checkpoint)
{
    const tl_safetensors *file = checkpoint->file;
    checkpoint->entries = TL_NEW(ctx, tl_checkpoint_tensor, file->count);
    for (size_t i = 0; i < file->count; i++) {
        tl_checkpoint_tensor entry = {.stored = &file->tensors[i],
                                      .parameter = tl_after(file->tensors[i].name, "model.")};
        if (!entry.parameter)
            continue;
        for (int m = 0; m < TL_MOMENTS; m++)
            entry.moments[m] = tl_safetensors_find(file, moment_name(ctx, m, entry.parameter));
        tl_checkpoint_add(checkpoint, entry);
    }
}

/* The name of the field that has the parts of a model without graphs, or NULL. */
static const char *family_of(const json_t *description)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)description, key, value)
        if (tl_json_at(value, "parts"))
            return key;
    return NULL;
}

void tl_native_read(tl_ctx *ctx, tl_checkpoint *checkpoint)
{
    const tl_safetensors *file = tl_safetensors_open(ctx, checkpoint->path);
    if (!file)
        return;

    int version = tl_json_int(file->description, "format_version", 0);
    tl_check(ctx, version >= TL_FORMAT_VERSION && version <= TL_LATEST_FORMAT_VERSION,
             "it has format version %d, and this tlkit reads %d to %d; upgrade tlkit", version,
             TL_FORMAT_VERSION, TL_LATEST_FORMAT_VERSION);

    const json_t *model = tl_json_at(file->description, "model"),
                 *graphs = tl_json_at(file->description, "graphs");
    size_t count = json_array_size(graphs);
    checkpoint->family = !model && count == 0 ? family_of(file->description) : NULL;
    if (!tl_require(ctx, checkpoint->family || (count > 0 && count <= TL_MAX_DOMAINS),
                    "it lists %zu graphs, outside the limits of 1 and %d", count, TL_MAX_DOMAINS))
        return;

    checkpoint->kind = model ? "tlkit checkpoint" : "tlkit graph";
    if (checkpoint->family)
        checkpoint->kind = tl_format(ctx, "tlkit %s", checkpoint->family);
    checkpoint->file = file;
    checkpoint->opened = file->opened;
    checkpoint->description = file->description;

    read_graphs(ctx, checkpoint, graphs);
    checkpoint->config = model ? tl_model_description_parse(ctx, model) : NULL;
    list_entries(ctx, checkpoint);
}
