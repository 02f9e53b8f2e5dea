/* The optimiser, its schedule and the splits. What a fork inherits too comes from checkpoint/anemoi/recipe.c.
 * Declared in parts.h. */
#include "checkpoint/anemoi/dates.h"
#include "recipe/anemoi/parts.h"

// clang-format off
static const tl_rule optimiser_rules[] = {
    {"betas weight_decay lr zero fused foreach capturable", TL_ANY},
    {"eps", TL_ONLY("1e-08")},
    {"amsgrad maximize", TL_OFF},
    {"optimizer_class", TL_ONLY("AdamW")},
    {"kwargs", TL_ANY, optimiser_rules},
    {0},
};
static const tl_rule scheduler_rules[] = {
    {"lr_min t_initial warmup_t", TL_ANY},
    {"t_in_epochs", TL_ANY}, /* Anemoi counts by pl_lr_scheduler.interval */
    {"warmup_lr_init warmup_prefix noise_range_t", TL_OFF},
    {"cycle_mul cycle_decay cycle_limit k_decay", TL_ONLY("1")},
    {0},
};
static const tl_rule interval_rules[] = {{"interval", TL_ONLY("step")}, {"frequency", TL_ONLY("1")}, {"name", TL_ANY}, {0}};
static const tl_rule optimisation_rules[] = {
    {"lr optimizer", TL_ANY},
    {"lr_scheduler", TL_ONLY("timm.scheduler.CosineLRScheduler timm.scheduler.cosine_lr.CosineLRScheduler"), scheduler_rules},
    {"pl_lr_scheduler", TL_ANY, interval_rules},
    {0},
};
static const tl_rule rate_rules[] = {{"rate iterations min warmup warmup_t", TL_ANY}, {0}};
static const tl_rule clip_rules[] = {{"val", TL_ANY}, {"algorithm", TL_ONLY("value norm")}, {0}};
static const tl_rule training_rules[] = {
    {"optimization", TL_ANY, optimisation_rules},
    {"lr", TL_ANY, rate_rules},
    {"gradient_clip", TL_ANY, clip_rules},
    {"*", TL_ANY},
    {0},
};
static const tl_rule average_rules[] = {
    {"decay device use_buffers", TL_ANY},
    {"update_every_n_steps", TL_ONLY("1")},
    {"update_starting_at_step update_starting_at_epoch", TL_OFF},
    {0},
};
// clang-format on

/* What a missing setting means to Anemoi, and tlkit's own additions turned off. A fork would otherwise
 * inherit its parent's values. */
static void set_neutral_values(const tl_translation *t)
{
    static const struct {
        const char *key;
        double value;
    } neutral[] = {
        {"train.weight_decay", 0.01},   {"train.beta1", 0.9},        {"train.clip", 1e30},
        {"train.clip_norm", 0},         {"train.average", 0},        {"train.lora_rank", 0},
        {"train.learned_lr_factor", 1}, {"train.edge_lr_factor", 1}, {"train.attention_lr_factor", 1},
        {"train.noise_lr_factor", 1},   {"ensemble.members", 1},     {"data.min_coverage", 0}};
    for (size_t i = 0; i < TL_COUNT(neutral); i++)
        tl_translation_set_number(t, neutral[i].key, neutral[i].value);
    tl_translation_set(t, "train.optimiser", json_string("adamw"));
    tl_translation_set(t, "train.schedule", json_string("cosine"));
    tl_translation_set(t, "train.damp_spikes", json_false());
    tl_translation_set(t, "train.learned_rows", json_string("reset"));

    /* anemoi-training 0.3 has its betas and its warm-up in its code. Later ones leave the defaults to torch
     * and timm. */
    bool names_optimiser = tl_translation_either(t, "training.optimization", "training.optimizer");
    tl_translation_set_number(t, "train.beta2", names_optimiser ? 0.999 : 0.95);
    tl_translation_set_number(t, "train.warmup", names_optimiser ? 0 : 1000);
    tl_translation_set_number(t, "train.min_lr", 0);
}

