/* What Anemoi counts in epochs, in steps. Declared in parts.h. */
#include "checkpoint/anemoi/dates.h"
#include "recipe/anemoi/parts.h"

static bool has_date(const tl_translation *t, tl_period period, int64_t time)
{
    return time >= period.first && time <= period.last && tl_dataset_date(t->globe, time) >= 0 &&
           (!t->region || tl_dataset_date(t->region, time) >= 0);
}

/* The samples of the config's training split, or NaN if the data does not say. */
static double count_samples(const tl_translation *t)
{
    const tl_model_config *model = t->import.model;
    double rollout = tl_translation_number(t, "train.rollout");
    if (!t->globe || t->globe->described || !model || model->timestep <= 0 || !(rollout <= 1000) ||
        model->input_times > TL_MAX_INPUT_TIMES)
        return NAN;

    tl_period period;
    tl_import_split(t->ctx, &t->import, "dataloader.training", &period);
    int states = model->input_times + (int)rollout;
    size_t count = 0;
    for (size_t d = 0; d < t->globe->n_dates; d++) {
        int found = 0;
        while (found < states && has_date(t, period, t->globe->dates[d] + found * model->timestep))
            found++;
        count += found == states;
    }
    return count > 0 ? (double)count : NAN;
}

/* A limit of 1.0 is the whole, where one of 1 is a batch. */
static double limit_of(const tl_translation *t, const char *path)
{
    const json_t *limit = tl_json_at(t->import.config, path);
    bool is_count = json_is_integer(limit) || (json_is_real(limit) && json_real_value(limit) > 1);
    return is_count ? json_number_value(limit) : NAN;
}

/* Anemoi gives each replica an equal share of the samples and divides that among its workers, each of which
 * may end with a smaller batch. NaN if neither the data nor a limit says. */
static double steps_per_epoch(const tl_translation *t)
{
    const json_t *config = t->import.config;
    double share = floor(count_samples(t) / tl_import_layout_of(&t->import).replicas);
    double workers = fmax(tl_json_number(config, "dataloader.num_workers.training", 1), 1);
    double batch = tl_json_number(config, "dataloader.batch_size.training", 1);
    double each = floor(share / workers), with_one_more = share - each * workers;
    double batches =
        with_one_more * ceil((each + 1) / batch) + (workers - with_one_more) * ceil(each / batch);

    batches = fmin(batches, limit_of(t, "dataloader.limit_batches.training"));
    double steps = ceil(batches / tl_json_number(config, "training.accum_grad_batches", 1));
    return steps >= 1 && steps <= 1e9 ? steps : NAN;
}

static void refuse_epochs(const tl_translation *t, const char *setting, const char *key)
{
    const char *cause =
        tl_format(t->ctx, "its %s counts epochs, and no training data says how long one is", setting);
    tl_translation_refuse(t, (tl_config_obstacle){TL_ALL_TRAINING, .cause = cause, key});
}

static void set_length(const tl_translation *t, double epoch)
{
    double epochs = tl_json_number(t->import.config, "training.max_epochs", -1);
    double steps = tl_translation_number(t, "train.steps");
    if (epochs >= 0 && isnan(epoch))
        refuse_epochs(t, "training.max_epochs", "train.steps");
    else if (epochs >= 0)
        steps = fmin(steps, epochs * epoch);
    else if (isnan(steps))
        tl_translation_refuse(
            t,
            (tl_config_obstacle){TL_ALL_TRAINING, .cause = "its training.max_steps and max_epochs set no end",
                                 "train.steps"});
    tl_translation_set_number(t, "train.steps", steps);

    /* A cosine that ends with the run goes on doing so if the user changes train.steps. */
    const json_t *length =
        tl_translation_either(t, "training.optimization.lr_scheduler.t_initial", "training.lr.iterations");
    bool has_own_length = json_number_value(length) >= 1 && json_number_value(length) != steps;
    tl_translation_set(t, "train.cosine_steps", json_string("auto"));
    if (has_own_length)
        tl_translation_set_number(t, "train.cosine_steps", json_number_value(length));

    bool rises = tl_translation_number(t, "train.min_lr") > tl_translation_number(t, "train.lr") &&
                 steps > tl_translation_number(t, "train.warmup");
    if (rises && !tl_translation_is_given(t, "train.lr"))
        tl_translation_refuse(
            t, (tl_config_obstacle){TL_ALL_TRAINING,
                                    .cause = "its training section has a least rate above its peak, "
                                             "and tlkit's rate never rises after the warm-up",
                                    "train.min_lr"});
}

