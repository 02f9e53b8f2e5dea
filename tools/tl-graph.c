#include "cli.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "graph/draw.h"
#include "graph/statistics.h"
#include "job/domain.h"
#include "kernels/device.h"
#include "recipe/command_line.h"
#include "recipe/input_files.h"
#include "recipe/overrides.h"

enum { OUTPUT, DRAW, COMPARE };

typedef struct {
    const tl_graph *graphs;
    size_t count;
    json_t *description;
} graph_set;

/* NULL if the file's own graphs are meant, as they are without settings. */
static tl_recipe *choose_recipe(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings)
{
    if (json_array_size(tl_stage_names(ctx, settings)) > 0)
        tl_fail_usage(ctx, "the recipe has stages, each with its own graph; give the settings of one");
    if (!tl_ok(ctx) || (base && json_object_size(settings) == 0))
        return NULL;
    return tl_recipe_new(ctx, settings, base ? tl_json_at(base->description, "recipe") : NULL, TL_OF_MODEL);
}

static graph_set choose_graphs(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings,
                               tl_recipe *recipe)
{
    const json_t *stored = base ? tl_json_at(base->description, "recipe") : NULL;
    graph_set set = {base ? base->graphs : NULL, base ? base->n_graphs : 0,
                     tl_json_own(ctx, json_pack("{s{}}", "recipe"))};
    json_object_set(set.description, "cannot_rebuild",
                    base ? tl_json_at(base->description, "cannot_rebuild") : NULL);
    if (recipe) {
        tl_device_place(ctx, (tl_device_request){"cpu", "fp32", .threads = recipe->threads});
        const tl_layout *layouts = tl_layouts_new(ctx, recipe, settings, base, false);
        if (!layouts)
            return (graph_set){0};
        set.graphs = layouts->graph;
        set.count = recipe->n_domains;
        stored = tl_recipe_json(ctx, recipe, 0);
    }
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)stored, key, value)
        if (tl_equal(key, "global") || tl_after(key, "domains.") ||
            (tl_after(key, "graph.") && !tl_equal(key, "graph.file")))
            json_object_set(tl_json_at(set.description, "recipe"), key, value);
    return set;
}

static bool is_earlier(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    if (tl_is_picture(path))
        return tl_is_graph_picture(ctx, path);
    const tl_checkpoint *before = tl_checkpoint_open_any(ctx, path);
    return before && before->file && !before->config;
}

static void check_outputs(tl_ctx *ctx, const tl_arguments *arguments, const tl_recipe *recipe)
{
    tl_overwrite_spare(ctx, arguments->overwrite, arguments->options[COMPARE]);
    if (recipe)
        tl_recipe_protect_inputs(ctx, arguments->overwrite, recipe);

    for (int option = OUTPUT; option <= DRAW; option++) {
        const char *path = arguments->options[option];
        if (path)
            tl_overwrite_check(
                ctx, arguments->overwrite, path,
                (tl_output_kind){tl_is_picture(path) ? "a picture" : "a graph", is_earlier, NULL});
    }
}

