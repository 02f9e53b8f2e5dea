#include "inspect/graph_report.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "graph/draw.h"
#include "graph/statistics.h"
#include "job/inherit.h"
#include "job/layout.h"
#include "job/locate.h"
#include "kernels/device.h"
#include "recipe/input_files.h"
#include "recipe/overrides.h"

typedef struct {
    const tl_graph *graphs;
    size_t count;
    const json_t *settings; /* that they were made with */
} graph_set;

/* NULL if the base's own graphs are meant. */
static tl_recipe *choose_recipe(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings)
{
    if (json_array_size(tl_overrides_stage_names(ctx, settings)) > 0)
        tl_fail_usage(ctx, "the recipe has stages, each with its own graph; give the settings of one");
    if (!tl_ok(ctx) || (base && json_object_size(settings) == 0))
        return NULL;
    return tl_recipe_new(ctx, tl_locate_without_lost_region(ctx, base, settings),
                         base ? tl_json_at(base->description, "recipe") : NULL, TL_OF_MODEL);
}

static graph_set build_graphs(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings,
                              tl_recipe *recipe)
{
    tl_device_place(ctx,
                    (tl_device_request){.device = "cpu", .precision = "fp32", .threads = recipe->threads});
    tl_inherit_datasets(ctx, recipe, base);
    const tl_layout *layouts = tl_layouts_new(ctx, recipe, settings, base, false, (tl_before_building){0});
    if (!layouts)
        return (graph_set){0};
    return (graph_set){layouts->graph, recipe->n_domains, tl_recipe_json(ctx, recipe, 0)};
}

/* What a saved graph says of itself: the settings of its data and its graphs. */
static json_t *description_of(tl_ctx *ctx, const tl_checkpoint *base, graph_set set)
{
    json_t *kept = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)set.settings, key, value) {
        bool is_of_data = tl_equal(key, "global") || tl_after(key, "domains.");
        if (is_of_data || (tl_after(key, "graph.") && !tl_equal(key, "graph.file")))
            json_object_set(kept, key, value);
    }
    json_t *limit = base ? tl_json_at(base->description, "cannot_rebuild") : NULL;
    return tl_json_own(ctx, json_pack("{so sO*}", "recipe", kept, "cannot_rebuild", limit));
}

static bool is_earlier_output(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    if (tl_draw_accepts_path(path))
        return tl_draw_is_own_picture(ctx, path);
    const tl_checkpoint *before = tl_checkpoint_open_with_graphs(ctx, path);
    return before && before->file && !before->config;
}

static void check_output(tl_ctx *ctx, tl_overwrite *overwrite, const char *path)
{
    if (path)
        tl_overwrite_check(
            ctx, overwrite, path,
            (tl_output_kind){tl_draw_accepts_path(path) ? "a picture" : "a graph", is_earlier_output, NULL});
}

static void write_file(tl_ctx *ctx, const char *path, const tl_checkpoint *base, graph_set set)
{
    if (!path || !tl_ok(ctx))
        return;
    tl_path_make_folder(ctx, tl_path_parent(ctx, path));
    if (tl_draw_accepts_path(path))
        tl_draw_graphs(ctx, path, set.graphs, set.count);
    else
        tl_checkpoint_save_graphs(ctx, path, description_of(ctx, base, set), set.graphs, set.count);
}

/* `other` has the graphs to compare with, and may be NULL. */
static json_t *describe_graphs(tl_ctx *ctx, graph_set set, const tl_checkpoint *other)
{
    json_t *list = tl_json_own(ctx, json_array());
    for (const tl_graph *graph = set.graphs; graph < set.graphs + set.count; graph++) {
        json_t *statistics = tl_graph_statistics(ctx, graph);
        if (other) {
            const tl_vec *middle = &graph->points.places[graph->n_regional / 2];
            const tl_graph *counterpart =
                &other->graphs[tl_layout_nearest_graph(other, graph->domain, middle)];
            json_object_set(statistics, "comparison", tl_graph_compare(ctx, graph, counterpart));
        }
        json_array_append(list, statistics);
    }
    return list;
}

