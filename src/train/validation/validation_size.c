#include "train/validation/validation_size.h"

#include "optim/schedule.h"
#include "recipe/anemoi/translate.h"
#include "train/probe.h"

enum { INTERVALS = 10, DAY = 86400 };
/* The comparison with the base has so many forecasts. Fewer would leave nearly everything undecided. */
enum { FEWEST_COMPARED = 6, MOST_COMPARED = 64 };
/* The share of a run's work that all of this may take, and the comparison's share of that. */
static const double share_of_run = 0.1, share_of_comparison = 0.4;
/* A scored step of a forecast, against a step of a training sample. It allows for saving and drawing. */
static const double relative_cost = 0.5;

/* The fewest forecasts of so many steps that any domain's validation dates give. 0 if none has such dates. */
static size_t count_forecasts(const tl_job *job, int steps)
{
    size_t fewest = SIZE_MAX;
    for (const tl_domain *domain = job->domains; domain < job->domains + job->n_domains; domain++) {
        /* What is wrong with the dates is reported when the samples are chosen. */
        tl_ctx quiet = {0};
        const char *key;
        const tl_period *period = tl_job_period(&quiet, job, domain, true, &key);
        size_t count =
            period ? tl_source_samples(&quiet, &domain->source, *period, NULL, steps, key).count : SIZE_MAX;
        fewest = TL_MIN(fewest, count);
        tl_ctx_close(&quiet);
    }
    return fewest == SIZE_MAX ? 0 : fewest;
}

/* The steps that reach a day ahead, or fewer if the dates give few forecasts of that length. */
static int steps_to_a_day(const tl_job *job, size_t usual_count)
{
    int rollout = job->recipe->train.rollout;
    int steps = (int)TL_MIN(tl_divide_up(DAY, job->network->config->timestep), 1000);
    while (steps > rollout && 4 * count_forecasts(job, steps) < usual_count)
        steps -= TL_MAX(steps / 4, 1);
    return TL_MAX(steps, rollout);
}

/* How many steps of forecasts each domain may score in the whole run. */
static double affordable_steps(const tl_recipe *recipe)
{
    enum { LOOKS = 100 };
    double mean_rollout = 0;
    for (int64_t i = 0; i < LOOKS; i++)
        mean_rollout += (double)tl_schedule_rollout(recipe, i * recipe->train.steps / LOOKS) / LOOKS;
    double trained = mean_rollout * recipe->train.steps * recipe->train.batch;
    return share_of_run / (1 - share_of_run) * trained / relative_cost / (double)recipe->n_domains;
}

static double count_validations(const tl_recipe *recipe, int every)
{
    return every > 0 ? (double)tl_divide_up(recipe->train.steps, every) + 1 : 1;
}

/* Each validation comes with a probe. */
static double steps_of_probes(const tl_recipe *recipe, double validations)
{
    return validations * TL_PROBED_SAMPLES * tl_schedule_rollout(recipe, 0);
}

/* The steps of ten validations on one forecast each, and of the smallest comparison. */
static double least_steps(const tl_recipe *recipe, int leads)
{
    return (INTERVALS + 1 + 2 * FEWEST_COMPARED) * (double)leads + steps_of_probes(recipe, INTERVALS + 1);
}

/* A run that is too short for a tenth to go round is shown all the same, if that is cheaper than to validate
 * on every date at its start and its end. */
static bool is_worth_showing(const tl_recipe *recipe, int leads, size_t usual_count)
{
    double on_every_date = 2 * (double)usual_count * tl_schedule_validated_steps(recipe);
    return fmax(affordable_steps(recipe), on_every_date) >= least_steps(recipe, leads);
}

static void choose_interval(tl_recipe *recipe)
{
    if (recipe->train.validate_every >= 0)
        return;
    recipe->train.validate_every = (int)tl_divide_up(recipe->train.steps, INTERVALS);
    /* Patience counts validations, so those of a long run stay as close as usual. */
    if (recipe->train.patience > 0)
        recipe->train.validate_every = TL_MIN(recipe->train.validate_every, TL_USUAL_VALIDATE_EVERY);
}

/* A number of forecasts that the recipe gives may leave no room for longer ones. Anemoi's config states their
 * length. */
static void choose_leads(const tl_job *job, int to_a_day, size_t usual_count)
{
    tl_recipe *recipe = job->recipe;
    if (recipe->train.validate_rollout > 0)
        return;
    int given = recipe->train.validate_samples;
    double forecasts = (double)(given > 0 ? TL_MIN((size_t)given, usual_count) : usual_count);
    double steps = count_validations(recipe, recipe->train.validate_every) * forecasts * to_a_day;
    bool fits = given < 0 || steps <= fmax(affordable_steps(recipe), least_steps(recipe, to_a_day));
    recipe->train.validate_rollout =
        fits && !tl_json_at(job->settings, TL_FROM_CONFIG) ? to_a_day : recipe->train.rollout;
}

