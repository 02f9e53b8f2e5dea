/* tlkit's own checkpoints. Declared in checkpoint.h. */
#include "base/ops.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "model/description.h"
#include "parallel/comm.h"

static const char *moment_name(tl_ctx *ctx, int moment, const char *parameter)
{
    return tl_format(ctx, "optimiser.%s.%s", moment == 0 ? "mean" : "square", parameter);
}

static const char *graph_name(tl_ctx *ctx, const tl_graph *graph, const char *part)
{
    return tl_format(ctx, "%sgraph.%s", tl_graph_prefix(ctx, graph), part);
}

static const char *edge_name(tl_ctx *ctx, const tl_graph *graph, const char *edges, const char *part)
{
    return graph_name(ctx, graph, tl_format(ctx, "%s.%s", edges, part));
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

enum { PER_GRAPH = 3 * (1 + TL_STAGES + TL_WAYS) };
static const char *const way_names[TL_WAYS] = {"down", "up"};

static tl_to_store *list_edges(tl_ctx *ctx, tl_to_store *next, const tl_graph *g, const char *name,
                               const tl_edges *edges, int features)
{
    if (edges->count == 0)
        return next;
    *next++ = host_array(edge_name(ctx, g, name, "source"), TL_I32, edges->count, 1, edges->source);
    *next++ = host_array(edge_name(ctx, g, name, "target"), TL_I32, edges->count, 1, edges->target);
    *next++ =
        host_array(edge_name(ctx, g, name, "features"), TL_F32, edges->count, features, edges->features);
    return next;
}

/* Lists the graphs after the first `count` tensors, and writes all. */
static void write_with_graphs(tl_ctx *ctx, const char *path, json_t *description, tl_to_store *tensors,
                              size_t count, const tl_graph *graphs, size_t n_graphs)
{
    tl_to_store *next = tensors + count;
    json_t *list = json_array();
    for (const tl_graph *g = graphs; g < graphs + n_graphs; g++) {
        json_array_append_new(
            list, json_pack("{ss* sI so*}", "domain", g->domain, "regional_points", (json_int_t)g->n_regional,
                            "coarse_nodes",
                            g->truncation.nodes ? json_integer((json_int_t)g->truncation.nodes) : NULL));
        *next++ = host_array(graph_name(ctx, g, "points"), TL_F32, g->points.count, 2, g->points.radians);
        *next++ = host_array(graph_name(ctx, g, "mesh"), TL_F32, g->mesh.count, 2, g->mesh.radians);
        *next++ = host_array(graph_name(ctx, g, "weights"), TL_F32, g->points.count, 1, g->weights);
        for (tl_set stage = 0; stage < TL_STAGES; stage++)
            next = list_edges(ctx, next, g, tl_set_names[stage], &g->edges[stage], TL_EDGE_FEATURES);
        for (int way = 0; way < TL_WAYS; way++)
            next = list_edges(ctx, next, g, way_names[way], &g->truncation.ways[way], 1);
    }
    bool is_plain = tl_model_description_fits_format_1(tl_json_at(description, "model"));
    json_object_update_new(description, json_pack("{si ss so}", "format_version",
                                                  is_plain ? TL_FORMAT_VERSION : TL_LATEST_FORMAT_VERSION,
                                                  "tlkit_version", TL_VERSION, "graphs", list));
    tl_safetensors_write(ctx, path, description, tensors, (size_t)(next - tensors));
}

void tl_graphs_save(tl_ctx *ctx, const char *path, json_t *description, const tl_graph *graphs, size_t count)
{
    if (tl_ok(ctx))
        write_with_graphs(ctx, path, description, TL_NEW(ctx, tl_to_store, PER_GRAPH * count), 0, graphs,
                          count);
}

/* In the order in which rank 0 writes them. */
static void send_moments(tl_ctx *ctx, const tl_network *network, tl_training_state state)
{
    for (size_t i = 0; state.moments && state.owners && i < TL_MOMENTS * network->n_parameters; i++) {
        tl_scope scope = tl_scope_open(ctx);
        if (state.owners[i / TL_MOMENTS] == tl_comm_own().rank)
            tl_comm_send(ctx, tl_read(ctx, state.moments[i]),
                         4 * (int64_t)tl_parameter_size(&network->parameters[i / TL_MOMENTS]), 0);
        tl_scope_close(ctx, scope);
    }
}

void tl_checkpoint_save(tl_ctx *ctx, const char *path, json_t *description, const tl_network *network,
                        tl_training_state state)
{
    if (!tl_comm_is_root())
        send_moments(ctx, network, state);
    if (!tl_ok(ctx) || !tl_comm_is_root())
        return;
    tl_scope scope = tl_scope_open(ctx);
    const tl_parameter *parameters = network->parameters;
    size_t count = 0, n = network->n_parameters;
    tl_to_store *tensors =
        TL_NEW(ctx, tl_to_store, (1 + TL_MOMENTS) * n + state.n_others + PER_GRAPH * network->n_models);
    for (size_t p = 0; p < n; p++)
        tensors[count++] =
            device_array(ctx, tl_format(ctx, "model.%s", parameters[p].name), parameters[p].weights->tensor);
    for (size_t i = 0; state.moments && i < TL_MOMENTS * n; i++) {
        const tl_parameter *p = &parameters[i / TL_MOMENTS];
        int owner = state.owners ? state.owners[i / TL_MOMENTS] : -1;
        if (tl_defined(state.moments[i]) || owner > 0)
            tensors[count++] = (tl_to_store){moment_name(ctx, (int)(i % TL_MOMENTS), p->name),
                                             TL_F32,
                                             p->rank,
                                             {p->shape[0], p->shape[1]},
                                             NULL,
                                             state.moments[i],
                                             owner};
    }
    for (size_t i = 0; i < state.n_others; i++)
        tensors[count++] = device_array(ctx, state.others[i].name, state.others[i].tensor);
    if (network->config)
        json_object_set(description, "model", tl_model_description_new(ctx, network->config));
    write_with_graphs(ctx, path, description, tensors, count, network->graphs, network->n_models);
    tl_scope_close(ctx, scope);
}

/* `count` is that of its elements, or 0 for any. */
static const tl_stored_tensor *need(tl_ctx *ctx, const tl_safetensors *file, const char *name, size_t count)
{
    const tl_stored_tensor *stored = tl_safetensors_find(file, name);
    return tl_require(ctx, stored && (count == 0 || stored->count == count),
                      "the tensor %s is missing or has the wrong size", name)
               ? stored
               : NULL;
}

void tl_checkpoint_restore(tl_ctx *ctx, const tl_checkpoint *checkpoint, tl_training_state state)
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
                           size_t features, size_t n_sources, size_t n_targets)
{
    const tl_stored_tensor *source = need(ctx, file, edge_name(ctx, graph, name, "source"), 0);
    tl_edges edges = {source ? source->count : 0, .source = tl_stored_integers(ctx, source)};
    edges.target =
        tl_stored_integers(ctx, need(ctx, file, edge_name(ctx, graph, name, "target"), edges.count));
    edges.features = tl_stored_floats(
        ctx, need(ctx, file, edge_name(ctx, graph, name, "features"), edges.count * features));
    for (size_t e = 1; tl_ok(ctx) && e < edges.count; e++)
        tl_check(ctx, edges.target[e - 1] <= edges.target[e], "its %s edges are not sorted", name);
    tl_scope scope = tl_scope_open(ctx);
    if (features > 1)
        tl_edges_sort(ctx, &edges, n_sources, n_targets);
    else
        tl_weights_check(ctx, &edges, n_sources, n_targets);
    tl_scope_close(ctx, scope);
    return edges;
}

