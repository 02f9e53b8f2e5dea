#include "runs/state.h"

#include <math.h>

static void release(void *object)
{
    tl_run_state *state = object;
    tl_ctx_close(&state->validation_memory);
    json_decref(state->comparison);
}

void tl_run_state_set_comparison(tl_run_state *state, json_t *comparison)
{
    json_incref(comparison);
    json_decref(state->comparison);
    state->comparison = comparison;
}

void tl_run_state_set_validation(tl_run_state *state, const tl_validation *validation)
{
    tl_ctx_close(&state->validation_memory);
    state->validation = tl_validation_copy(&state->validation_memory, validation);
}

bool tl_run_state_has_stalled(const tl_run_state *state, const tl_recipe *recipe)
{
    return recipe->train.patience > 0 && state->validations_without_gain >= recipe->train.patience;
}

json_t *tl_best_json(tl_best best)
{
    if (best.step < 0)
        return NULL;
    json_t *json = json_pack("{sI sf}", "step", (json_int_t)best.step, "loss", best.loss);
    if (best.abandoned > 0)
        json_object_set_new(json, "abandoned", json_integer(best.abandoned));
    return json;
}

tl_best tl_best_load(const json_t *stored)
{
    return (tl_best){.step = tl_json_int(stored, "step", -1),
                     .loss = tl_json_number(stored, "loss", INFINITY),
                     .abandoned = tl_json_int(stored, "abandoned", 0)};
}

static json_t *samples_json(const tl_sample_record *record)
{
    if (record->count == 0)
        return json_null();
    json_t *json = json_pack("{sI sI sI}", "first", (json_int_t)record->first, "last",
                             (json_int_t)record->last, "count", (json_int_t)record->count);
    if (record->checksum >= 0)
        json_object_set_new(json, "checksum", json_integer(record->checksum));
    return json;
}

static int64_t integer_at(const json_t *object, const char *key, int64_t otherwise)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

static tl_sample_record load_samples(const json_t *stored)
{
    return (tl_sample_record){.count = (size_t)integer_at(stored, "count", 0),
                              .first = integer_at(stored, "first", INT64_MIN),
                              .last = integer_at(stored, "last", INT64_MAX),
                              .checksum = integer_at(stored, "checksum", -1)};
}

/* NULL before the first probe. */
static json_t *health_json(const tl_health *health)
{
    if (health->step < 0)
        return NULL;
    return json_pack("{sI sf sb sb sf sI sI sb}", "step", (json_int_t)health->step, "loss", health->loss,
                     "sound", health->sound, "diverged", health->diverged, "least", health->least,
                     "least_step", (json_int_t)health->least_step, "unsound_since",
                     (json_int_t)health->unsound_since, "blew_up", health->blew_up);
}

/* Weights that have had no probe are taken to be sound. */
static tl_health load_health(const json_t *stored)
{
    return (tl_health){.step = tl_json_int(stored, "step", -1),
                       .loss = tl_json_number(stored, "loss", 0),
                       .sound = !json_is_false(tl_json_at(stored, "sound")),
                       .diverged = json_is_true(tl_json_at(stored, "diverged")),
                       .least = tl_json_number(stored, "least", INFINITY),
                       .least_step = tl_json_int(stored, "least_step", 0),
                       .unsound_since = tl_json_int(stored, "unsound_since", -1),
                       .blew_up = json_is_true(tl_json_at(stored, "blew_up"))};
}

static json_t *norms_json(const tl_norm_history *history)
{
    json_t *norms = json_array();
    for (int i = 0; i < history->count; i++)
        json_array_append_new(norms, json_real(history->norms[i]));
    return json_pack("{so si}", "norms", norms, "spikes_in_a_row", history->spikes_in_a_row);
}

static tl_norm_history load_norms(const json_t *stored)
{
    const json_t *norms = tl_json_at(stored, "norms");
    size_t count = json_array_size(norms);
    tl_norm_history history = {.spikes_in_a_row = tl_json_int(stored, "spikes_in_a_row", 0)};
    for (size_t i = count - TL_MIN(count, TL_RECENT_NORMS); i < count; i++)
        history.norms[history.count++] = json_number_value(json_array_get(norms, i));
    return history;
}

static void store_dates(const tl_run_dates *dates, json_t *description)
{
    if (!dates->overlaps)
        return;
    json_object_set(description, TL_BASE_DATES, dates->of_base);
    json_object_set(description, TL_RUN_DATES, dates->of_run);
    json_object_set_new(description, "trained_on_validation_dates", tl_leakage_json(dates->leakage));
    json_object_set(description, "validation_overlaps", dates->overlaps);
}

