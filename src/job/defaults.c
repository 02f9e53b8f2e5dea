#include "job/defaults.h"

#include "base/text.h"
#include "graph/match.h"
#include "job/samples.h"
#include "job/variables.h"

#include <stdlib.h>

/* The length of a run. The batch grows only once there are ENOUGH_STEPS, since small batches learn more from
 * a sample. */
enum { PASSES = 4, FEWEST_STEPS = 300, ENOUGH_STEPS = 2000, MOST_STEPS = 10000 };
enum { SMALLEST_BATCH = 2, LARGEST_BATCH = 16 };
/* A model soon learns a record of fewer samples by heart. */
enum { SHORT_RECORD = 100, FEWEST_STEPS_OF_SHORT_RECORD = 100 };
/* A record of fewer samples, at four a day, lacks seasons that the base knows, so it gets a teacher. */
enum { SAMPLES_OF_A_YEAR = 1400 };
static const double teacher_share = 0.5;
/* The rollout at its end. */
enum { LONGEST_ROLLOUT = 4 };
static const double rollout_share = 0.5;

json_t *tl_defaults_training_of(const tl_checkpoint *checkpoint)
{
    static const char *const keys[] = {"train.lr", "train.batch", "train.rollout", "train.rollout_share"};
    const json_t *recipe = tl_json_at(checkpoint->description, TL_BASE_TRAINING);
    if (!recipe)
        recipe = tl_json_at(checkpoint->description, "recipe");

    json_t *trained = json_object();
    for (size_t i = 0; i < TL_COUNT(keys); i++)
        json_object_set(trained, keys[i], json_object_get(recipe, keys[i]));
    return trained;
}

int tl_defaults_length(const tl_recipe *recipe)
{
    return recipe->train.steps > 0 ? TL_MAX(recipe->train.steps, recipe->train.cosine_steps) : 0;
}

double tl_defaults_round(tl_ctx *ctx, double value)
{
    return strtod(tl_format(ctx, "%.2g", value), NULL);
}

/* 0 if there are none, or if a dataset is only described, and so has no dates. What is wrong with the dates
 * is reported when the samples are chosen. */
static size_t count_samples(const tl_job *job, const tl_domain *domain, int rollout)
{
    for (int part = 0; part < TL_PARTS; part++) {
        const tl_dataset *dataset = tl_source_dataset(&domain->source, part);
        if (dataset && dataset->described)
            return 0;
    }

    tl_ctx quiet = {0};
    size_t count = tl_job_training_samples(&quiet, job, domain, rollout).count;
    tl_ctx_close(&quiet);
    return count;
}

/* The samples of one step. */
typedef struct {
    size_t of_domain[TL_MAX_DOMAINS];
    int64_t all;
} sample_counts;

static sample_counts count_all_samples(const tl_job *job)
{
    sample_counts counts = {0};
    for (size_t d = 0; d < job->n_domains; d++) {
        counts.of_domain[d] = count_samples(job, &job->domains[d], 1);
        counts.all += (int64_t)counts.of_domain[d];
    }
    return counts;
}

static void choose_length(tl_ctx *ctx, tl_recipe *recipe, int64_t samples)
{
    int64_t draws = PASSES * samples;
    if (recipe->train.open.batch) {
        recipe->train.batch = SMALLEST_BATCH;
        while (recipe->train.batch < LARGEST_BATCH && draws / recipe->train.batch / 2 >= ENOUGH_STEPS)
            recipe->train.batch *= 2;
    }
    int64_t tens_of_steps = tl_divide_up(draws, 10 * (int64_t)recipe->train.batch);
    int fewest = samples < SHORT_RECORD ? FEWEST_STEPS_OF_SHORT_RECORD : FEWEST_STEPS;
    recipe->train.steps = (int)TL_MIN(TL_MAX(10 * tens_of_steps, fewest), MOST_STEPS);
    tl_note(ctx, "default     train.steps=%d train.batch=%d: %.1f passes over %lld samples",
            recipe->train.steps, recipe->train.batch,
            (double)recipe->train.steps * recipe->train.batch / (double)samples, (long long)samples);
}

/* All samples of a run must reach its longest rollout, which costs a record with gaps many of them. */
static bool keeps_most_samples(const tl_job *job, const sample_counts *samples, int rollout)
{
    for (size_t d = 0; d < job->n_domains; d++) {
        size_t left = count_samples(job, &job->domains[d], rollout);
        if (left == 0 || 3 * left < 2 * samples->of_domain[d])
            return false;
    }
    return true;
}

