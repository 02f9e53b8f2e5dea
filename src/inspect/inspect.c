#include "inspect/inspect.h"

#include "base/file.h"
#include "base/text.h"
#include "catalog/catalog.h"
#include "checkpoint/transfer_report.h"
#include "graph/features.h"
#include "inspect/data.h"
#include "nowcast/ancestry.h"
#include "runs/ancestry.h"
#include "runs/find.h"
#include "track/sync.h"

static json_t *describe_graph(const tl_graph *graph)
{
    json_t *json = json_pack("{sI sI sI}", "points", (json_int_t)graph->points.count, "regional_points",
                             (json_int_t)graph->n_regional, "mesh_nodes", (json_int_t)graph->mesh.count);
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        if (graph->edges[stage].count == 0)
            continue;
        tl_edge_style style;
        const char *directions = !tl_edge_style_fit(graph, stage, &style) ? "unknown"
                                 : style.quarter_turn                     ? "before anemoi-graphs 0.8"
                                                                          : "current";
        json_object_set_new(
            json, tl_set_names[stage],
            json_pack("{sI ss}", "edges", (json_int_t)graph->edges[stage].count, "directions", directions));
    }
    return json;
}

static json_t *describe_checkpoint(tl_ctx *ctx, const char *path)
{
    const tl_checkpoint *checkpoint = tl_checkpoint_read(ctx, path);
    if (!checkpoint)
        return NULL;
    json_t *report =
        tl_json_own(ctx, json_pack("{ss ss ss}", "kind", checkpoint->kind, "path", checkpoint->path, "sha256",
                                   tl_opened_sha256(ctx, checkpoint->opened)));
    if (checkpoint->n_entries > 0)
        json_object_set(report, "training_dates",
                        checkpoint->config ? tl_ancestry_dates(ctx, checkpoint)
                                           : tl_nowcast_training_dates(ctx, checkpoint));
    size_t values = 0;
    for (const tl_entry *entry = checkpoint->entries; entry < checkpoint->entries + checkpoint->n_entries;
         entry++) {
        /* Reading a tensor compares its checksum. */
        tl_scope scope = tl_scope_labelled(ctx, checkpoint->path);
        tl_stored_floats(ctx, entry->stored);
        values += entry->stored->count;
        tl_scope_close(ctx, scope);
    }
    if (checkpoint->config && tl_ok(ctx))
        json_object_set_new(report, "parameters",
                            json_integer((json_int_t)tl_network_size(tl_network_declare(
                                ctx, checkpoint->config, checkpoint->graphs, checkpoint->n_graphs))));
    if (checkpoint->n_graphs == 0) {
        json_object_set_new(report, "parameters", json_integer((json_int_t)values));
        json_object_update_missing(report, checkpoint->description);
        json_object_del(report, "graphs");
        return report;
    }
    json_t *graphs = json_object();
    for (const tl_graph *g = checkpoint->graphs; g < checkpoint->graphs + checkpoint->n_graphs; g++)
        json_object_set_new(g->domain ? graphs : report, g->domain ? g->domain : "graph", describe_graph(g));
    json_object_set_new(report, "graphs", graphs);
    json_object_update_missing(report, checkpoint->description);
    if (checkpoint->n_graphs == 1)
        json_object_del(report, "graphs");
    json_object_set(report, "variables", tl_json_at(report, "model.variables"));
    json_object_set_new(report, "model", json_copy(tl_json_at(report, "model")));
    json_object_del(tl_json_at(report, "model"), "variables");
    return report;
}

