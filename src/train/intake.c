#include "train/intake.h"

#include "loader/audit.h"
#include "loader/ledger.h"

/* What a resumed run's checkpoint has of the domain; NULL if it has nothing. */
static const json_t *stored_record(const tl_job *job, size_t domain)
{
    return job->purpose == TL_RESUME
               ? json_array_get(tl_json_at(job->base->description, "dates_read"), domain)
               : NULL;
}

/* Whether a split comes from an Anemoi run, whose start and end are often far beyond its data. `own` is the
 * domain's. */
static bool is_anemois(const tl_job *job, const char *key, const tl_period *own)
{
    return job->purpose == TL_FORK && !job->base->file && !own && !json_object_get(job->settings, key);
}

tl_samples tl_training_samples(tl_ctx *ctx, tl_training *t, size_t index)
{
    const tl_job *job = t->job;
    const tl_domain *domain = &job->domains[index];
    const char *key, *other_key;
    const tl_period *train = tl_period_of(ctx, job, domain, false, &key),
                    *validate = tl_period_of(ctx, job, domain, true, &other_key);
    if (job->recipe->train.steps == 0 && !train)
        return (tl_samples){0};
    if (!train)
        key = validate ? "split.train, which is all but split.validate," : "split.train, which is all dates,";

    tl_samples all =
        tl_source_samples(ctx, &domain->source, train ? *train : (tl_period){INT64_MIN, INT64_MAX},
                          train ? NULL : validate, job->recipe->train.rollout, key);
    tl_samples samples = {all.times, 0, all.steps};
    for (size_t i = 0; i < all.count; i++)
        if (tl_may_sample(t, index, all.times[i]))
            samples.times[samples.count++] = all.times[i];
    tl_record_samples(ctx, t, index, samples.times, samples.count);
    if (!tl_ok(ctx))
        return samples;

    bool is_new = job->purpose != TL_RESUME;
    if (is_new && train)
        tl_check_shortfall(ctx, &domain->source, *train, samples, key,
                           is_anemois(job, "split.train", domain->recipe->train));
    if (stored_record(job, index)) {
        tl_ledger_use(ctx, &domain->source, samples);
        tl_audit_ledger(ctx, &domain->source, tl_json_at(stored_record(job, index), "checksums"));
    } else {
        tl_audit_samples(ctx, &domain->source, samples, is_new ? "split.train" : NULL);
    }
    return samples;
}

tl_samples tl_validation_samples(tl_ctx *ctx, const tl_job *job, size_t index)
{
    tl_domain *domain = &job->domains[index];
    const tl_source *source = &domain->source;
    const char *key;
    const tl_period *asked = tl_period_of(ctx, job, domain, true, &key);
    if (!tl_ok(ctx) || !asked)
        return (tl_samples){0};

    /* Scores of a dataset that has grown could not be compared with the earlier ones. */
    const json_t *before = tl_json_at(stored_record(job, index), "validated");
    tl_period period = before ? (tl_period){json_integer_value(json_array_get(before, 0)),
                                            json_integer_value(json_array_get(before, 1))}
                              : *asked;
    tl_samples samples = tl_source_samples(ctx, source, period, NULL, tl_validated_steps(job->recipe), key);
    if (!tl_ok(ctx))
        return samples;
    domain->validated = (tl_period){samples.times[0] - (source->input_times - 1) * source->timestep,
                                    samples.times[samples.count - 1] + samples.steps * source->timestep};
    bool is_new = job->purpose != TL_RESUME;
    if (is_new)
        tl_check_shortfall(ctx, source, period, samples, key,
                           is_anemois(job, "split.validate", domain->recipe->validate));

    size_t wanted = (size_t)job->recipe->train.validate_samples;
    if (wanted > 0 && wanted < samples.count) {
        for (size_t i = 0; i < wanted; i++)
            samples.times[i] = samples.times[i * samples.count / wanted];
        samples.count = wanted;
    }
    tl_keep_sound_samples(ctx, source, &samples, is_new ? "split.validate" : NULL);
    return samples;
}

