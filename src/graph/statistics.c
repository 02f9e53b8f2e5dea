#include "graph/statistics.h"

#include "dataset/cutout.h"

#include "graph/match.h"
#include "graph/mesh.h"

bool *tl_graph_unfed_points(tl_ctx *ctx, const tl_graph *graph)
{
    bool *unfed = TL_NEW(ctx, bool, graph->points.count);
    for (size_t i = 0; i < graph->points.count; i++)
        unfed[i] = true;
    for (size_t e = 0; e < graph->edges[TL_ENCODER].count; e++)
        unfed[graph->edges[TL_ENCODER].source[e]] = false;
    return unfed;
}

/* Among the points first to end - 1. */
static size_t count_unfed(tl_ctx *ctx, const tl_graph *graph, size_t first, size_t end)
{
    tl_scope scope = tl_scope_open(ctx);
    const bool *unfed = tl_graph_unfed_points(ctx, graph);
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        count += unfed[i];
    tl_scope_close(ctx, scope);
    return count;
}

double tl_graph_unfed_share(tl_ctx *ctx, const tl_graph *graph, int part)
{
    size_t first = part == TL_REGION ? 0 : graph->n_regional;
    size_t end = part == TL_REGION ? graph->n_regional : graph->points.count;
    size_t count = count_unfed(ctx, graph, first, end);
    return count > 0 ? (double)count / (double)(end - first) : 0;
}

static void set_count(json_t *object, const char *key, size_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static void add_regional_statistics(tl_ctx *ctx, const tl_graph *graph, int global_level, json_t *statistics)
{
    double spacing =
        tl_cutout_spacing(ctx, &(tl_part){.count = graph->n_regional, .places = graph->points.places});
    int level = TL_MAX(tl_mesh_regional_level_for(spacing), global_level);
    double loss_share = 0;
    for (size_t i = 0; i < graph->n_regional; i++)
        loss_share += graph->weights[i];

    json_object_set_new(statistics, "regional_spacing_km", json_real(spacing * TL_EARTH_KM));
    json_object_set_new(statistics, "suggested_regional_level", json_integer(level));
    json_object_set_new(statistics, "loss_share", json_real(loss_share));
}

json_t *tl_graph_statistics(tl_ctx *ctx, const tl_graph *graph)
{
    json_t *statistics = tl_json_own(ctx, json_object());
    if (graph->domain)
        json_object_set_new(statistics, "domain", json_string(graph->domain));
    set_count(statistics, "points", graph->points.count);
    set_count(statistics, "regional_points", graph->n_regional);
    size_t forecast = 0;
    for (size_t i = 0; graph->output_mask && i < graph->points.count; i++)
        forecast += graph->output_mask[i];
    if (graph->output_mask)
        set_count(statistics, "forecast_points", forecast);
    set_count(statistics, "mesh_nodes", graph->mesh.count);
    set_count(statistics, "encoder_edges", graph->edges[TL_ENCODER].count);
    set_count(statistics, "processor_edges", graph->edges[TL_PROCESSOR].count);
    set_count(statistics, "decoder_edges", graph->edges[TL_DECODER].count);
    json_object_set_new(statistics, "keeps_edges", json_boolean(graph->keeps_edges));
    set_count(statistics, "unfed_points", count_unfed(ctx, graph, 0, graph->points.count));
    set_count(statistics, "unfed_regional_points", count_unfed(ctx, graph, 0, graph->n_regional));

    int global_level = tl_mesh_global_level_for(graph->points.count - graph->n_regional);
    if (graph->output_mask)
        global_level = 0;
    else
        json_object_set_new(statistics, "suggested_global_level", json_integer(global_level));
    if (graph->n_regional > 1)
        add_regional_statistics(ctx, graph, global_level, statistics);
    return statistics;
}

typedef struct {
    size_t kept, added, dropped;
} changes;

/* match: [count], the indices among the other set's n_other members, or -1. */
static changes changes_of(tl_ctx *ctx, const int32_t *match, size_t count, size_t n_other)
{
    changes c = {.dropped = n_other};
    bool *taken = TL_NEW(ctx, bool, n_other);
    for (size_t i = 0; i < count; i++) {
        if (match[i] < 0) {
            c.added++;
            continue;
        }
        c.kept++;
        if (!taken[match[i]])
            c.dropped--;
        taken[match[i]] = true;
    }
    return c;
}

json_t *tl_graph_compare(tl_ctx *ctx, const tl_graph *graph, const tl_graph *other)
{
    json_t *result = tl_json_own(ctx, json_object());
    tl_scope scope = tl_scope_open(ctx);
    tl_match match = tl_match_graphs(ctx, graph, other);
    bool same = graph->n_regional == other->n_regional;
    for (tl_set set = 0; set < TL_SETS; set++) {
        changes c = changes_of(ctx, match.in_base[set], tl_set_size(graph, set), tl_set_size(other, set));
        same &= c.added == 0 && c.dropped == 0;

        json_t *entry = json_object();
        set_count(entry, "kept", c.kept);
        set_count(entry, "new", c.added);
        set_count(entry, "dropped", c.dropped);
        json_object_set_new(result, tl_set_names[set], entry);
    }

    json_object_set_new(result, "same", json_boolean(same));
    tl_scope_close(ctx, scope);
    return result;
}