static void write_file(tl_ctx *ctx, const char *path, graph_set set)
{
    if (!path || !tl_ok(ctx))
        return;
    tl_make_folder(ctx, tl_path_parent(ctx, path));
    if (tl_is_picture(path))
        tl_graphs_draw(ctx, path, set.graphs, set.count);
    else
        tl_graphs_save(ctx, path, set.description, set.graphs, set.count);
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    size_t has_base = arguments->n_words > 0 && tl_names_a_base(arguments->words[0]);
    if (options[DRAW] && !tl_is_picture(options[DRAW]))
        tl_fail_usage(ctx, "--draw is '%s'; give a name that ends in .png or .svg", options[DRAW]);
    const json_t *settings =
        tl_command_line_settings(ctx, arguments->words + has_base, arguments->n_words - has_base);
    const tl_checkpoint *base = has_base ? tl_checkpoint_open_any(ctx, arguments->words[0]) : NULL;
    const tl_checkpoint *other = options[COMPARE] ? tl_checkpoint_open_any(ctx, options[COMPARE])
                                 : json_object_size(settings) > 0 ? base
                                                                  : NULL;
    tl_recipe *recipe = choose_recipe(ctx, base, settings);
    check_outputs(ctx, arguments, recipe);

    graph_set set = tl_ok(ctx) ? choose_graphs(ctx, base, settings, recipe) : (graph_set){0};
    json_t *list = json_array(),
           *result = tl_json_own(ctx, json_pack("{so ss* ss* ss*}", "graphs", list, "output", options[OUTPUT],
                                                "picture", options[DRAW], "compared_with",
                                                other ? other->path : NULL));
    for (size_t g = 0; g < set.count; g++) {
        const tl_graph *graph = &set.graphs[g];
        json_t *survey = tl_graph_statistics(ctx, graph);
        if (other)
            json_object_set(
                survey, "comparison",
                tl_compare_graphs(ctx, graph,
                                  &other->graphs[tl_nearest_graph(
                                      other, graph->domain, &graph->points.places[graph->n_regional / 2])]));
        json_array_append(list, survey);
    }
    write_file(ctx, options[OUTPUT], set);
    write_file(ctx, options[DRAW], set);
    json_object_set_new(result, "peak_bytes", json_integer(tl_peak_resident_bytes()));
    return result;
}

static void print_graph(FILE *out, const json_t *graph, const char *other)
{
#define N(key) tl_json_int(graph, key, 0)
    if (tl_json_at(graph, "domain"))
        fprintf(out, "domain      %s\n", tl_json_string(graph, "domain", ""));
    fprintf(out, "points      %d, %d of them regional\n", N("points"), N("regional_points"));
    fprintf(out, "mesh        %d nodes; %d, %d and %d edges\n", N("mesh_nodes"), N("encoder_edges"),
            N("processor_edges"), N("decoder_edges"));
    fprintf(out, "unfed       %d points feed no mesh node, %d of them regional%s\n", N("unfed_points"),
            N("unfed_regional_points"),
            N("unfed_points") > N("points") / 4 ? "; raise a mesh level or graph.encoder_neighbours" : "");
    fprintf(out, "levels      %d suits the globe", N("suggested_global_level"));
    if (tl_json_at(graph, "regional_spacing_km"))
        fprintf(out, ", and %d the region's %.3g km", N("suggested_regional_level"),
                tl_json_number(graph, "regional_spacing_km", 0));
    fputc('\n', out);
#undef N
    if (other)
        fprintf(out, "compared    with %s: %s\n", other,
                json_is_true(tl_json_at(graph, "comparison.same")) ? "the same nodes and edges"
                                                                   : "different");
    for (tl_set set = 0; other && set < TL_SETS; set++) {
        const json_t *counts = json_object_get(tl_json_at(graph, "comparison"), tl_set_names[set]);
        fprintf(out, "  %-9s %9d kept %9d new %9d dropped\n", tl_set_names[set],
                tl_json_int(counts, "kept", 0), tl_json_int(counts, "new", 0),
                tl_json_int(counts, "dropped", 0));
    }
}

static void print(FILE *out, const json_t *result)
{
    for (size_t g = 0; g < json_array_size(tl_json_at(result, "graphs")); g++)
        print_graph(out, json_array_get(tl_json_at(result, "graphs"), g),
                    tl_json_string(result, "compared_with", NULL));
    static const char *const files[] = {"output", "picture"};
    for (size_t i = 0; i < TL_COUNT(files); i++)
        if (tl_json_at(result, files[i]))
            fprintf(out, "wrote       %s\n", tl_json_string(result, files[i], ""));
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-graph",
        .usage = "[CKPT] SETTINGS --output FILE",
        .summary = "Builds the graph that training would use, and compares it with the checkpoint's.\n"
                   "Without settings, it takes the graph of the checkpoint, which may be a saved graph.",
        .options = {[OUTPUT] = {"output", "FILE",
                                "save it for graph.file, or draw it if the name ends in .png or .svg"},
                    [DRAW] = {"draw", "FILE", "draw it too"},
                    [COMPARE] = {"compare", "FILE", "compare it with this checkpoint or graph"}},
        .has_settings = true,
        .has_outputs = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
