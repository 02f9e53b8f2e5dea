#include "train/intake.h"

#include "job/data_dates.h"
#include "job/samples.h"
#include "loader/integrity.h"
#include "loader/preflight.h"
#include "train/forecast_state.h"

/* Whether a split comes from an Anemoi run, whose start and end are often far beyond its data. `own` is the
 * domain's own period, or NULL. */
static bool comes_from_anemoi(const tl_job *job, const char *key, const tl_period *own)
{
    return job->purpose == TL_FORK && !job->base->file && !own && !json_object_get(job->settings, key);
}

tl_samples tl_intake_training_samples(tl_ctx *ctx, tl_training *t, size_t index)
{
    const tl_job *job = t->job;
    const tl_domain *domain = &job->domains[index];
    const char *key;
    const tl_period *train = tl_job_period(ctx, job, domain, false, &key);
    if (job->recipe->train.steps == 0 && !train)
        return (tl_samples){0};

    tl_samples all = tl_job_training_samples(ctx, job, domain, job->recipe->train.rollout);
    tl_samples samples = {.times = all.times, .steps = all.steps};
    tl_period allowed = tl_task_sampled_period(t, index);
    for (size_t i = 0; i < all.count; i++)
        if (all.times[i] >= allowed.first && all.times[i] <= allowed.last)
            samples.times[samples.count++] = all.times[i];
    tl_task_record_samples(ctx, t, index, samples.times, samples.count);
    if (!tl_ok(ctx))
        return samples;

    bool is_new = job->purpose != TL_RESUME;
    if (is_new && train)
        tl_preflight_coverage(ctx, &domain->source,
                              tl_data_dates_narrow(ctx, job->recipe, domain->recipe, *train), samples, key,
                              comes_from_anemoi(job, "split.train", domain->recipe->train));

    tl_dates_read before = tl_forecast_state_dates_read(ctx, job, index);
    if (before.stored) {
        tl_integrity_use_dates(ctx, &domain->source, samples);
        tl_preflight_resume(ctx, &domain->source, before.checksums);
    } else {
        tl_preflight_samples(ctx, &domain->source, samples, is_new ? "split.train" : NULL);
    }
    return samples;
}

/* At most `wanted` samples, evenly spread. 0 gives all. */
static tl_samples thinned(tl_ctx *ctx, tl_samples samples, size_t wanted)
{
    if (wanted == 0 || wanted >= samples.count)
        return samples;
    tl_samples kept = {.times = TL_NEW(ctx, int64_t, wanted), .count = wanted, .steps = samples.steps};
    for (size_t i = 0; i < wanted; i++)
        kept.times[i] = samples.times[i * samples.count / wanted];
    return kept;
}

static tl_validation_samples choose_sound(tl_ctx *ctx, const tl_job *job, const tl_source *source,
                                          tl_samples all)
{
    size_t validated = (size_t)job->recipe->train.validate_samples,
           compared = (size_t)job->recipe->train.compare_samples;
    size_t most = validated > 0 ? TL_MAX(validated, compared) : 0;
    /* Twice as many are screened for a comparison, which may have few, so that damage leaves enough. */
    tl_samples sound = thinned(ctx, all, compared > 0 && most > 0 ? TL_MAX(2 * most, 8) : most);
    tl_preflight_keep_intact(ctx, source, &sound, job->purpose != TL_RESUME ? "split.validate" : NULL);

    sound = thinned(ctx, sound, most);
    return (tl_validation_samples){.validated = thinned(ctx, sound, validated),
                                   .compared =
                                       compared > 0 ? thinned(ctx, sound, compared) : (tl_samples){0}};
}

tl_validation_samples tl_intake_validation_samples(tl_ctx *ctx, const tl_job *job, size_t index)
{
    tl_domain *domain = &job->domains[index];
    const tl_source *source = &domain->source;
    const char *key;
    const tl_period *asked = tl_job_period(ctx, job, domain, true, &key);
    if (!tl_ok(ctx) || !asked)
        return (tl_validation_samples){0};

    /* A resumed run keeps to its dates, since scores of a dataset that has grown could not be compared. */
    const tl_period *before = tl_forecast_state_dates_read(ctx, job, index).validated;
    tl_period period = before ? *before : *asked;
    tl_samples samples =
        tl_source_samples(ctx, source, period, NULL, tl_schedule_validated_steps(job->recipe), key);
    if (!tl_ok(ctx))
        return (tl_validation_samples){0};
    domain->validated.first = samples.times[0] - (source->input_times - 1) * source->timestep;
    domain->validated.last = samples.times[samples.count - 1] + samples.steps * source->timestep;

    /* Gaps cost more of the long forecasts that a comparison asks for, which is no fault of the data. */
    bool are_longer = job->recipe->train.compare_samples > 0 && samples.steps > job->recipe->train.rollout;
    if (job->purpose != TL_RESUME)
        tl_preflight_coverage(
            ctx, source, period,
            are_longer ? tl_source_samples(ctx, source, period, NULL, job->recipe->train.rollout, key)
                       : samples,
            key, comes_from_anemoi(job, "split.validate", domain->recipe->validate));
    return choose_sound(ctx, job, source, samples);
}

