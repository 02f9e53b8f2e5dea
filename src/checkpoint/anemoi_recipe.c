/* How Anemoi trained, as the settings that a fork inherits. */
#include "base/date.h"
#include "checkpoint/anemoi.h"

/* The number at the newer path or else at the older, or NaN. */
static double number(const json_t *config, const char *path, const char *older_path)
{
    return tl_json_number(config, path, tl_json_number(config, older_path, NAN));
}

static void set_number(const tl_import *import, const char *key, double value)
{
    if (value >= 0 && value <= 1e9)
        json_object_set_new(import->recipe, key,
                            value == floor(value) ? json_integer((json_int_t)value) : json_real(value));
}

/* Anemoi also takes percentages, which say nothing about other data. */
static void set_period(tl_ctx *ctx, const tl_import *import, const char *key, const char *path)
{
    const json_t *split = tl_import_setting(import, import->config, path);
    json_t *ends = tl_json_own(ctx, json_array());
    for (int i = 0; i < 2; i++) {
        const json_t *end = tl_json_at(split, i ? "end" : "start");
        const char *text = !end                  ? NULL
                           : json_is_string(end) ? json_string_value(end)
                                                 : tl_json_text(ctx, end, 0);
        if (text && !tl_date_parse(text, &(tl_period){0}))
            return;
        json_array_append_new(ends, text ? json_string(text) : json_null());
    }
    if (tl_json_at(split, "start") || tl_json_at(split, "end"))
        json_object_set(import->recipe, key, ends);
}

void tl_import_recipe(tl_ctx *ctx, const tl_import *import)
{
    const json_t *config = import->config, *training = tl_json_at(config, "training");
    const json_t *hardware =
        tl_json_at(config, tl_json_at(config, "system") ? "system.hardware" : "hardware");
    /* Anemoi's rate and batch are those of one replica. */
    double shards = tl_json_number(hardware, "num_gpus_per_model", 1),
           together = tl_import_is_ensemble(import)
                          ? tl_json_number(hardware, "num_gpus_per_ensemble", shards)
                          : shards,
           replicas = tl_json_number(hardware, "num_nodes", 1) *
                      tl_json_number(hardware, "num_gpus_per_node", 1) / together;
    if (tl_import_is_ensemble(import)) {
        double members = tl_json_number(training, "ensemble_size_per_device", NAN) * together / shards;
        set_number(import, "ensemble.members", members >= 2 && members <= 64 ? floor(members) : 4);
        set_number(import, "ensemble.alpha", tl_import_alpha(import));
    }
    set_number(import, "train.lr", replicas * number(training, "optimization.lr", "lr.rate"));
    set_number(import, "train.batch",
               ceil(replicas * tl_json_number(config, "dataloader.batch_size.training", NAN) *
                    tl_json_number(training, "accum_grad_batches", 1)));
    set_number(import, "train.steps", tl_json_number(training, "max_steps", NAN));
    set_number(import, "train.min_lr", number(training, "optimization.lr_scheduler.lr_min", "lr.min"));
    set_number(import, "train.warmup", number(training, "optimization.lr_scheduler.warmup_t", "lr.warmup_t"));
    set_number(import, "train.rollout", number(config, "task.rollout.maximum", "training.rollout.max"));
    set_period(ctx, import, "split.train", "dataloader.training");
    set_period(ctx, import, "split.validate", "dataloader.validation");
}