static void read_graph(tl_ctx *ctx, const tl_safetensors *file, const json_t *entry, tl_graph *graph)
{
    graph->domain = tl_json_string(entry, "domain", NULL);
    graph->points = read_nodes(ctx, file, graph_name(ctx, graph, "points"));
    graph->mesh = read_nodes(ctx, file, graph_name(ctx, graph, "mesh"));
    graph->weights =
        tl_stored_floats(ctx, need(ctx, file, graph_name(ctx, graph, "weights"), graph->points.count));
    graph->n_regional = (size_t)tl_json_int(entry, "regional_points", -1);
    tl_check(ctx, graph->n_regional < graph->points.count, "its number of regional points is wrong");
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        if (stage != TL_PROCESSOR ||
            tl_safetensors_find(file, edge_name(ctx, graph, tl_set_names[stage], "source")))
            graph->edges[stage] =
                read_edges(ctx, file, graph, tl_set_names[stage], TL_EDGE_FEATURES,
                           tl_sources(graph, stage)->count, tl_targets(graph, stage)->count);
    size_t sizes[] = {graph->points.count, (size_t)tl_json_int(entry, "coarse_nodes", 0)};
    graph->truncation.nodes =
        tl_require(ctx, sizes[1] <= TL_MAX_NODES, "its truncation is damaged") ? sizes[1] : 0;
    for (int way = 0; graph->truncation.nodes > 0 && way < TL_WAYS; way++)
        graph->truncation.ways[way] =
            read_edges(ctx, file, graph, way_names[way], 1, sizes[way], sizes[1 - way]);
}