static void choose_rollout(tl_ctx *ctx, const tl_job *job, const sample_counts *samples)
{
    tl_recipe *recipe = job->recipe;
    int rollout = LONGEST_ROLLOUT;
    while (rollout > 1 && !keeps_most_samples(job, samples, rollout))
        rollout--;
    recipe->train.rollout = rollout;
    if (rollout == 1) {
        tl_note(
            ctx, "default     train.rollout=1: %s",
            samples->all > 0
                ? "too few samples reach further"
                : "there are no samples to judge by; to plan a last phase of rollout, give train.rollout=4");
        return;
    }

    if (recipe->train.open.rollout_share)
        recipe->train.rollout_share = rollout_share;

    tl_note(ctx,
            "default     train.rollout=%d train.rollout_share=%g: one step does not show how errors grow%s",
            rollout, recipe->train.rollout_share,
            rollout < LONGEST_ROLLOUT ? ", and too few samples reach further" : "");
}

static double setting_of(const json_t *trained, const char *key, double otherwise)
{
    const json_t *value = json_object_get(trained, key);
    return json_is_number(value) && json_number_value(value) > 0 ? json_number_value(value) : otherwise;
}

static void choose_rate(tl_ctx *ctx, const tl_job *job, const json_t *trained)
{
    tl_recipe *recipe = job->recipe;
    double of_base = setting_of(trained, "train.lr", 0);
    if (recipe->train.steps == 0)
        return;

    /* A smaller batch has a noisier gradient. A larger one is no reason to go beyond what the base has borne.
     */
    double batches = recipe->train.batch / setting_of(trained, "train.batch", recipe->train.batch);
    double rate = of_base / 2 * sqrt(fmin(batches, 1));
    const char *reason = tl_format(ctx, "half of the base's %g%s", of_base,
                                   batches < 1 ? ", and less for a smaller batch" : "");

    /* The last stage of a base is often a rollout at a rate far below the one that it learned at. The best
     * rate falls with the width (Yang et al., 2022). */
    const double rate_times_width = 0.1;
    double of_width = rate_times_width / job->network->config->channels;
    if (of_base == 0 || (setting_of(trained, "train.rollout", 1) > 1 && rate < of_width &&
                         setting_of(trained, "train.rollout_share", 1) == 1)) {
        rate = of_width;
        reason = of_base == 0 ? "by the model's width, since the base's rate is not known"
                              : "by the model's width, since the base's rate is that of a rollout";
    }

    if (tl_defaults_length(recipe) < TL_FEWEST_TUNED_STEPS) {
        rate *= (double)tl_defaults_length(recipe) / TL_FEWEST_TUNED_STEPS;
        reason = tl_format(ctx, "%s, and less for so few steps", reason);
    }
    if (rate < TL_USUAL_RATE)
        reason = tl_format(ctx, "the least without a range test; %.2g would be %s", rate, reason);
    recipe->train.lr = tl_defaults_round(ctx, fmax(rate, TL_USUAL_RATE));
    tl_note(ctx, "default     train.lr=%g: %s", recipe->train.lr, reason);
}

/* Learned rows have values for every place on the globe, so at their usual multiple of the rate they overfit
 * first. */
static void spare_short_record(tl_ctx *ctx, tl_recipe *recipe, int64_t samples)
{
    double *factors[] = {&recipe->train.learned_lr_factor, &recipe->train.edge_lr_factor,
                         &recipe->train.attention_lr_factor};
    for (size_t i = 0; i < TL_COUNT(factors); i++)
        if (isnan(*factors[i]))
            *factors[i] = 1;
    recipe->train.lr /= 2;
    tl_note(ctx,
            "default     train.lr=%g, and no tensors learn faster: %lld samples are soon learned by heart",
            recipe->train.lr, (long long)samples);
}

/* A rate that the recipe gives, and moments that it takes over, are meant for AdamW. Muon's work grows with
 * the cube of the width, and its gain is known only for narrow models. */
static void choose_optimiser(tl_ctx *ctx, const tl_job *job)
{
    enum { WIDEST_FOR_MUON = 256 };
    tl_recipe *recipe = job->recipe;
    if (!recipe->train.open.lr || recipe->train.keep_moments || recipe->train.lora_rank > 0 ||
        job->network->config->channels > WIDEST_FOR_MUON)
        return;
    recipe->train.optimiser = "muon";
    tl_note(ctx, "default     train.optimiser=muon: it keeps more of the base's skill than AdamW");
}

/* The rollout comes late, where a cosine has hardly any rate left. */
static void choose_schedule(tl_ctx *ctx, tl_recipe *recipe)
{
    recipe->train.schedule = "trapezoid";
    tl_note(
        ctx,
        "default     train.schedule=trapezoid: the rate holds for half of the run, and then falls evenly");
}