static json_t *describe_run(tl_ctx *ctx, const char *folder)
{
    json_t *record = tl_run_record(ctx, folder),
           *report = describe_checkpoint(ctx, tl_format(ctx, "%s/last.safetensors", folder)), *state;
    const char *path = tl_format(ctx, "%s/mlflow.json", folder), *address;
    json_t *states = tl_path_exists(path) ? tl_json_read(ctx, path) : NULL, *servers = json_object();
    json_object_foreach (states, address, state)
        json_object_set(servers, address, tl_json_at(state, "run_id"));
    json_object_update_new(report,
                           json_pack("{ss sO* ss ss so}", "kind", "run", "status",
                                     tl_json_at(record, "status"), "kept_steps", tl_kept_steps(ctx, folder),
                                     "weights", tl_checkpoint_file(ctx, folder), "mlflow", servers));
    json_object_set(report, "best", tl_json_at(record, "abandoned_best"));
    return report;
}

json_t *tl_inspect(tl_ctx *ctx, const char *path)
{
    json_t *report = tl_path_exists(tl_format(ctx, "%s/run.json", path)) ? describe_run(ctx, path)
                     : tl_is_archive(ctx, path)                          ? tl_inspect_data(ctx, path)
                                                                         : describe_checkpoint(ctx, path);
    /* Long lists that only a resumed run reads. */
    json_object_del(report, "gradient_norms");
    json_object_del(report, "dates_read");
    json_object_del(report, "frames_read");
    tl_check(ctx, report, "the path %s is not valid UTF-8; rename it", path);
    return report;
}

/* Without control characters, which a file could use to drive the terminal. */
static const char *cell(tl_ctx *ctx, const json_t *value)
{
    if (!value || json_is_null(value))
        return "-";
    char *text = json_is_string(value) ? tl_format(ctx, "%s", json_string_value(value))
                                       : tl_json_text(ctx, value, JSON_REAL_PRECISION(6));
    for (char *c = text; *c; c++)
        *c = (unsigned char)*c < ' ' ? (char)' ' : *c;
    return text;
}

static void print_table(tl_ctx *ctx, FILE *out, const json_t *rows, int indent)
{
    json_t *widths = tl_json_own(ctx, json_object()), *value;
    const char *key;
    for (size_t r = 0; r < json_array_size(rows); r++) {
        json_object_foreach (json_array_get(rows, r), key, value) {
            size_t width = TL_MAX(strlen(key), strlen(cell(ctx, value)));
            if ((json_int_t)width > json_integer_value(json_object_get(widths, key)))
                json_object_set_new(widths, key, json_integer((json_int_t)width));
        }
    }
    for (size_t r = 0; r <= json_array_size(rows); r++) {
        int padding = indent;
        json_object_foreach (widths, key, value) {
            const char *text = cell(ctx, r == 0 ? tl_json_own(ctx, json_string(key))
                                                : json_object_get(json_array_get(rows, r - 1), key));
            fprintf(out, "%*s%s", padding, "", text);
            padding = (int)json_integer_value(value) - (int)strlen(text) + 2;
        }
        fputc('\n', out);
    }
}

static void print_object(tl_ctx *ctx, FILE *out, const json_t *object, int indent)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        bool table = json_is_object(json_array_get(value, 0));
        fprintf(out, "%*s%s:", indent, "", cell(ctx, tl_json_own(ctx, json_string(key))));
        if (!table && json_object_size(value) == 0)
            fprintf(out, " %s", cell(ctx, value));
        fputc('\n', out);
        if (table)
            print_table(ctx, out, value, indent + 2);
        else
            print_object(ctx, out, value, indent + 2);
    }
}

void tl_inspect_print(FILE *out, const json_t *report, bool tensors)
{
    tl_ctx ctx = {.log = out};
    json_t *shown = tl_json_own(&ctx, json_copy((json_t *)report));
    if (!tensors)
        json_object_del(shown, "tensors");
    json_object_del(shown, "samples");
    json_object_del(shown, "probed_samples");
    json_object_del(shown, TL_BASE_DATES);
    json_object_del(shown, TL_RUN_DATES);
    print_object(&ctx, out, shown, 0);
    if (!tensors && tl_json_at(report, "tensors"))
        tl_transfer_report_note(&ctx, tl_json_at(report, "tensors"));
    tl_ctx_close(&ctx);
}
