#include "plan/print.h"

#include "base/memory.h"
#include "plan/memory.h"

static tl_label size_at(const json_t *json, const char *path)
{
    return tl_bytes_label((int64_t)tl_json_number(json, path, 0));
}

static void print_sizes(FILE *out, const json_t *stage)
{
    fprintf(out, "model       %.0f parameters; %s on %s\n", tl_json_number(stage, "parameters", 0),
            tl_json_string(stage, "precision", ""), tl_json_string(stage, "device", ""));

    size_t index;
    json_t *graph;
    json_array_foreach (tl_json_at(stage, "graphs"), index, graph)
        fprintf(out, "graph       %s: %d points, %d mesh nodes; %d, %d and %d edges\n",
                tl_json_string(graph, "domain", "global"), tl_json_int(graph, "points", 0),
                tl_json_int(graph, "mesh_nodes", 0), tl_json_int(graph, "encoder_edges", 0),
                tl_json_int(graph, "processor_edges", 0), tl_json_int(graph, "decoder_edges", 0));

    int ranks = tl_json_int(stage, "ranks", 1);
    int ranks_of_a_sample = tl_json_int(stage, "shards", 1) * tl_json_int(stage, "member_groups", 1);
    if (ranks > 1)
        fprintf(out,
                "ranks       %d, with %d to a sample; in a step, each sends up to %s of halo rows and sums "
                "%s of gradients\n",
                ranks, ranks_of_a_sample, size_at(stage, "halo_bytes").text,
                size_at(stage, "gradient_bytes").text);
}

static bool fits_on_device(const json_t *stage)
{
    return tl_json_number(stage, "peak_bytes", 0) <= tl_json_number(stage, "limit_bytes", INFINITY);
}

static void print_memory(FILE *out, const json_t *stage)
{
    tl_label peak = size_at(stage, "peak_bytes"), limit = size_at(stage, "limit_bytes");
    if (!tl_json_at(stage, "limit_bytes"))
        fprintf(out, "memory      %s, with no limit; set train.memory_limit\n", peak.text);
    else if (fits_on_device(stage))
        fprintf(out, "memory      %s, which fits in %s\n", peak.text, limit.text);
    else
        fprintf(out, "memory      at least %s, which does NOT fit in %s\n", peak.text, limit.text);

    const char *name;
    json_t *bytes;
    json_object_foreach (tl_json_at(stage, "components"), name, bytes)
        fprintf(out, "  %-12s %10s\n", name, tl_bytes_label(json_integer_value(bytes)).text);
    tl_host_print(out, tl_json_at(stage, "host"));
}

static void print_plan(FILE *out, const char *name, const json_t *plan)
{
    fprintf(out, "  %-9s %10s  ", name, size_at(plan, "peak_bytes").text);
    if (tl_json_at(plan, "operations"))
        fprintf(out, "%-9.3g ", tl_json_number(plan, "operations", 0));
    fprintf(out, "%s\n", tl_json_string(plan, "plan", ""));
}

static void print_times(FILE *out, const json_t *gpus)
{
    if (gpus)
        fputs("time        without reading, validation and exchange between ranks\n", out);
    const char *name;
    json_t *gpu;
    json_object_foreach ((json_t *)gpus, name, gpu) {
        bool calibrated = json_is_true(tl_json_at(gpu, "calibrated"));
        fprintf(out, "  %-9s %.3g s a sample, %.3g s a step, %.4g hours for the run%s\n", name,
                tl_json_number(gpu, "sample_seconds", 0), tl_json_number(gpu, "step_seconds", 0),
                tl_json_number(gpu, "run_hours", 0),
                calibrated ? "" : " (an estimate that no GPU has calibrated)");
    }
}

static void print_remedy(FILE *out, const json_t *remedy)
{
    fprintf(out, "  %10s  saves %-10s %-12s", size_at(remedy, "leanest_bytes").text,
            size_at(remedy, "saving_bytes").text,
            json_is_true(tl_json_at(remedy, "fits")) ? "fits" : "does not fit");

    const char *key;
    json_t *value;
    json_object_foreach (tl_json_at(remedy, "settings"), key, value) {
        fprintf(out, " %s=", key);
        if (json_is_string(value))
            fputs(json_string_value(value), out);
        else
            json_dumpf(value, out, JSON_ENCODE_ANY);
    }

    int ranks = tl_json_int(remedy, "ranks", 1);
    if (ranks > 1)
        fprintf(out, " on %d ranks", ranks);
    fputc('\n', out);
}

/* Only those that save memory. */
static void print_remedies(FILE *out, const json_t *remedies)
{
    bool has_heading = false;
    size_t index;
    json_t *remedy;
    json_array_foreach (remedies, index, remedy) {
        if (tl_json_number(remedy, "saving_bytes", 0) <= 0)
            continue;
        if (!has_heading)
            fputs("the leanest plan with other settings\n", out);
        has_heading = true;
        print_remedy(out, remedy);
    }
}

static void print_stage(FILE *out, const json_t *stage)
{
    print_sizes(out, stage);
    print_memory(out, stage);

    fprintf(out, "plans           memory%s\n", tl_json_at(stage, "operations") ? "  operations a step" : "");
    if (fits_on_device(stage))
        print_plan(out, "chosen", stage);
    print_plan(out, "fastest", tl_json_at(stage, "fastest"));
    print_plan(out, "leanest", tl_json_at(stage, "leanest"));

    print_times(out, tl_json_at(stage, "estimate.gpus"));
    print_remedies(out, tl_json_at(stage, "remedies"));
}

void tl_plan_print(FILE *out, const json_t *report)
{
    json_t *stages = tl_json_at(report, "stages");
    if (!stages) {
        print_stage(out, report);
        return;
    }

    const char *name;
    json_t *stage, *gpu;
    json_object_foreach (stages, name, stage) {
        fprintf(out, "stage       %s\n", name);
        print_stage(out, stage);
    }
    json_object_foreach (tl_json_at(report, "estimate.gpus"), name, gpu)
        fprintf(out, "all stages  an estimated %.4g hours on the %s\n", tl_json_number(gpu, "run_hours", 0),
                name);
}