tl_screener tl_screener_of(const tl_job *job, int screeners)
{
    return (tl_screener){job->rank % screeners, screeners};
}

tl_batch_readings tl_watch_samples(tl_ctx *ctx, const tl_job *job, tl_loader *loader, int64_t samples)
{
    size_t of_a_rank = (size_t)(samples * tl_loader_states(loader)), count = (size_t)job->ranks * of_a_rank;
    tl_batch_readings readings = {TL_NEW(ctx, tl_reading, count), count, of_a_rank,
                                  tl_loader_draws(loader)->screener.count};
    tl_loader_record(loader, readings.items + (size_t)job->rank * of_a_rank);
    return readings;
}

/* Gives all ranks one whole reading of each state, in the place of its first screener's. The others become
 * unused, like those that a rank with fewer samples leaves. */
static void collect(tl_ctx *ctx, tl_loader *loader, tl_batch_readings readings)
{
    tl_loader_record(loader, NULL);
    tl_share_readings(ctx, readings.items, readings.count);
    for (size_t i = 0; i < readings.count; i++) {
        size_t screener = i / readings.of_a_rank % (size_t)readings.screeners;
        if (screener == 0)
            continue;
        tl_reading_join(&readings.items[i - screener * readings.of_a_rank], &readings.items[i]);
        readings.items[i] = (tl_reading){0};
    }
}

void tl_require_sound_samples(tl_ctx *ctx, const tl_source *source, tl_loader *loader,
                              tl_batch_readings readings)
{
    collect(ctx, loader, readings);
    for (const tl_reading *r = readings.items; tl_ok(ctx) && r < readings.items + readings.count; r++)
        if (r->made)
            tl_require_sound(ctx, source, r);
}

static void require_a_sample(tl_ctx *ctx, const tl_source *source, tl_samples samples,
                             const tl_damage *damage)
{
    for (size_t s = 0; s < samples.count; s++)
        if (tl_is_sound(source, samples.times[s], samples.steps))
            return;
    tl_refuse_damage(ctx, source, damage, ", and no sample is left");
}

bool tl_accept_batch(tl_ctx *ctx, tl_training *t, size_t domain, tl_loader *loader,
                     tl_batch_readings readings)
{
    const tl_source *source = &t->job->domains[domain].source;
    collect(ctx, loader, readings);

    const tl_damage *damage = NULL;
    for (const tl_reading *r = readings.items; tl_ok(ctx) && r < readings.items + readings.count; r++) {
        if (r->damage.flaw) {
            damage = &r->damage;
            tl_loader_halt(loader);
        }
        if (r->made)
            tl_ledger_enter(ctx, source, r, true);
    }
    tl_limit_damage(ctx, source);

    if (damage) {
        require_a_sample(ctx, source, tl_loader_draws(loader)->samples, damage);
        tl_loader_restart(ctx, loader, (t->turns.taken[domain] - 1) * t->job->recipe->train.batch);
        return false;
    }
    size_t damaged = 0;
    for (size_t d = 0; d < t->job->n_domains; d++)
        damaged += tl_damaged_count(&t->job->domains[d].source);
    if (damaged > 0)
        tl_journal_log(ctx, t->run->journal, "data/damaged_dates", t->step + 1, (double)damaged);
    return true;
}

void tl_describe_data(tl_ctx *ctx, tl_training *t)
{
    tl_scope scope = tl_scope_open(ctx);
    json_t *records = json_array(), *damaged = json_array();
    for (const tl_domain *d = t->job->domains; d < t->job->domains + t->job->n_domains; d++) {
        json_t *validated =
            d->validated.first == INT64_MIN
                ? NULL
                : json_pack("[II]", (json_int_t)d->validated.first, (json_int_t)d->validated.last);
        json_array_append_new(
            records, json_pack("{so so*}", "checksums", tl_ledger_json(&d->source), "validated", validated));
        tl_list_damage(ctx, &d->source, damaged);
    }
    json_object_update_new(t->description,
                           json_pack("{so so}", "dates_read", records, "damaged_dates", damaged));
    tl_scope_close(ctx, scope);
}
