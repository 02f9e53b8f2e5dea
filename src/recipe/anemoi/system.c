/* The machine, the output folder, a saved graph and MLflow. Declared in parts.h. */
#include "base/path.h"
#include "recipe/anemoi/parts.h"

#include <stdlib.h>

static void set_precision(const tl_translation *t)
{
    const json_t *stated = tl_json_at(t->import.config, "training.precision");
    const char *precision = stated ? tl_rule_spelling(t->ctx, stated) : "32";
    if (tl_among(precision, "32 32-true")) {
        tl_translation_set(t, "precision", json_string("fp32"));
    } else if (tl_among(precision, "bf16 bf16-mixed")) {
        tl_translation_set(t, "precision", json_string("bf16"));
    } else if (tl_among(precision, "16 16-mixed")) {
        tl_translation_set(t, "precision", json_string("auto"));
        if (!tl_translation_is_given(t, "precision"))
            tl_translation_note(
                t, "training.precision is 16-mixed, and tlkit has no fp16; it takes bf16 on a GPU, "
                   "and fp32 on a CPU");
    } else {
        const char *cause =
            tl_format(t->ctx, "its training.precision is %.40s, and tlkit has fp32 and bf16", precision);
        tl_translation_refuse(t, (tl_config_obstacle){TL_ALL_TRAINING, cause, "precision"});
    }
}

/* Where Anemoi does not shard, tlkit still may, if a sample does not fit otherwise. */
static void set_layout(const tl_translation *t)
{
    tl_import_layout layout = tl_import_layout_of(&t->import);
    if (layout.shards > 1)
        tl_translation_set_number(t, "parallel.shards", layout.shards);
    if (layout.member_groups > 1)
        tl_translation_set_number(t, "parallel.member_groups", layout.member_groups);
    if (layout.replicas != 1)
        tl_translation_note(
            t,
            tl_format(t->ctx,
                      "the rate and the batch are those of all %g replicas together, on any number of ranks",
                      layout.replicas));
}

/* Anemoi loads a graph that exists, unless it is to overwrite it. */
static void set_saved_graph(const tl_translation *t)
{
    const json_t *config = t->import.config;
    const char *path = tl_json_string(config, "system.input.graph", NULL),
               *name = tl_json_string(config, "hardware.files.graph", NULL);
    if (!path && name)
        path = *name == '/'
                   ? name
                   : tl_format(t->ctx, "%s/%s", tl_json_string(config, "hardware.paths.graph", "."), name);
    if (!path || json_is_true(tl_json_at(config, "graph.overwrite")))
        return;

    path = tl_translation_locate(t->ctx, t->source, path);
    bool is_cleared = json_is_null(json_object_get(t->options.given, "graph.file"));
    if (tl_path_is_file(path) && !is_cleared)
        tl_translation_set(t, "graph.file", json_string(path));
}

static void copy_text(const tl_translation *t, const char *key, const json_t *value)
{
    if (json_is_string(value) || json_is_number(value))
        tl_translation_set(t, key,
                           json_is_string(value) ? json_copy((json_t *)value)
                                                 : json_string(tl_json_text(t->ctx, value, 0)));
}

static void set_tracking(const tl_translation *t)
{
    const json_t *log = tl_json_at(t->import.config, "diagnostics.log"), *mlflow = tl_json_at(log, "mlflow");
    if (json_is_true(tl_json_at(log, "wandb.enabled")) ||
        json_is_true(tl_json_at(log, "tensorboard.enabled")))
        tl_translation_note(
            t, "diagnostics.log has W&B or TensorBoard on; tlkit logs to metrics.jsonl and MLflow");
    if (!json_is_true(tl_json_at(mlflow, "enabled")))
        return;

    copy_text(t, "mlflow.uri", tl_json_at(mlflow, "tracking_uri"));
    copy_text(t, "mlflow.experiment", tl_json_at(mlflow, "experiment_name"));
    copy_text(t, "mlflow.run_name", tl_json_at(mlflow, "run_name"));
    tl_translation_set(t, "mlflow.live", json_boolean(!json_is_true(tl_json_at(mlflow, "offline"))));
    tl_translation_set(t, "mlflow.log_checkpoints",
                       json_boolean(!tl_rule_is_off(tl_json_at(mlflow, "log_model"))));
}

/* Anemoi takes its seed from the environment, and later releases record it in their checkpoints. */
static void set_seed(const tl_translation *t)
{
    const char *text = tl_environment("ANEMOI_BASE_SEED");
    double seed = text ? strtod(text, NULL) : tl_json_number(t->import.metadata, "base_seed", NAN);
    tl_translation_set_number(t, "train.seed", fmod(fabs(floor(seed)), 0x1p31));
}

void tl_translate_system(const tl_translation *t)
{
    set_precision(t);
    set_layout(t);
    set_saved_graph(t);
    set_seed(t);

    /* A checkpoint may be a stranger's, whose folders and server are not the user's. */
    if (t->source->metadata) {
        tl_translation_note(t, "the output folder, the accelerator and the MLflow server of a checkpoint's "
                               "config are not taken over");
        return;
    }
    const json_t *accelerator =
        tl_translation_either(t, "system.hardware.accelerator", "hardware.accelerator");
    if (tl_json_has(accelerator, "cpu"))
        tl_translation_set(t, "device", json_string("cpu"));
    else if (tl_json_has(accelerator, "gpu") || tl_json_has(accelerator, "cuda"))
        tl_translation_set(t, "device", json_string("cuda"));
    copy_text(t, "output", tl_translation_either(t, "system.output.root", "hardware.paths.output"));
    set_tracking(t);
}
