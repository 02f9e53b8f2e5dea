/* tlkit's own checkpoints. Declared in checkpoint.h. */
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors.h"

static const char *moment_name(tl_ctx *ctx, int moment, const char *parameter)
{
    return tl_format(ctx, "optimiser.%s.%s", moment == 0 ? "mean" : "square", parameter);
}

static const char *edge_name(tl_ctx *ctx, tl_set stage, const char *part)
{
    return tl_format(ctx, "graph.%s.%s", tl_set_names[stage], part);
}

static tl_to_store host_array(const char *name, tl_number_type type, size_t rows, int64_t columns,
                              const void *values)
{
    return (tl_to_store){name, type, columns > 1 ? 2 : 1, {(int64_t)rows, columns}, values, {0}};
}

void tl_checkpoint_save(tl_ctx *ctx, const char *path, json_t *description, const tl_model *model,
                        const tl_tensor *moments)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    const tl_graph *graph = model->graph;
    tl_to_store *tensors = TL_NEW(ctx, tl_to_store,
                                  (1 + TL_MOMENTS) * model->n_parameters + (size_t)3 * (1 + TL_STAGES)),
                *next = tensors;
    for (int moment = -1; moment < (moments ? TL_MOMENTS : 0); moment++) {
        for (size_t i = 0; i < model->n_parameters; i++) {
            const tl_parameter *p = &model->parameters[i];
            *next++ = (tl_to_store){moment < 0 ? tl_format(ctx, "model.%s", p->name)
                                               : moment_name(ctx, moment, p->name),
                                    TL_F32,
                                    p->rank,
                                    {p->shape[0], p->shape[1]},
                                    NULL,
                                    moment < 0 ? *p->value : moments[i * TL_MOMENTS + (size_t)moment]};
        }
    }
    *next++ = host_array("graph.points", TL_F32, graph->points.count, 2, graph->points.radians);
    *next++ = host_array("graph.mesh", TL_F32, graph->mesh.count, 2, graph->mesh.radians);
    *next++ = host_array("graph.weights", TL_F32, graph->points.count, 1, graph->weights);
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const tl_edges *edges = &graph->edges[stage];
        *next++ = host_array(edge_name(ctx, stage, "source"), TL_I32, edges->count, 1, edges->source);
        *next++ = host_array(edge_name(ctx, stage, "target"), TL_I32, edges->count, 1, edges->target);
        *next++ = host_array(edge_name(ctx, stage, "features"), TL_F32, edges->count, TL_EDGE_FEATURES,
                             edges->features);
    }
    json_object_update_new(description, json_pack("{si ss sO sI}", "format_version", TL_FORMAT_VERSION,
                                                  "tlkit_version", TL_VERSION, "model", model->spec->json,
                                                  "regional_points", (json_int_t)graph->n_regional));
    tl_safetensors_write(ctx, path, description, tensors, (size_t)(next - tensors));
    tl_scope_close(ctx, scope);
}

/* `count` is that of its elements, or 0 for any. */
static const tl_stored *need(tl_ctx *ctx, const tl_safetensors *file, const char *name, size_t count)
{
    const tl_stored *stored = tl_safetensors_find(file, name);
    return tl_require(ctx, stored && (count == 0 || stored->count == count),
                      "the tensor %s is missing or has the wrong size", name)
               ? stored
               : NULL;
}

static tl_nodes read_nodes(tl_ctx *ctx, const tl_safetensors *file, const char *name)
{
    const tl_stored *stored = need(ctx, file, name, 0);
    return tl_nodes_new(ctx, tl_stored_floats(ctx, stored), stored ? stored->count / 2 : 0);
}

static tl_graph *read_graph(tl_ctx *ctx, const tl_safetensors *file)
{
    tl_graph *graph = TL_NEW(ctx, tl_graph, 1);
    graph->points = read_nodes(ctx, file, "graph.points");
    graph->mesh = read_nodes(ctx, file, "graph.mesh");
    graph->weights = tl_stored_floats(ctx, need(ctx, file, "graph.weights", graph->points.count));
    graph->n_regional = (size_t)tl_json_int(file->description, "regional_points", -1);
    tl_check(ctx, graph->n_regional < graph->points.count, "its number of regional points is wrong");
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const tl_stored *source = need(ctx, file, edge_name(ctx, stage, "source"), 0);
        tl_edges *edges = &graph->edges[stage];
        edges->count = source ? source->count : 0;
        edges->source = tl_stored_integers(ctx, source);
        edges->target =
            tl_stored_integers(ctx, need(ctx, file, edge_name(ctx, stage, "target"), edges->count));
        edges->features = tl_stored_floats(
            ctx, need(ctx, file, edge_name(ctx, stage, "features"), edges->count * TL_EDGE_FEATURES));
        tl_scope scope = tl_scope_open(ctx);
        const int32_t *from =
            tl_edges_sort(ctx, edges, tl_sources(graph, stage)->count, tl_targets(graph, stage)->count);
        for (size_t e = 0; from && e < edges->count; e++)
            tl_check(ctx, (size_t)from[e] == e, "its %s edges are not sorted", tl_set_names[stage]);
        tl_scope_close(ctx, scope);
    }
    return graph;
}

void tl_read_native(tl_ctx *ctx, tl_checkpoint *checkpoint)
{
    const tl_safetensors *file = tl_safetensors_open(ctx, checkpoint->path);
    if (!tl_require(ctx, tl_json_int(file->description, "format_version", 0) == TL_FORMAT_VERSION,
                    "it has format version %d, and this tlkit reads %d; upgrade tlkit",
                    tl_json_int(file->description, "format_version", 0), TL_FORMAT_VERSION))
        return;
    checkpoint->kind = "tlkit checkpoint";
    checkpoint->description = file->description;
    checkpoint->graph = read_graph(ctx, file);
    checkpoint->spec = tl_spec_parse(ctx, tl_json_at(file->description, "model"));
    checkpoint->entries = TL_NEW(ctx, tl_entry, file->count);
    for (const tl_stored *stored = file->tensors; stored < file->tensors + file->count; stored++) {
        tl_entry entry = {.stored = stored, .parameter = tl_after(stored->name, "model.")};
        for (int m = 0; entry.parameter && m < TL_MOMENTS; m++)
            entry.moments[m] = tl_safetensors_find(file, moment_name(ctx, m, entry.parameter));
        if (entry.parameter)
            tl_checkpoint_add(checkpoint, entry);
    }
}