void tl_read_native(tl_ctx *ctx, tl_checkpoint *checkpoint)
{
    const tl_safetensors *file = tl_safetensors_open(ctx, checkpoint->path);
    if (!file)
        return;

    int version = tl_json_int(file->description, "format_version", 0);
    if (!tl_require(ctx, version >= TL_FORMAT_VERSION && version <= TL_LATEST_FORMAT_VERSION,
                    "it has format version %d, and this tlkit reads %d to %d; upgrade tlkit", version,
                    TL_FORMAT_VERSION, TL_LATEST_FORMAT_VERSION))
        return;
    const json_t *model = tl_json_at(file->description, "model"),
                 *graphs = tl_json_at(file->description, "graphs");
    size_t count = json_array_size(graphs);
    bool nowcasts = !model && count == 0 && tl_json_at(file->description, TL_NOWCASTER);
    if (!tl_require(ctx, nowcasts || (count > 0 && count <= TL_MAX_DOMAINS),
                    "it lists %zu graphs, outside the limits of 1 and %d", count, TL_MAX_DOMAINS))
        return;
    checkpoint->kind = nowcasts ? "tlkit nowcaster" : model ? "tlkit checkpoint" : "tlkit graph";
    checkpoint->file = file;
    checkpoint->opened = file->opened;
    checkpoint->description = file->description;
    checkpoint->graphs = TL_NEW(ctx, tl_graph, count);
    checkpoint->n_graphs = count;
    for (size_t g = 0; tl_ok(ctx) && g < count; g++) {
        read_graph(ctx, file, json_array_get(graphs, g), &checkpoint->graphs[g]);
        tl_check(ctx, (count > 1) == (checkpoint->graphs[g].domain != NULL),
                 "its graphs are not named as they should be");
    }
    checkpoint->config = model ? tl_model_description_parse(ctx, model) : NULL;
    checkpoint->entries = TL_NEW(ctx, tl_entry, file->count);
    for (const tl_stored_tensor *stored = file->tensors; stored < file->tensors + file->count; stored++) {
        tl_entry entry = {.stored = stored, .parameter = tl_after(stored->name, "model.")};
        for (int m = 0; entry.parameter && m < TL_MOMENTS; m++)
            entry.moments[m] = tl_safetensors_find(file, moment_name(ctx, m, entry.parameter));
        if (entry.parameter)
            tl_checkpoint_add(checkpoint, entry);
    }
}
