#include "inspect/inspect.h"

#include "base/file.h"
#include "base/yaml.h"

#include "catalog/catalog.h"
#include "checkpoint/obstacles.h"

#include "dataset/open.h"
#include "graph/features.h"
#include "graph/limited.h"
#include "inspect/data.h"
#include "nowcast/ancestry.h"

#include "inspect/prediff.h"
#include "runs/ancestry.h"
#include "runs/find.h"
#include "track/sync.h"

/* The convention that the directions of a stage's edges follow. */
static const char *directions_of(const tl_graph *graph, tl_set stage)
{
    tl_edge_style style;
    if (!tl_edge_style_recognise(graph, stage, &style))
        return "unknown";
    if (style.at_source)
        return "anemoi-graphs 0.5 to 0.7";
    return style.quarter_turn ? "before anemoi-graphs 0.8" : "current";
}

static json_t *describe_graph(const tl_graph *graph)
{
    json_t *json = json_pack("{sI sI sI}", "points", (json_int_t)graph->points.count, "regional_points",
                             (json_int_t)graph->n_regional, "mesh_nodes", (json_int_t)graph->mesh.count);
    if (graph->output_mask)
        json_object_set_new(json, "forecast_points", json_integer((json_int_t)tl_limited_count(graph)));
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        json_int_t n_edges = (json_int_t)graph->edges[stage].count;
        if (n_edges > 0)
            json_object_set_new(
                json, tl_set_names[stage],
                json_pack("{sI ss}", "edges", n_edges, "directions", directions_of(graph, stage)));
    }
    return json;
}

/* A checkpoint's only graph goes under "graph", and those of several domains under "graphs". */
static void describe_graphs(const tl_checkpoint *checkpoint, json_t *report)
{
    json_t *by_domain = json_object();
    for (const tl_graph *g = checkpoint->graphs; g < checkpoint->graphs + checkpoint->n_graphs; g++) {
        if (g->domain)
            json_object_set_new(by_domain, g->domain, describe_graph(g));
        else
            json_object_set_new(report, "graph", describe_graph(g));
    }
    json_object_set_new(report, "graphs", by_domain);
}

/* Reads every tensor, which compares its checksum. Returns the number of their values. */
static size_t read_all_tensors(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    size_t n_values = 0;
    for (size_t i = 0; i < checkpoint->n_entries; i++) {
        tl_scope scope = tl_scope_labelled(ctx, checkpoint->path);
        tl_stored_floats(ctx, checkpoint->entries[i].stored);
        n_values += checkpoint->entries[i].stored->count;
        tl_scope_close(ctx, scope);
    }
    return n_values;
}

/* The variables are a long table, so they get a key of their own. The description itself stays as it is. */
static void move_variables_out_of_model(json_t *report)
{
    json_object_set(report, "variables", tl_json_at(report, "model.variables"));
    json_object_set_new(report, "model", json_copy(tl_json_at(report, "model")));
    json_object_del(tl_json_at(report, "model"), "variables");
}