static void choose_forecasts(const tl_job *job)
{
    tl_recipe *recipe = job->recipe;
    int leads = recipe->train.validate_rollout;
    double validations = count_validations(recipe, recipe->train.validate_every);
    double forecasts = (affordable_steps(recipe) - steps_of_probes(recipe, validations)) / leads;

    /* Both the base and the model make the compared forecasts. Without a base, one is made for the pictures.
     */
    double compared = fmin(fmax(share_of_comparison * forecasts / 2, FEWEST_COMPARED), MOST_COMPARED);
    if (recipe->train.compare_samples < 0)
        recipe->train.compare_samples = job->base ? (int)compared : 1;
    if (recipe->train.validate_samples >= 0)
        return;

    /* The base makes the forecasts of a validation too, which matters once those outnumber the compared ones.
     */
    double left = forecasts - recipe->train.compare_samples;
    double each = fmin((left - recipe->train.compare_samples) / validations, left / (validations + 1));
    recipe->train.validate_samples = (int)fmin(fmax(each, 1), 1e9);
}

/* The validated forecasts are then among the compared ones, and are the same as without a comparison. */
static void make_compared_a_multiple(tl_recipe *recipe)
{
    int validated = recipe->train.validate_samples;
    if (validated > 0 && validated < recipe->train.compare_samples)
        recipe->train.compare_samples = (int)tl_round_up(recipe->train.compare_samples, validated);
}

static json_t *open_keys(tl_ctx *ctx, const tl_recipe *recipe)
{
    const struct {
        const char *key;
        int value;
    } settings[] = {{"train.validate_every", recipe->train.validate_every},
                    {"train.validate_rollout", recipe->train.validate_rollout},
                    {"train.validate_samples", recipe->train.validate_samples},
                    {"train.compare_samples", recipe->train.compare_samples}};
    json_t *keys = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < TL_COUNT(settings); i++)
        if (settings[i].value < 0)
            json_array_append_new(keys, json_string(settings[i].key));
    return keys;
}

json_t *tl_validation_size_settle(tl_ctx *ctx, const tl_job *job)
{
    tl_recipe *recipe = job->recipe;
    json_t *keys = open_keys(ctx, recipe);
    bool is_asked_for = recipe->train.compare_samples > 0;
    bool may_choose =
        job->purpose != TL_RESUME && (is_asked_for || recipe->train.steps >= TL_FEWEST_SHOWN_STEPS);
    size_t usual_count =
        tl_ok(ctx) && may_choose ? count_forecasts(job, tl_schedule_validated_steps(recipe)) : 0;
    if (usual_count > 0) {
        int leads = recipe->train.validate_rollout > 0 ? recipe->train.validate_rollout
                                                       : steps_to_a_day(job, usual_count);
        if (is_asked_for || is_worth_showing(recipe, leads, usual_count)) {
            choose_interval(recipe);
            choose_leads(job, leads, usual_count);
            choose_forecasts(job);
            if (!is_asked_for)
                make_compared_a_multiple(recipe);
        }
    }

    /* A very short run validates on every date, and compares nothing. */
    recipe->train.validate_samples = TL_MAX(recipe->train.validate_samples, 0);
    recipe->train.compare_samples = TL_MAX(recipe->train.compare_samples, 0);
    return keys;
}

void tl_validation_size_note(tl_ctx *ctx, const tl_job *job, const tl_validation_samples *samples)
{
    size_t validated = 0, compared = 0;
    for (size_t d = 0; d < job->n_domains; d++) {
        validated += samples[d].validated.count;
        compared += samples[d].compared.count;
    }
    if (compared == 0)
        return;

    const tl_recipe *recipe = job->recipe;
    int every = recipe->train.validate_every;
    double hours = (double)(tl_schedule_validated_steps(recipe) * job->network->config->timestep) / 3600;
    bool starts_from_base = job->base && job->purpose != TL_RESUME;
    tl_note(ctx, "validating  %s, on %zu forecast%s to %+g h%s",
            every > 0 ? tl_format(ctx, "every %d steps", every) : "at the end", validated,
            validated == 1 ? "" : "s", hours,
            starts_from_base ? tl_format(ctx, "; the end is compared with the base on %zu", compared) : "");
}
