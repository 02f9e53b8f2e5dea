#include "train/summary.h"

#include "base/text.h"
#include "checkpoint/folder.h"
#include "checkpoint/transfer_report.h"
#include "train/validation/comparison.h"

#include <math.h>

void tl_summary_clear(tl_summary *summary)
{
    tl_ctx_close(&summary->memory);
    *summary = (tl_summary){0};
}

static void release(void *summary)
{
    tl_summary_clear(summary);
}

tl_summary *tl_summary_new(tl_ctx *ctx)
{
    tl_summary *summary = TL_NEW(ctx, tl_summary, 1);
    tl_own(ctx, summary, release);
    return summary;
}

/* Both take NULL too. */
static const char *keep_text(tl_summary *summary, const char *text)
{
    return text ? tl_format(&summary->memory, "%s", text) : NULL;
}

static json_t *keep_json(tl_summary *summary, json_t *value)
{
    return tl_json_own(&summary->memory, json_incref(value));
}

static void name_run(tl_summary *summary, const tl_run *run)
{
    tl_summary_clear(summary);
    summary->run_id = keep_text(summary, run->id);
    summary->folder = keep_text(summary, run->folder);
    summary->checkpoint = tl_run_checkpoint(&summary->memory, run);
}

void tl_summary_of_failure(tl_summary *summary, const tl_run *run, bool diverged)
{
    name_run(summary, run);
    summary->step = run->saved_step;
    summary->failed = true;
    summary->diverged = diverged;
}

void tl_summary_of_run(tl_summary *summary, const tl_run *run, const tl_run_state *state, const json_t *sent)
{
    name_run(summary, run);
    tl_ctx *memory = &summary->memory;
    summary->step = state->step;
    summary->finished = state->finished;
    summary->loss = state->loss;
    summary->validation = tl_validation_copy(memory, &state->validation);
    summary->comparison = keep_json(summary, state->finished ? state->comparison : NULL);
    summary->gradient_spikes = state->spikes.count;

    const json_t *last = tl_run_state_json(memory, state);
    summary->weights = tl_run_path(memory, run, tl_folder_weights_file(memory, last));
    summary->stopped_early = tl_folder_stopped_early(last);
    summary->best = tl_run_best(run, state);
    summary->best_checkpoint = tl_run_path(memory, run, TL_BEST_FILE);

    summary->tensors.copied = tl_transfer_report_count(state->tensors, "copied");
    summary->tensors.remapped = tl_transfer_report_count(state->tensors, "remapped");
    summary->tensors.fresh = tl_transfer_report_count(state->tensors, "new");
    summary->tensors.dropped = tl_transfer_report_count(state->tensors, "dropped");

    summary->leakage = state->dates.leakage;
    summary->validation_overlaps = keep_json(summary, state->dates.overlaps);
    summary->damaged_dates = keep_json(summary, state->damaged_dates);
    summary->parent = keep_json(summary, state->parent);
    summary->mlflow_run_id = keep_text(summary, tl_json_string(sent, "mlflow_run_id", NULL));
    summary->mlflow_url = keep_text(summary, tl_json_string(sent, "url", NULL));
}

/* jansson sets no key whose value is NULL. */
static void add_results(const tl_summary *summary, json_t *json)
{
    json_object_set_new(json, "weights", json_string(summary->weights));
    if (!isnan(summary->loss))
        json_object_set_new(json, "loss", json_real(summary->loss));
    json_object_set_new(json, "validation", tl_validation_json(&summary->validation));
    json_object_set(json, "comparison", summary->comparison);
    if (summary->best.step >= 0) {
        json_object_set_new(json, "best", tl_best_json(summary->best));
        json_object_set_new(json, "best_checkpoint", json_string(summary->best_checkpoint));
    }
    json_object_set_new(json, "stopped_early", json_boolean(summary->stopped_early));
    json_object_set_new(json, "gradient_spikes", json_integer(summary->gradient_spikes));

    json_object_set_new(json, "tensors",
                        json_pack("{sI sI sI sI}", "copied", (json_int_t)summary->tensors.copied, "remapped",
                                  (json_int_t)summary->tensors.remapped, "new",
                                  (json_int_t)summary->tensors.fresh, "dropped",
                                  (json_int_t)summary->tensors.dropped));
    json_object_set(json, "parent", summary->parent);
    json_object_set(json, "damaged_dates", summary->damaged_dates);
    if (summary->validation_overlaps) {
        json_object_set_new(json, "trained_on_validation_dates", tl_leakage_json(summary->leakage));
        json_object_set(json, "validation_overlaps", summary->validation_overlaps);
    }
    json_object_set_new(json, "mlflow_run_id", json_string(summary->mlflow_run_id));
    json_object_set_new(json, "mlflow_url", json_string(summary->mlflow_url));
}

static void add_resources(const tl_summary *summary, json_t *json)
{
    json_object_set_new(json, "peak_bytes", json_integer(summary->used.peak_bytes));
    json_object_set_new(json, "planned_bytes", json_integer(summary->used.planned_bytes));
    json_object_set_new(json, "ranks", json_integer(summary->used.ranks));
    json_object_set_new(json, "shards", json_integer(summary->used.shards));
    json_object_set_new(json, "member_groups", json_integer(summary->used.member_groups));
    json_object_set_new(json, "halo_bytes", json_integer(summary->used.halo_bytes));
    json_object_set_new(json, "gradient_bytes", json_integer(summary->used.gradient_bytes));
}

json_t *tl_summary_json(tl_ctx *ctx, const tl_summary *summary)
{
    if (!summary->run_id)
        return NULL;
    json_t *json = tl_json_own(ctx, json_pack("{ss ss ss sI sb}", "run_id", summary->run_id, "folder",
                                              summary->folder, "checkpoint", summary->checkpoint, "step",
                                              (json_int_t)summary->step, "finished", summary->finished));
    if (summary->failed) {
        json_object_set_new(json, "diverged", json_boolean(summary->diverged));
        return json;
    }

    add_results(summary, json);
    if (summary->used.ranks > 0)
        add_resources(summary, json);
    return json;
}

void tl_summary_print(FILE *out, const json_t *summary)
{
    tl_ctx ctx = {0};
    tl_validation validation = tl_validation_load(&ctx, tl_json_at(summary, "validation"));
    /* A comparison has the same table and more, but for the spread of an ensemble. */
    const json_t *comparison = tl_json_at(summary, "comparison");
    if (json_array_size(tl_json_at(comparison, "scores")) == 0 ||
        (validation.n_scores > 0 && validation.scores->of_ensemble))
        tl_validation_print(out, &validation);
    tl_comparison_print(out, comparison);

    const char *checkpoint = tl_json_string(summary, "checkpoint", "");
    const char *weights = tl_json_string(summary, "weights", "");
    int spikes = tl_json_int(summary, "gradient_spikes", 0);
    fprintf(out, "run %s at step %d\ncheckpoint %s\n", tl_json_string(summary, "run_id", ""),
            tl_json_int(summary, "step", 0), checkpoint);
    if (!tl_equal(weights, checkpoint))
        fprintf(out, "the folder stands for %s\n", weights);
    if (spikes > 0)
        fprintf(out, "gradient spikes scaled down: %d\n", spikes);
    if (tl_json_at(summary, "mlflow_url"))
        fprintf(out, "mlflow %s\n", tl_json_string(summary, "mlflow_url", ""));
    if (!json_is_true(tl_json_at(summary, "finished")))
        fprintf(out, "not finished; continue with: tl-train --resume %s\n",
                tl_shell_word(&ctx, tl_json_string(summary, "folder", "")));
    tl_ctx_close(&ctx);
}