json_t *tl_graph_report(tl_ctx *ctx, const tl_graph_report_request *request)
{
    const tl_checkpoint *base = request->base ? tl_checkpoint_open_with_graphs(ctx, request->base) : NULL;
    const tl_checkpoint *other = json_object_size(request->settings) > 0 ? base : NULL;
    if (request->compare)
        other = tl_checkpoint_open_with_graphs(ctx, request->compare);
    tl_recipe *recipe = choose_recipe(ctx, base, request->settings);

    tl_overwrite_add_input(ctx, request->overwrite, request->compare);
    if (recipe)
        tl_recipe_protect_inputs(ctx, request->overwrite, recipe);
    check_output(ctx, request->overwrite, request->output);
    check_output(ctx, request->overwrite, request->picture);

    graph_set set = {0};
    if (tl_ok(ctx) && recipe)
        set = build_graphs(ctx, base, request->settings, recipe);
    else if (tl_ok(ctx) && base)
        set = (graph_set){base->graphs, base->n_graphs, tl_json_at(base->description, "recipe")};

    json_t *report =
        tl_json_own(ctx, json_pack("{sO ss* ss* ss*}", "graphs", describe_graphs(ctx, set, other), "output",
                                   request->output, "picture", request->picture, "compared_with",
                                   other ? other->path : NULL));
    write_file(ctx, request->output, base, set);
    write_file(ctx, request->picture, base, set);
    json_object_set_new(report, "peak_bytes", json_integer(tl_peak_resident_bytes()));
    return report;
}

static int count_of(const json_t *json, const char *key)
{
    return tl_json_int(json, key, 0);
}

static void print_graph(FILE *out, const json_t *graph)
{
    int points = count_of(graph, "points"), unfed = count_of(graph, "unfed_points");
    if (tl_json_at(graph, "domain"))
        fprintf(out, "domain      %s\n", tl_json_string(graph, "domain", ""));
    fprintf(out, "points      %d, %d of them regional\n", points, count_of(graph, "regional_points"));
    fprintf(out, "mesh        %d nodes; %d, %d and %d edges\n", count_of(graph, "mesh_nodes"),
            count_of(graph, "encoder_edges"), count_of(graph, "processor_edges"),
            count_of(graph, "decoder_edges"));
    if (json_is_true(tl_json_at(graph, "keeps_edges")))
        fputs("edges       kept at a base's lengths; graph.transfer=plain gives those of Anemoi's builders\n",
              out);
    fprintf(out, "unfed       %d points feed no mesh node, %d of them regional%s\n", unfed,
            count_of(graph, "unfed_regional_points"),
            unfed > points / 4 ? "; raise a mesh level or graph.encoder_neighbours" : "");

    if (tl_json_at(graph, "forecast_points")) {
        fprintf(out, "limited     %d points are forecast, and the others are the boundary\n",
                count_of(graph, "forecast_points"));
        if (tl_json_at(graph, "regional_spacing_km"))
            fprintf(out, "levels      %d suits the region's %.3g km\n",
                    count_of(graph, "suggested_regional_level"),
                    tl_json_number(graph, "regional_spacing_km", 0));
        return;
    }
    fprintf(out, "levels      %d suits the globe", count_of(graph, "suggested_global_level"));
    if (tl_json_at(graph, "regional_spacing_km"))
        fprintf(out, ", and %d the region's %.3g km", count_of(graph, "suggested_regional_level"),
                tl_json_number(graph, "regional_spacing_km", 0));
    fputc('\n', out);
}

static void print_comparison(FILE *out, const json_t *comparison, const char *other)
{
    bool same = json_is_true(tl_json_at(comparison, "same"));
    fprintf(out, "compared    with %s: %s\n", other, same ? "the same nodes and edges" : "different");
    for (tl_set set = 0; set < TL_SETS; set++) {
        const json_t *counts = json_object_get(comparison, tl_set_names[set]);
        fprintf(out, "  %-9s %9d kept %9d new %9d dropped\n", tl_set_names[set], count_of(counts, "kept"),
                count_of(counts, "new"), count_of(counts, "dropped"));
    }
}

void tl_graph_report_print(FILE *out, const json_t *report)
{
    const char *other = tl_json_string(report, "compared_with", NULL);
    size_t index;
    json_t *graph;
    json_array_foreach (tl_json_at(report, "graphs"), index, graph) {
        print_graph(out, graph);
        if (other)
            print_comparison(out, tl_json_at(graph, "comparison"), other);
    }

    static const char *const files[] = {"output", "picture"};
    for (size_t i = 0; i < TL_COUNT(files); i++)
        if (tl_json_at(report, files[i]))
            fprintf(out, "wrote       %s\n", tl_json_string(report, files[i], ""));
}