tl_samples tl_intake_closing_samples(tl_ctx *ctx, const tl_job *job, size_t index, int steps, size_t most)
{
    const tl_domain *domain = &job->domains[index];
    tl_samples all =
        tl_source_samples(ctx, &domain->source, domain->validated, NULL, steps, "split.validate");
    tl_samples sound = thinned(ctx, all, most);
    tl_preflight_screen_rest(ctx, &domain->source, &sound);
    return sound;
}

tl_screener tl_intake_screener(const tl_job *job, int screeners)
{
    return (tl_screener){job->rank % screeners, screeners};
}

tl_batch_readings tl_intake_watch(tl_ctx *ctx, const tl_job *job, tl_loader *loader, int64_t samples)
{
    size_t per_rank = (size_t)(samples * tl_loader_states(loader)), count = (size_t)job->ranks * per_rank;
    tl_batch_readings readings = {.items = TL_NEW(ctx, tl_reading, count),
                                  .count = count,
                                  .per_rank = per_rank,
                                  .screeners = tl_loader_draws(loader)->screener.count};
    tl_loader_record(loader, readings.items + (size_t)job->rank * per_rank);
    return readings;
}

/* Gives all ranks one whole reading of each state, in the place of its first screener's. The others become
 * unused, like those that a rank with fewer samples leaves. */
static void collect(tl_ctx *ctx, tl_loader *loader, tl_batch_readings readings)
{
    tl_loader_record(loader, NULL);
    tl_reading_share(ctx, readings.items, readings.count);
    for (size_t i = 0; i < readings.count; i++) {
        size_t screener = i / readings.per_rank % (size_t)readings.screeners;
        if (screener == 0)
            continue;
        tl_reading_join(&readings.items[i - screener * readings.per_rank], &readings.items[i]);
        readings.items[i] = (tl_reading){0};
    }
}

void tl_intake_require_sound(tl_ctx *ctx, const tl_source *source, tl_loader *loader,
                             tl_batch_readings readings)
{
    collect(ctx, loader, readings);
    for (const tl_reading *r = readings.items; tl_ok(ctx) && r < readings.items + readings.count; r++)
        if (r->made)
            tl_integrity_require(ctx, source, r);
}

static void require_a_sample(tl_ctx *ctx, const tl_source *source, tl_samples samples,
                             const tl_damage *damage)
{
    for (size_t s = 0; s < samples.count; s++)
        if (tl_integrity_is_intact(source, samples.times[s], samples.steps))
            return;
    tl_source_refuse_damage(ctx, source, damage, ", and no sample is left");
}

bool tl_intake_accept_batch(tl_ctx *ctx, tl_training *t, size_t domain, tl_loader *loader,
                            tl_batch_readings readings)
{
    const tl_source *source = &t->job->domains[domain].source;
    collect(ctx, loader, readings);

    const tl_damage *damage = NULL;
    for (const tl_reading *r = readings.items; tl_ok(ctx) && r < readings.items + readings.count; r++) {
        if (r->damage.kind) {
            damage = &r->damage;
            tl_loader_halt(loader);
        }
        if (r->made)
            tl_integrity_record(ctx, source, r, true);
    }
    tl_integrity_limit_damage(ctx, source);

    if (damage) {
        require_a_sample(ctx, source, tl_loader_draws(loader)->samples, damage);
        tl_loader_restart(ctx, loader, (t->turns.taken[domain] - 1) * t->job->recipe->train.batch);
        return false;
    }

    size_t damaged = 0;
    for (size_t d = 0; d < t->job->n_domains; d++)
        damaged += tl_integrity_damaged_count(&t->job->domains[d].source);
    if (damaged > 0)
        tl_journal_log(ctx, t->run->journal, "data/damaged_dates", t->state->step + 1, (double)damaged);
    return true;
}

void tl_intake_list_damage(tl_ctx *ctx, tl_training *t)
{
    tl_scope scope = tl_scope_open(ctx);
    json_array_clear(t->state->damaged_dates);
    for (size_t d = 0; d < t->job->n_domains; d++)
        tl_integrity_list_damage(ctx, &t->job->domains[d].source, t->state->damaged_dates);
    tl_scope_close(ctx, scope);
}
