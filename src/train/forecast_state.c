#include "train/forecast_state.h"

#include "job/defaults.h"
#include "loader/integrity.h"

static const json_t *stored_field(const tl_job *job, const char *key)
{
    return job->purpose == TL_RESUME ? tl_json_at(job->base->description, key) : NULL;
}

static tl_samples load_times(tl_ctx *ctx, const json_t *times)
{
    tl_samples samples = {.times = TL_NEW(ctx, int64_t, json_array_size(times)),
                          .count = json_array_size(times)};
    for (size_t i = 0; i < samples.count; i++)
        samples.times[i] = json_integer_value(json_array_get(times, i));
    return samples;
}

json_t *tl_samples_json(tl_samples samples)
{
    json_t *times = json_array();
    for (size_t i = 0; i < samples.count; i++)
        json_array_append_new(times, json_integer(samples.times[i]));
    return times;
}

tl_forecast_state tl_forecast_state_load(tl_ctx *ctx, const tl_job *job)
{
    tl_forecast_state state = {.new_graph = json_is_true(stored_field(job, "new_graph")),
                               .new_noise = json_is_true(stored_field(job, "new_noise")),
                               .chosen_for_validation = (json_t *)stored_field(job, "chosen_for_validation"),
                               .cannot_train = json_string_value(stored_field(job, "cannot_train")),
                               .cannot_rebuild = json_string_value(stored_field(job, "cannot_rebuild"))};
    for (size_t d = 0; d < job->n_domains; d++)
        state.probed[d] = load_times(ctx, json_array_get(stored_field(job, "probed_samples"), d));
    return state;
}

tl_dates_read tl_forecast_state_dates_read(tl_ctx *ctx, const tl_job *job, size_t domain)
{
    const json_t *record = json_array_get(stored_field(job, "dates_read"), domain);
    const json_t *ends = tl_json_at(record, "validated");
    tl_period *validated = NULL;
    if (ends) {
        validated = TL_NEW(ctx, tl_period, 1);
        validated->first = json_integer_value(json_array_get(ends, 0));
        validated->last = json_integer_value(json_array_get(ends, 1));
    }
    return (tl_dates_read){
        .stored = record != NULL, .checksums = tl_json_at(record, "checksums"), .validated = validated};
}

static json_t *dates_read_json(const tl_domain *domain)
{
    json_t *validated = NULL;
    if (domain->validated.first != INT64_MIN)
        validated =
            json_pack("[II]", (json_int_t)domain->validated.first, (json_int_t)domain->validated.last);
    return json_pack("{so so*}", "checksums", tl_integrity_json(&domain->source), "validated", validated);
}

void tl_forecast_state_store(const tl_forecast_state *state, const tl_job *job, json_t *fields)
{
    json_object_update_new(fields, json_pack("{sb ss* ss*}", "new_graph", state->new_graph, "cannot_train",
                                             state->cannot_train, "cannot_rebuild", state->cannot_rebuild));
    json_object_set(fields, "chosen_for_validation", state->chosen_for_validation);
    if (state->new_noise)
        json_object_set_new(fields, "new_noise", json_true());

    if (job->base && job->recipe->train.steps == 0)
        json_object_set_new(fields, TL_BASE_TRAINING, tl_defaults_training_of(job->base));

    json_t *dates_read = json_array();
    for (size_t d = 0; d < job->n_domains; d++)
        json_array_append_new(dates_read, dates_read_json(&job->domains[d]));
    json_object_set_new(fields, "dates_read", dates_read);

    if (state->probed[0].count == 0)
        return;
    json_t *probed = json_array();
    for (size_t d = 0; d < job->n_domains; d++)
        json_array_append_new(probed, tl_samples_json(state->probed[d]));
    json_object_set_new(fields, "probed_samples", probed);
}

const json_t *tl_forecast_state_fork_settings(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings)
{
    const json_t *keys = tl_json_at(base->description, "chosen_for_validation");
    json_t *all = tl_json_own(ctx, json_object());
    for (size_t i = 0; i < json_array_size(keys); i++)
        json_object_set_new(all, json_string_value(json_array_get(keys, i)), json_string("auto"));
    json_object_update(all, (json_t *)settings);
    return all;
}
