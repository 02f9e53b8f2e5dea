#include "cli.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/yaml.h"
#include "plan/memory.h"
#include "plan/report.h"
#include "recipe/command_line.h"

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    int ranks =
        arguments->options[0] ? tl_whole_option(ctx, "ranks", arguments->options[0], 1, 1 << 16, 1) : 0;
    const char *first = arguments->n_words > 0 ? arguments->words[0] : "=";
    const json_t *described = tl_is_yaml(first) && !strchr(first, '=') ? tl_described_base(ctx, first) : NULL;
    size_t has_base = described || tl_names_a_base(first);
    const json_t *settings =
        tl_command_line_settings(ctx, arguments->words + has_base, arguments->n_words - has_base);
    return tl_plan_report(ctx, has_base && !described ? tl_checkpoint_open(ctx, first) : NULL, described,
                          settings, ranks);
}

static tl_label size_at(const json_t *json, const char *path)
{
    return tl_bytes_label((int64_t)tl_json_number(json, path, 0));
}

static void print_remedy(FILE *out, const json_t *remedy)
{
    fprintf(out, "  %10s  saves %-10s %-12s", size_at(remedy, "leanest_bytes").text,
            size_at(remedy, "saving_bytes").text,
            json_is_true(tl_json_at(remedy, "fits")) ? "fits" : "does not fit");
    const char *key;
    json_t *value;
    json_object_foreach (tl_json_at(remedy, "settings"), key, value) {
        fprintf(out, " %s=%s", key, json_is_string(value) ? json_string_value(value) : "");
        if (!json_is_string(value))
            json_dumpf(value, out, JSON_ENCODE_ANY);
    }
    fprintf(out, tl_json_int(remedy, "ranks", 1) > 1 ? " on %d ranks\n" : "\n",
            tl_json_int(remedy, "ranks", 1));
}

static void print_estimate(FILE *out, const json_t *gpus)
{
    const char *name;
    json_t *gpu;
    if (gpus)
        fputs("time        without reading, validation and exchange between ranks\n", out);
    json_object_foreach ((json_t *)gpus, name, gpu)
        fprintf(out, "  %-9s %.3g s a sample, %.3g s a step, %.4g hours for the run%s\n", name,
                tl_json_number(gpu, "sample_seconds", 0), tl_json_number(gpu, "step_seconds", 0),
                tl_json_number(gpu, "run_hours", 0),
                json_is_true(tl_json_at(gpu, "calibrated")) ? ""
                                                            : " (an estimate that no GPU has calibrated)");
}

static void print_stage(FILE *out, const json_t *result)
{
    fprintf(out, "model       %.0f parameters; %s on %s\n", tl_json_number(result, "parameters", 0),
            tl_json_string(result, "precision", ""), tl_json_string(result, "device", ""));
    size_t i;
    json_t *item;
    json_array_foreach (tl_json_at(result, "graphs"), i, item)
        fprintf(out, "graph       %s: %d points, %d mesh nodes; %d, %d and %d edges\n",
                tl_json_string(item, "domain", "global"), tl_json_int(item, "points", 0),
                tl_json_int(item, "mesh_nodes", 0), tl_json_int(item, "encoder_edges", 0),
                tl_json_int(item, "processor_edges", 0), tl_json_int(item, "decoder_edges", 0));
    if (tl_json_int(result, "ranks", 1) > 1)
        fprintf(out,
                "ranks       %d, with %d to a sample; in a step, each sends up to %s of halo rows and sums "
                "%s of gradients\n",
                tl_json_int(result, "ranks", 1),
                tl_json_int(result, "shards", 1) * tl_json_int(result, "member_groups", 1),
                size_at(result, "halo_bytes").text, size_at(result, "gradient_bytes").text);
    bool fits = tl_json_number(result, "peak_bytes", 0) <= tl_json_number(result, "limit_bytes", INFINITY);
    fprintf(out, "memory      %s%s, %s%s\n", fits ? "" : "at least ", size_at(result, "peak_bytes").text,
            !tl_json_at(result, "limit_bytes") ? "with no limit; set train.memory_limit"
            : fits                             ? "which fits in "
                                               : "which does NOT fit in ",
            tl_json_at(result, "limit_bytes") ? size_at(result, "limit_bytes").text : "");
    for (tl_component c = 0; c < TL_COMPONENTS; c++)
        fprintf(out, "  %-12s %10s\n", tl_component_names[c],
                size_at(tl_json_at(result, "components"), tl_component_names[c]).text);
    tl_host_print(out, tl_json_at(result, "host"));
    const char *names[] = {"chosen", "fastest", "leanest"};
    fprintf(out, "plans           memory  operations a step\n");
    for (i = !fits; i < TL_COUNT(names); i++) {
        const json_t *plan = i == 0 ? result : tl_json_at(result, names[i]);
        fprintf(out, "  %-9s %10s  %-9.3g %s\n", names[i], size_at(plan, "peak_bytes").text,
                tl_json_number(plan, "operations", 0), tl_json_string(plan, "plan", ""));
    }
    print_estimate(out, tl_json_at(result, "estimate.gpus"));
    const char *heading = "the leanest plan with other settings\n";
    json_array_foreach (tl_json_at(result, "remedies"), i, item) {
        if (tl_json_number(item, "saving_bytes", 0) <= 0)
            continue;
        fputs(heading, out);
        heading = "";
        print_remedy(out, item);
    }
}

static void print(FILE *out, const json_t *result)
{
    const char *name;
    json_t *stage;
    if (!tl_json_at(result, "stages"))
        print_stage(out, result);
    json_object_foreach (tl_json_at(result, "stages"), name, stage) {
        fprintf(out, "stage       %s\n", name);
        print_stage(out, stage);
    }
    if (!tl_json_at(result, "stages"))
        return;
    json_t *gpu;
    json_object_foreach (tl_json_at(result, "estimate.gpus"), name, gpu)
        fprintf(out, "all stages  an estimated %.4g hours on the %s\n", tl_json_number(gpu, "run_hours", 0),
                name);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-plan",
        .usage = "[CKPT] SETTINGS",
        .summary =
            "Predicts the sizes, memory, work and GPU time of a training job, and what would make it fit.\n"
            "CKPT and the datasets may be descriptions, like those in checkpoints/ and datasets/. "
            "device=cuda needs no GPU.",
        .options = {{"ranks", "N", "plan for so many processes (as many as parallel.shards, or 1)"}},
        .has_settings = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