static void check_optimiser(const tl_translation *t)
{
    const json_t *training = tl_json_at(t->import.config, "training");
    const char *path =
        tl_json_at(training, "optimization") ? "training.optimization.optimizer" : "training.optimizer";
    const json_t *optimiser = tl_json_at(t->import.config, path);
    tl_rule rule = {"", .values = *tl_import_class(optimiser) ? "AdamW ZeroRedundancyOptimizer" : NULL,
                    optimiser_rules};
    tl_rule_check(t->ctx, &t->import, path, optimiser, &rule, TL_BEARS_ON_TRAINING);
    tl_rules_check(t->ctx, &t->import, "training", training, training_rules, TL_BEARS_ON_TRAINING);
    tl_translation_adopt(t, NULL);

    bool is_sharded = tl_equal(tl_import_class(optimiser), "ZeroRedundancyOptimizer") ||
                      json_is_true(tl_json_at(optimiser, "zero")) ||
                      json_is_true(tl_json_at(training, "zero_optimizer"));
    tl_translation_set(t, "parallel.shard_optimiser", json_boolean(is_sharded));
    tl_translation_set(t, "train.deterministic",
                       json_boolean(json_is_true(tl_json_at(training, "deterministic"))));
}

static void check_rate_and_batch(const tl_translation *t)
{
    const json_t *optimisation = tl_json_at(t->import.config, "training.optimization");
    double rate = tl_translation_number(t, "train.lr");
    if (optimisation && !tl_json_at(optimisation, "lr_scheduler"))
        tl_translation_set_number(t, "train.min_lr", rate);

    if (isnan(rate))
        tl_translation_refuse(t, (tl_config_obstacle){TL_ALL_TRAINING,
                                                      .cause = "its training section has no learning rate",
                                                      "train.lr"});
    if (!(tl_translation_number(t, "train.batch") >= 1))
        tl_translation_refuse(
            t, (tl_config_obstacle){TL_ALL_TRAINING,
                                    .cause = "its dataloader.batch_size.training is no positive number",
                                    "train.batch"});

    double members = tl_import_layout_of(&t->import).members;
    if (tl_import_is_ensemble(&t->import) && members != tl_translation_number(t, "ensemble.members")) {
        const char *cause = tl_format(
            t->ctx,
            "its training.ensemble_size_per_device gives %g members, and tlkit trains ensembles of 2 to 64",
            members);
        tl_translation_refuse(t, (tl_config_obstacle){TL_ALL_TRAINING, .cause = cause, "ensemble.members"});
    }
}

static void set_average(const tl_translation *t)
{
    const json_t *average = tl_json_at(t->import.config, "training.weight_averaging");
    if (tl_equal(tl_import_class(average), "EMAWeightAveraging")) {
        tl_rules_check(t->ctx, &t->import, "training.weight_averaging", average, average_rules,
                       TL_BEARS_ON_TRAINING);
        tl_translation_set_number(t, "train.average", tl_json_number(average, "decay", 0.999));
    } else if (*tl_import_class(average)) {
        tl_rule_refuse_value(t->ctx, &t->import, TL_BEARS_ON_TRAINING, "training.weight_averaging", average,
                             "");
    }
    tl_rule_check(t->ctx, &t->import, "training.swa.enabled",
                  tl_json_at(t->import.config, "training.swa.enabled"), &(tl_rule){"", TL_OFF},
                  TL_BEARS_ON_TRAINING);
    tl_translation_adopt(t, "train.average");
}

static void freeze_rows(const tl_translation *t, json_t *patterns, tl_set set)
{
    if (t->import.model && t->import.model->learned[set] > 0)
        json_array_append_new(patterns, json_sprintf("learned.%s", tl_set_names[set]));
}

/* Returns whether tlkit knows the module. Until anemoi-models 0.12, which also brought data.datasets, a stage
 * held the learned values of its edges. */
static bool freeze_module(const tl_translation *t, json_t *patterns, const char *name)
{
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        bool is_stage = tl_equal(name, tl_set_names[stage]),
             is_provider = tl_equal(name, tl_format(t->ctx, "%s_graph_provider", tl_set_names[stage]));
        if (is_stage)
            json_array_append_new(patterns, json_string(name));
        if (is_provider || (is_stage && !tl_json_at(t->import.config, "data.datasets")))
            freeze_rows(t, patterns, stage);
        if (is_stage || is_provider)
            return true;
    }

    for (tl_set set = TL_STAGES; set < TL_SETS && tl_equal(name, "node_attributes"); set++)
        freeze_rows(t, patterns, set);
    /* Without chunks in their names, the processor's layers have the same names here. */
    bool is_layer = tl_json_at(t->import.config, "data.datasets") && tl_after(name, "processor.proc.") &&
                    tl_last_part(name) == tl_after(name, "processor.proc.");
    if (is_layer || tl_equal(name, "noise_injector"))
        json_array_append_new(patterns, json_string(name));
    return is_layer || tl_among(name, "node_attributes noise_injector");
}

