#include "graph/statistics.h"

#include "dataset/cutout.h"
#include "graph/match.h"
#include "graph/mesh.h"

bool *tl_unfed_points(tl_ctx *ctx, const tl_graph *graph)
{
    bool *unfed = TL_NEW(ctx, bool, graph->points.count);
    for (size_t i = 0; i < graph->points.count; i++)
        unfed[i] = true;
    for (size_t e = 0; e < graph->edges[TL_ENCODER].count; e++)
        unfed[graph->edges[TL_ENCODER].source[e]] = false;
    return unfed;
}

double tl_unfed_share(tl_ctx *ctx, const tl_graph *graph, int part)
{
    tl_scope scope = tl_scope_open(ctx);
    const bool *unfed = tl_unfed_points(ctx, graph);
    size_t first = part == TL_REGION ? 0 : graph->n_regional,
           end = part == TL_REGION ? graph->n_regional : graph->points.count, count = 0;
    for (size_t i = first; i < end; i++)
        count += unfed[i];
    tl_scope_close(ctx, scope);
    return count > 0 ? (double)count / (double)(end - first) : 0;
}

json_t *tl_graph_statistics(tl_ctx *ctx, const tl_graph *graph)
{
    tl_scope scope = tl_scope_open(ctx);
    const bool *unfed = tl_unfed_points(ctx, graph);
    size_t outer = graph->points.count - graph->n_regional;
    json_int_t n_unfed[TL_PARTS] = {0};
    double share = 0;
    for (size_t i = 0; i < graph->points.count; i++) {
        n_unfed[i < graph->n_regional ? TL_REGION : TL_GLOBE] += unfed[i];
        share += i < graph->n_regional ? graph->weights[i] : 0;
    }
    json_t *survey = json_pack(
        "{ss* sI sI sI sI sI sI sI sI si}", "domain", graph->domain, "points",
        (json_int_t)graph->points.count, "regional_points", (json_int_t)graph->n_regional, "mesh_nodes",
        (json_int_t)graph->mesh.count, "encoder_edges", (json_int_t)graph->edges[TL_ENCODER].count,
        "processor_edges", (json_int_t)graph->edges[TL_PROCESSOR].count, "decoder_edges",
        (json_int_t)graph->edges[TL_DECODER].count, "unfed_points", n_unfed[TL_REGION] + n_unfed[TL_GLOBE],
        "unfed_regional_points", n_unfed[TL_REGION], "suggested_global_level", tl_global_level_for(outer));
    if (graph->n_regional > 1) {
        double spacing =
            tl_spacing(ctx, &(tl_part){.count = graph->n_regional, .places = graph->points.places});
        json_object_update_new(survey,
                               json_pack("{sf si sf}", "regional_spacing_km", spacing * TL_EARTH_KM,
                                         "suggested_regional_level",
                                         TL_MAX(tl_regional_level_for(spacing), tl_global_level_for(outer)),
                                         "loss_share", share));
    }
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, survey);
}

json_t *tl_compare_graphs(tl_ctx *ctx, const tl_graph *graph, const tl_graph *other)
{
    json_t *result = tl_json_own(ctx, json_object());
    tl_scope scope = tl_scope_open(ctx);
    tl_match match = tl_match_graphs(ctx, graph, other);
    bool same = graph->n_regional == other->n_regional;
    for (tl_set set = 0; set < TL_SETS; set++) {
        size_t count = tl_set_size(graph, set), kept = 0, dropped = tl_set_size(other, set);
        bool *taken = TL_NEW(ctx, bool, dropped);
        for (size_t i = 0; i < count; i++) {
            int32_t known = match.in_base[set][i];
            if (known < 0)
                continue;
            kept++;
            dropped -= !taken[known];
            taken[known] = true;
        }
        same &= kept == count && dropped == 0;
        json_object_set_new(result, tl_set_names[set],
                            json_pack("{sI sI sI}", "kept", (json_int_t)kept, "new",
                                      (json_int_t)(count - kept), "dropped", (json_int_t)dropped));
    }
    json_object_set_new(result, "same", json_boolean(same));
    tl_scope_close(ctx, scope);
    return result;
}