static json_t *describe_checkpoint(tl_ctx *ctx, const char *path)
{
    const tl_checkpoint *checkpoint = tl_checkpoint_examine(ctx, path);
    if (!checkpoint)
        return NULL;
    json_t *report =
        tl_json_own(ctx, json_pack("{ss ss ss}", "kind", checkpoint->kind, "path", checkpoint->path, "sha256",
                                   tl_opened_sha256(ctx, checkpoint->opened)));
    if (tl_obstacles_count(checkpoint->description, TL_STOPS_FORECASTS) > 0) {
        json_object_update_missing(report, checkpoint->description);
        json_object_del(report, "recipe"); /* It is incomplete. */
        tl_obstacles_refuse(ctx, checkpoint);
        return report;
    }

    if (checkpoint->n_entries > 0)
        json_object_set(report, "training_dates",
                        checkpoint->config ? tl_ancestry_dates(ctx, checkpoint)
                                           : tl_nowcast_training_dates(ctx, checkpoint));

    /* A nowcaster has no graph, and all its values are parameters. A saved graph has no model. */
    size_t n_values = read_all_tensors(ctx, checkpoint);
    if (checkpoint->n_graphs == 0) {
        json_object_set_new(report, "parameters", json_integer((json_int_t)n_values));
    } else {
        if (checkpoint->config && tl_ok(ctx)) {
            const tl_network *network =
                tl_network_declare(ctx, checkpoint->config, checkpoint->graphs, checkpoint->n_graphs);
            json_object_set_new(report, "parameters", json_integer((json_int_t)tl_network_size(network)));
        }
        describe_graphs(checkpoint, report);
    }

    json_object_update_missing(report, checkpoint->description);
    json_object_del(report,
                    "datasets"); /* This record is for exports, and as long as the datasets' metadata. */
    if (checkpoint->n_graphs <= 1)
        json_object_del(report, "graphs");
    if (checkpoint->n_graphs > 0)
        move_variables_out_of_model(report);
    if (tl_json_at(report, "anemoi") && !tl_json_at(report, "obstacles"))
        json_object_set_new(report, "obstacles", json_array());
    return report;
}

/* A new object from the address of each MLflow server to the run's id there. */
static json_t *mlflow_runs(tl_ctx *ctx, const char *folder)
{
    const char *path = tl_format(ctx, "%s/mlflow.json", folder);
    json_t *states = tl_path_exists(path) ? tl_json_read(ctx, path) : NULL;

    json_t *runs = json_object(), *state;
    const char *address;
    json_object_foreach (states, address, state)
        json_object_set(runs, address, tl_json_at(state, "run_id"));
    return runs;
}

static json_t *describe_run(tl_ctx *ctx, const char *folder)
{
    json_t *record = tl_run_record(ctx, folder);
    json_t *report = describe_checkpoint(ctx, tl_format(ctx, "%s/last.safetensors", folder));
    json_t *mlflow = mlflow_runs(ctx, folder);

    json_object_set_new(report, "kind", json_string("run"));
    json_object_set(report, "status", tl_json_at(record, "status"));
    json_object_set_new(report, "kept_steps", json_string(tl_find_kept_steps(ctx, folder)));
    json_object_set_new(report, "weights", json_string(tl_checkpoint_file(ctx, folder)));
    json_object_set_new(report, "mlflow", mlflow);
    json_object_set(report, "best", tl_json_at(record, "abandoned_best"));
    return report;
}

static json_t *describe(tl_ctx *ctx, const char *path)
{
    if (tl_path_exists(tl_format(ctx, "%s/run.json", path)))
        return describe_run(ctx, path);

    const char *data = tl_dataset_find(ctx, path);
    if (tl_dataset_is_defined(ctx, data) || tl_files_hold_data(ctx, data))
        return tl_inspect_data(ctx, data);

    /* A definition with a fault in its syntax is not recognised above. */
    if (tl_yaml_has_suffix(path))
        tl_yaml_read_tree(ctx, path);
    tl_check(ctx, tl_checkpoint_is_meant(ctx, path),
             "%s is in none of the formats that tlkit reads: " TL_DATA_FORMATS
             "; and models in .ckpt and .safetensors files",
             path);
    return describe_checkpoint(ctx, path);
}

json_t *tl_inspect(tl_ctx *ctx, const char *path)
{
    json_t *report = describe(ctx, path);
    if (!tl_ok(ctx) && !report)
        report = tl_inspect_prediff_instead(ctx, path);
    tl_check(ctx, report, "the path %s is not valid UTF-8; rename it", path);

    /* These are long lists that only a resumed run reads. */
    json_object_del(report, "gradient_norms");
    json_object_del(report, "dates_read");
    json_object_del(report, "frames_read");
    return report;
}
