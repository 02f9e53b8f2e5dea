/* How Anemoi trained, as the settings that a fork inherits. A config that is given as a recipe starts from
 * these too (recipe/anemoi). */
#include "base/date.h"
#include "base/text.h"
#include "checkpoint/anemoi/dates.h"

/* The number at the newer path or else at the older, or NaN. */
static double number(const json_t *config, const char *path, const char *older_path)
{
    return tl_json_number(config, path, tl_json_number(config, older_path, NAN));
}

/* Leaves the key out if the value is NaN, negative or absurd. */
static void set_number(const tl_import *import, const char *key, double value)
{
    if (value >= 0 && value <= 1e9)
        json_object_set_new(import->recipe, key,
                            value == floor(value) ? json_integer((json_int_t)value) : json_real(value));
}

/* A split with a percentage says nothing about other data. */
static void set_period(tl_ctx *ctx, const tl_import *import, const char *key, const char *path)
{
    tl_period period;
    if (tl_import_split(ctx, import, path, &period))
        json_object_set_new(import->recipe, key,
                            json_pack("[s? s?]",
                                      period.first > INT64_MIN ? tl_date_label(period.first).text : NULL,
                                      period.last < INT64_MAX ? tl_date_label(period.last).text : NULL));
}

static double warmup_of(const json_t *training)
{
    /* anemoi-training 0.4 renamed lr.warmup_t, and from then on ignored it. */
    return tl_json_number(training, "optimization.lr_scheduler.warmup_t",
                          number(training, "lr.warmup", "lr.warmup_t"));
}

/* The rollout grows from its start to its maximum only if it has an increment. */
static double final_rollout(const json_t *config)
{
    const json_t *rollout =
        tl_json_at(config, tl_json_at(config, "task.rollout") ? "task.rollout" : "training.rollout");
    double start = tl_json_number(rollout, "start", 1), maximum = number(rollout, "maximum", "max");
    return tl_json_number(rollout, "epoch_increment", 0) > 0 ? maximum : start;
}

static void set_optimiser(const tl_import *import, const json_t *training)
{
    const json_t *optimiser = tl_json_at(training, "optimization.optimizer");
    if (!optimiser)
        optimiser =
            tl_json_at(training, tl_json_at(training, "optimizer.kwargs") ? "optimizer.kwargs" : "optimizer");

    /* The numbers of another optimiser mean other things. */
    const json_t *betas = tl_json_at(optimiser, "betas");
    if (!*tl_import_class(optimiser) ||
        tl_among(tl_import_class(optimiser), "AdamW ZeroRedundancyOptimizer")) {
        set_number(import, "train.weight_decay", tl_json_number(optimiser, "weight_decay", NAN));
        if (json_array_size(betas) == 2) {
            set_number(import, "train.beta1", json_number_value(json_array_get(betas, 0)));
            set_number(import, "train.beta2", json_number_value(json_array_get(betas, 1)));
        }
    }

    double limit = tl_json_number(training, "gradient_clip.val", 0);
    bool by_norm = tl_equal(tl_json_string(training, "gradient_clip.algorithm", "norm"), "norm");
    if (limit > 0)
        set_number(import, "train.clip", limit); /* no element exceeds the norm */
    if (limit > 0 && by_norm)
        set_number(import, "train.clip_norm", limit);
}

tl_import_layout tl_import_layout_of(const tl_import *import)
{
    const json_t *config = import->config;
    const json_t *hardware =
        tl_json_at(config, tl_json_at(config, "system.hardware") ? "system.hardware" : "hardware");
    double devices =
               tl_json_number(hardware, "num_nodes", 1) * tl_json_number(hardware, "num_gpus_per_node", 1),
           shards = tl_json_number(hardware, "num_gpus_per_model", 1);
    if (!tl_import_is_ensemble(import))
        return (tl_import_layout){
            .replicas = devices / shards, .member_groups = 1, .shards = shards, .members = NAN};

    double per_replica = tl_json_number(hardware, "num_gpus_per_ensemble", shards),
           groups = per_replica / shards;
    return (tl_import_layout){.replicas = devices / per_replica,
                              .member_groups = groups,
                              .shards = shards,
                              .members =
                                  groups * tl_json_number(config, "training.ensemble_size_per_device", NAN)};
}

/* Anemoi's rate and batch are those of one replica. */
static void set_batch_and_members(const tl_import *import, const json_t *training)
{
    tl_import_layout layout = tl_import_layout_of(import);
    if (tl_import_is_ensemble(import))
        set_number(import, "ensemble.members",
                   layout.members >= 2 && layout.members <= 64 ? floor(layout.members) : 4);
    set_number(import, "train.lr", layout.replicas * number(training, "optimization.lr", "lr.rate"));
    set_number(import, "train.batch",
               ceil(layout.replicas * tl_json_number(import->config, "dataloader.batch_size.training", NAN) *
                    tl_json_number(training, "accum_grad_batches", 1)));
}

void tl_import_recipe(tl_ctx *ctx, const tl_import *import)
{
    const json_t *config = import->config, *training = tl_json_at(config, "training");
    set_batch_and_members(import, training);
    set_number(import, "train.steps", tl_json_number(training, "max_steps", NAN));
    set_number(import, "train.min_lr", number(training, "optimization.lr_scheduler.lr_min", "lr.min"));
    set_number(import, "train.warmup", warmup_of(training));
    set_number(import, "train.rollout", final_rollout(config));
    set_optimiser(import, training);
    set_period(ctx, import, "split.train", "dataloader.training");
    set_period(ctx, import, "split.validate", "dataloader.validation");
}