static bool has_same_variables(const tl_variables *own, const tl_variables *of_base)
{
    for (const tl_variable *v = own->items; v < own->items + own->count; v++)
        if (!tl_variables_base_has(of_base, v))
            return false;
    return own->count == of_base->count;
}

/* Whether `others` has a node at the place of each node from `first` on. */
static bool are_among(tl_ctx *ctx, const tl_nodes *nodes, size_t first, const tl_nodes *others)
{
    tl_scope scope = tl_scope_open(ctx);
    const int32_t *match = tl_match_nodes(ctx, nodes, others);
    bool all = tl_ok(ctx);
    for (size_t i = first; all && i < nodes->count; i++)
        all = match[i] >= 0;
    tl_scope_close(ctx, scope);
    return all;
}

/* Whether step 0 forecasts outside the region what the base does. */
static bool keeps_base_outside(tl_ctx *ctx, const tl_job *job, const tl_layout *layout)
{
    const tl_graph *own = layout->graph, *base = &job->base->graphs[layout->origin];
    if (!has_same_variables(&job->network->config->variables, &job->base->config->variables))
        return false;
    return layout->reused || (own->keeps_edges && !base->output_mask &&
                              are_among(ctx, &own->points, own->n_regional, &base->points) &&
                              are_among(ctx, &base->mesh, 0, &own->mesh));
}

/* Adapters are chosen to save the memory that a teacher would take. A mean of two fields has less detail than
 * either, so it is no target for an ensemble or for a loss on spectra. */
static bool suits_teacher(const tl_job *job)
{
    const tl_model_config *config = job->network->config;
    for (const tl_loss_part *part = config->loss.parts; part < config->loss.parts + config->loss.n_parts;
         part++)
        if (part->kind->of_spectra || part->targets)
            return false;
    return job->recipe->train.lora_rank == 0 && !tl_model_is_ensemble(config);
}

/* A base that is only planned is assumed to suit, so that the plan is not too small. */
static void choose_teacher(tl_ctx *ctx, const tl_job *job, bool base_is_planned, int64_t samples)
{
    tl_recipe *recipe = job->recipe;
    if (samples == 0 || samples >= SAMPLES_OF_A_YEAR || !suits_teacher(job))
        return;
    for (const tl_domain *domain = job->domains; domain < job->domains + job->n_domains; domain++) {
        const tl_graph *graph = domain->layout.graph;
        bool is_stretched =
            graph->n_regional > 0 && graph->n_regional < graph->points.count && !graph->output_mask;
        if (!is_stretched || !(base_is_planned || keeps_base_outside(ctx, job, &domain->layout)))
            return;
    }
    recipe->train.teacher = teacher_share;
    tl_note(ctx, "default     train.teacher=%g: on %lld samples alone, the base would forget what it knows",
            recipe->train.teacher, (long long)samples);
}

void tl_defaults_choose(tl_ctx *ctx, const tl_job *job, const json_t *planned_base)
{
    if (!tl_ok(ctx) || job->purpose == TL_RESUME || (!job->base && !planned_base))
        return;
    tl_recipe *recipe = job->recipe;
    bool is_trial = tl_defaults_length(recipe) < TL_FEWEST_TUNED_STEPS;
    /* A recipe that gives its rate has a schedule of its own. */
    bool is_tuned = recipe->train.open.lr && !is_trial;
    bool wants_rollout = recipe->train.open.rollout && (is_tuned || recipe->train.rollout_share < 1);
    sample_counts samples = {0};
    if (recipe->train.open.steps || is_tuned || wants_rollout)
        samples = count_all_samples(job);

    if (recipe->train.open.steps && samples.all > 0)
        choose_length(ctx, recipe, samples.all);
    if (wants_rollout)
        choose_rollout(ctx, job, &samples);
    if (recipe->train.open.optimiser && !is_trial)
        choose_optimiser(ctx, job);
    if (recipe->train.open.schedule && is_tuned && recipe->train.cosine_steps < 0)
        choose_schedule(ctx, recipe);
    if (recipe->train.open.teacher && is_tuned)
        choose_teacher(ctx, job, planned_base != NULL, samples.all);

    if (!recipe->train.open.lr)
        return;
    choose_rate(ctx, job, planned_base ? planned_base : tl_json_own(ctx, tl_defaults_training_of(job->base)));
    if (samples.all > 0 && samples.all < SHORT_RECORD)
        spare_short_record(ctx, recipe, samples.all);
}

bool tl_defaults_test_rate(const tl_job *job)
{
    const tl_recipe *recipe = job->recipe;
    return job->base && job->purpose != TL_RESUME && !recipe->of_extension && recipe->train.open.lr &&
           tl_defaults_length(recipe) >= TL_FEWEST_TESTED_STEPS;
}