static void set_rollout_schedule(const tl_translation *t, double epoch)
{
    bool is_of_task = tl_json_at(t->import.config, "task.rollout") != NULL;
    const char *path = is_of_task ? "task.rollout.epoch_increment" : "training.rollout.epoch_increment";
    const json_t *rollout = tl_translation_either(t, "task.rollout", "training.rollout");
    double start = tl_json_number(rollout, "start", 1), every = tl_json_number(rollout, "epoch_increment", 0);
    tl_translation_set(t, "train.rollout_start", json_string("auto"));
    tl_translation_set(t, "train.rollout_every", json_string("auto"));
    if (every <= 0 || !(start < tl_translation_number(t, "train.rollout")))
        return;

    /* Whoever gives another rollout may give one below the config's start. */
    if (tl_translation_is_given(t, "train.rollout") && !tl_translation_is_given(t, "train.rollout_start")) {
        tl_translation_note(
            t,
            tl_format(t->ctx, "%s is not followed, since train.rollout is given without train.rollout_start",
                      path));
        return;
    }
    tl_translation_set_number(t, "train.rollout_start", start);
    if (!tl_translation_is_given(t, "train.rollout_start"))
        tl_translation_set_number(t, "train.rollout_every", every * epoch);
    if (isnan(epoch))
        refuse_epochs(t, path, "train.rollout_every");
    else if (every > 1 && !is_of_task)
        tl_translation_note(
            t,
            tl_format(
                t->ctx,
                "%s: this release of Anemoi first lengthens the rollout after one epoch, and tlkit after %g",
                path, every));
}

static void set_validation(const tl_translation *t, double epoch)
{
    const json_t *config = t->import.config;
    double batches = limit_of(t, "dataloader.limit_batches.validation");
    if (batches == 0)
        tl_translation_set(t, "split.validate", json_null());
    double samples = batches * tl_json_number(config, "dataloader.batch_size.validation", 1) *
                     tl_import_layout_of(&t->import).replicas;
    tl_translation_set_number(t, "train.validate_samples", samples > 0 ? ceil(samples) : 0);
    tl_translation_set_number(t, "train.validate_every",
                              epoch * tl_json_number(config, "diagnostics.check_val_every_n_epoch", 1));

    /* Before the tasks came, a validation covered at least the rollout of the training. */
    double rollout = tl_json_number(config, "task.validation_rollout", NAN),
           older = tl_json_number(config, "dataloader.validation_rollout", NAN);
    if (isnan(rollout) && older > tl_translation_number(t, "train.rollout"))
        rollout = older;
    tl_translation_set(t, "train.validate_rollout", json_string("auto"));
    tl_translation_set_number(t, "train.validate_rollout", rollout);
}

/* Anemoi keeps the checkpoints of each trigger apart, and tlkit has one series. */
static void set_checkpoints(const tl_translation *t, double epoch)
{
    static const char *const triggers[] = {"every_n_train_steps", "every_n_epochs", "every_n_minutes"};
    const double keep_all = 1e6;
    const json_t *section = tl_json_at(t->import.config, "diagnostics.checkpoint");
    double periods[TL_COUNT(triggers)], kept = 1;
    for (size_t i = 0; i < TL_COUNT(triggers); i++) {
        const json_t *trigger = tl_json_at(section, triggers[i]);
        double saved = tl_json_number(trigger, "num_models_saved", 0);
        periods[i] = tl_json_number(trigger, "save_frequency", NAN);
        if (periods[i] > 0)
            kept = fmax(kept, saved < 0 ? keep_all : saved);
    }
    if (!section)
        return;

    tl_translation_set_number(t, "train.checkpoint_every", fmin(periods[0], periods[1] * epoch));
    tl_translation_set_number(t, "train.checkpoint_minutes", periods[2]);
    tl_translation_set_number(t, "train.keep_last", fmin(kept, keep_all));
}

void tl_translate_epochs(const tl_translation *t)
{
    double epoch = steps_per_epoch(t);
    if (!isnan(epoch))
        tl_translation_note(t, tl_format(t->ctx, "an epoch is %.0f steps", epoch));
    set_length(t, epoch);
    set_rollout_schedule(t, epoch);
    set_validation(t, epoch);
    set_checkpoints(t, epoch);
}
