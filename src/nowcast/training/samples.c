#include "nowcast/training/samples.h"

#include "nowcast/ancestry.h"
#include "nowcast/settings.h"

/* Keeps the windows that start in the period. */
static void keep_within(tl_clip_windows *windows, tl_period period)
{
    size_t kept = 0;
    for (size_t i = 0; i < windows->count; i++) {
        if (windows->times[i] < period.first || windows->times[i] > period.last)
            continue;
        windows->times[kept] = windows->times[i];
        windows->events[kept] = windows->events[i];
        kept++;
    }
    windows->count = kept;
}

/* `record` is the domain's entry of what tl_nowcast_samples_store wrote. */
static void restore(tl_ctx *ctx, tl_nowcast_samples *samples, const json_t *record)
{
    tl_frame_ledger_restore(ctx, samples->ledger, tl_json_at(record, "checksums"));
    const json_t *validated = tl_json_at(record, "validated");
    if (validated)
        keep_within(&samples->held_out,
                    (tl_period){.first = json_integer_value(json_array_get(validated, 0)),
                                .last = json_integer_value(json_array_get(validated, 1))});
}

void tl_nowcast_samples_store(const tl_nowcast_samples *samples, size_t n_domains, json_t *description)
{
    json_t *records = json_array();
    for (size_t d = 0; d < n_domains; d++) {
        const tl_clip_windows *held_out = &samples[d].held_out;
        json_t *validated = NULL;
        if (held_out->count > 0)
            validated = json_pack("[II]", (json_int_t)held_out->times[0],
                                  (json_int_t)held_out->times[held_out->count - 1]);
        json_array_append_new(records,
                              json_pack("{so so*}", "checksums", tl_frame_ledger_json(samples[d].ledger),
                                        "validated", validated));
    }
    json_object_set_new(description, "frames_read", records);
}

tl_nowcast_samples tl_nowcast_samples_open(tl_ctx *ctx, tl_training *t, const tl_nowcast_model *model,
                                           int part, const tl_nowcast_domain *domain, size_t index,
                                           tl_nowcast_caches caches)
{
    const tl_recipe *recipe = model->recipe;
    tl_nowcast_samples samples = {.domain = domain, .ledger = tl_frame_ledger_new(ctx, domain)};
    samples.ahead = tl_read_ahead_new(ctx, domain, caches.ahead);
    samples.frames = tl_frame_cache_new(ctx, recipe, domain, samples.ahead, samples.ledger, caches.frames);
    if (tl_part_learns_from_latents(part))
        samples.latents = tl_latent_cache_new(ctx, model, domain, samples.frames, caches.latents);

    int length = part == TL_VAE ? 1
                                : tl_nowcast_settings(recipe)->nowcast.context +
                                      tl_nowcast_settings(recipe)->nowcast.frames;
    samples.trained_on = tl_clip_windows_find(ctx, recipe, index, domain->radar, length, tl_is_trained_on);
    samples.held_out = tl_clip_windows_find(ctx, recipe, index, domain->radar, length, tl_is_held_out);
    tl_check(
        ctx, samples.trained_on.count > 0,
        "domains.%s has no %d frames in a row, %s apart, in the events to train on%s; give more data, "
        "or change the split",
        domain->name, length, tl_duration_label((double)tl_nowcast_settings(recipe)->nowcast.timestep).text,
        domain->n_held_out > 0 ? " (an event that touches the dates to validate on is held out whole)" : "");

    keep_within(&samples.trained_on, tl_task_sampled_period(t, index));
    tl_task_record_samples(ctx, t, index, samples.trained_on.times, samples.trained_on.count);
    if (t->job->purpose == TL_RESUME)
        restore(ctx, &samples, json_array_get(tl_json_at(t->job->base->description, "frames_read"), index));
    return samples;
}

tl_run_dates tl_nowcast_samples_leakage(tl_ctx *ctx, const tl_training *t, const tl_nowcast_samples *samples,
                                        size_t n_domains)
{
    const tl_recipe *recipe = t->job->recipe;
    json_t *own = tl_json_own(ctx, json_array());
    tl_scored validated[TL_MAX_DOMAINS] = {0};
    for (size_t d = 0; tl_ok(ctx) && d < n_domains; d++) {
        const tl_radar *radar = samples[d].domain->radar;
        const tl_period *validate =
            recipe->domains[d].validate ? recipe->domains[d].validate : recipe->split.validate;
        tl_scored trained =
            tl_event_dates(ctx, radar, samples[d].trained_on.events, samples[d].trained_on.count);
        validated[d] = tl_event_dates(ctx, radar, samples[d].held_out.events, samples[d].held_out.count);

        /* SEVIR's events are places of their own, so one that is held out may share its hours with others. */
        tl_trainer trainer = {.run_id = t->run->id,
                              .domain = recipe->domains[d].name,
                              .part = tl_nowcast_settings(recipe)->nowcast.part,
                              .simulation = trained.simulation,
                              .held_out = radar->echo == TL_VIL ? validate : NULL};
        tl_training_dates_add_all(ctx, own, trainer, trained.periods, validate);
    }
    return tl_leakage_of_run(ctx, t->job, t->run->id, tl_nowcast_span, own, validated);
}