static void set_frozen(const tl_translation *t)
{
    const json_t *modules = tl_json_at(t->import.config, "training.submodules_to_freeze");
    json_t *patterns = json_array();
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *name = tl_rule_spelling(t->ctx, json_array_get(modules, i));
        const char *cause = tl_format(
            t->ctx, "its training.submodules_to_freeze has %.100s, for which tlkit knows no tensors", name);
        if (!freeze_module(t, patterns, name))
            tl_translation_refuse(t, (tl_config_obstacle){TL_ALL_TRAINING, .cause = cause, "train.freeze"});
    }
    tl_translation_set(t, "train.freeze", patterns);
}

/* The importer has set the splits that have a limit, and one that is a date. */
static void complete_split(const tl_translation *t, const char *key, const char *path)
{
    if (json_object_get(t->import.recipe, key))
        return;
    bool exists = tl_json_at(t->import.config, path) != NULL;
    tl_translation_set(t, key, exists ? json_pack("[nn]") : json_null());
    if (exists && tl_import_split_is_limited(t->ctx, &t->import, path)) {
        const char *cause =
            tl_format(t->ctx, "its %s has a start or an end that is no date, or ends before it starts", path);
        tl_translation_refuse(t, (tl_config_obstacle){TL_ALL_TRAINING, .cause = cause, key});
    }
}

/* Where Anemoi takes its first weights from. In tlkit, the command says that. */
static void check_start(const tl_translation *t)
{
    static const char *const paths[] = {"system.input.warm_start", "hardware.files.warm_start",
                                        "training.fork_run_id"};
    const json_t *config = t->import.config;
    size_t p = 0;
    while (p < TL_COUNT(paths) && !tl_json_at(config, paths[p]))
        p++;
    if (p < TL_COUNT(paths)) {
        const char *cause =
            tl_format(t->ctx, "its %s names weights to start from, as tl-warmstart and tl-fork do", paths[p]);
        tl_translation_refuse(t, (tl_config_obstacle){TL_NEW_MODELS, .cause = cause});
    }

    /* The config of every checkpoint has the id of its own run. */
    bool continues = p < TL_COUNT(paths) || (!t->source->metadata && tl_json_at(config, "training.run_id"));
    if (continues && !json_is_true(tl_json_at(config, "training.load_weights_only")))
        tl_translation_note(t, "training.load_weights_only is off, so Anemoi would go on with the "
                               "checkpoint's optimiser and step. "
                               "A new run starts both anew; train.keep_moments=true keeps the moments");
    if (json_is_true(tl_json_at(config, "training.update_ds_stats_on_ckpt_load.states")))
        tl_translation_refuse(
            t, (tl_config_obstacle){TL_FINE_TUNING, .cause =
                                                        "its training.update_ds_stats_on_ckpt_load.states is "
                                                        "true, and tlkit keeps the checkpoint's normaliser"});
}

static void check_callbacks(const tl_translation *t)
{
    const json_t *callbacks = tl_json_at(t->import.config, "diagnostics.callbacks");
    for (size_t i = 0; i < json_array_size(callbacks); i++) {
        const json_t *callback = json_array_get(callbacks, i), *limit = tl_json_at(callback, "limit");
        const char *class = tl_import_class(callback);
        if (tl_equal(class, "TimeLimit") && limit)
            tl_translation_set(t, "train.time_limit", json_string(tl_rule_spelling(t->ctx, limit)));
        else if (tl_equal(class, "EarlyStopping"))
            tl_translation_refuse(
                t,
                (tl_config_obstacle){
                    TL_ALL_TRAINING,
                    .cause =
                        "its diagnostics.callbacks has an EarlyStopping, whose metric tlkit does not follow",
                    "train.patience"});
        else
            tl_translation_note(
                t, tl_format(t->ctx, "diagnostics.callbacks has %.100s, which is not run", class));
    }
}

void tl_translate_training(const tl_translation *t)
{
    set_neutral_values(t);
    tl_import_recipe(t->ctx, &t->import);
    check_optimiser(t);
    check_rate_and_batch(t);
    set_average(t);
    set_frozen(t);
    complete_split(t, "split.train", "dataloader.training");
    complete_split(t, "split.validate", "dataloader.validation");
    check_start(t);
    check_callbacks(t);
}