static tl_run_dates load_dates(const json_t *description)
{
    const json_t *verdict = tl_json_at(description, "trained_on_validation_dates");
    tl_run_dates dates = {.of_base = tl_json_at(description, TL_BASE_DATES),
                          .of_run = tl_json_at(description, TL_RUN_DATES),
                          .overlaps = tl_json_at(description, "validation_overlaps"),
                          .leakage = TL_LEAKAGE_UNKNOWN};
    if (verdict)
        dates.leakage = json_is_true(verdict) ? TL_LEAKAGE : TL_NO_LEAKAGE;
    return dates;
}

/* jansson sets no key whose value is NULL. */
json_t *tl_run_state_json(tl_ctx *ctx, const tl_run_state *state)
{
    json_t *description = tl_json_own(ctx, json_object());
    json_object_set_new(description, "run_id", json_string(state->run_id));
    json_object_set_new(description, "device_chose_precision", json_boolean(state->device_chose_precision));
    json_object_set_new(description, "step", json_integer(state->step));
    json_object_set_new(description, "optimiser_step", json_integer(state->optimiser_step));
    json_object_set_new(description, "finished", json_boolean(state->finished));
    if (!isnan(state->loss))
        json_object_set_new(description, "loss", json_real(state->loss));

    json_t *samples = json_array(), *norms = json_array();
    for (size_t d = 0; d < state->n_domains; d++) {
        json_array_append_new(samples, samples_json(&state->samples[d]));
        json_array_append_new(norms, norms_json(&state->spikes.domains[d]));
    }
    json_object_set_new(description, "samples", samples);
    json_object_set_new(description, "gradient_norms", norms);
    json_object_set_new(description, "gradient_spikes", json_integer(state->spikes.count));
    json_object_set_new(description, "probe", health_json(&state->health));
    json_object_set_new(description, "sound_step", json_integer(state->sound_step));

    if (state->validation.step >= 0) {
        json_object_set_new(description, "validation", tl_validation_json(&state->validation));
        json_object_set_new(description, "validations_without_gain",
                            json_integer(state->validations_without_gain));
    }
    json_object_set_new(description, "best", tl_best_json(state->best));
    if (state->finished)
        json_object_set(description, "comparison", state->comparison);

    json_object_set(description, "recipe", state->recipe);
    json_object_set(description, "parent", state->parent);
    json_object_set(description, "tensors", state->tensors);
    json_object_set(description, "damaged_dates", state->damaged_dates);
    store_dates(&state->dates, description);
    return description;
}

tl_run_state *tl_run_state_load(tl_ctx *ctx, const json_t *description)
{
    tl_run_state *state = TL_NEW(ctx, tl_run_state, 1);
    tl_own(ctx, state, release);

    state->run_id = tl_json_string(description, "run_id", "");
    state->device_chose_precision = json_is_true(tl_json_at(description, "device_chose_precision"));
    state->step = tl_json_int(description, "step", 0);
    state->optimiser_step = tl_json_int(description, "optimiser_step", 0);
    state->finished = json_is_true(tl_json_at(description, "finished"));
    state->loss = tl_json_number(description, "loss", NAN);

    const json_t *samples = tl_json_at(description, "samples");
    state->n_domains = TL_MIN(json_array_size(samples), TL_MAX_DOMAINS);
    for (size_t d = 0; d < TL_MAX_DOMAINS; d++) {
        state->samples[d] = load_samples(json_array_get(samples, d));
        state->spikes.domains[d] = load_norms(json_array_get(tl_json_at(description, "gradient_norms"), d));
    }
    state->spikes.count = tl_json_int(description, "gradient_spikes", 0);
    state->health = load_health(tl_json_at(description, "probe"));
    state->sound_step = tl_json_int(description, "sound_step", (int)state->step);

    state->validation = tl_validation_load(ctx, tl_json_at(description, "validation"));
    state->validations_without_gain = tl_json_int(description, "validations_without_gain", 0);
    state->best = tl_best_load(tl_json_at(description, "best"));
    tl_run_state_set_comparison(state, tl_json_at(description, "comparison"));

    state->recipe = tl_json_at(description, "recipe");
    state->parent = tl_json_at(description, "parent");
    state->tensors = tl_json_at(description, "tensors");
    state->damaged_dates = tl_json_at(description, "damaged_dates");
    state->dates = load_dates(description);
    return state;
}

tl_run_state *tl_run_state_new(tl_ctx *ctx)
{
    return tl_run_state_load(ctx, NULL);
}
