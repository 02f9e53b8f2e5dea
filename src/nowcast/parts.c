#include "nowcast/parts.h"

#include "nowcast/settings.h"

#include <math.h>

const char *tl_part_name(tl_ctx *ctx, int part)
{
    static const char *const names[] = {[TL_VAE] = "vae",
                                        [TL_DISCRIMINATOR] = "discriminator",
                                        [TL_DENOISER] = "denoiser",
                                        [TL_EVOLUTION] = "evolution"};
    if (!tl_part_is_aligner(part))
        return names[part];
    return tl_format(ctx, "alignment.%s", tl_constraints[part - TL_ALIGNER].name);
}

tl_part_state tl_part_learned(const tl_recipe *recipe, tl_echo echo, int64_t steps)
{
    return (tl_part_state){.present = true,
                           .usable = true,
                           .steps = steps,
                           .quantity = tl_echoes[echo].name,
                           .timestep = tl_nowcast_settings(recipe)->nowcast.timestep,
                           .pixel_km = tl_nowcast_settings(recipe)->nowcast.pixel_km};
}

static tl_part_state load_part(const json_t *stored)
{
    return (tl_part_state){.present = stored != NULL,
                           .usable = json_is_true(tl_json_at(stored, "usable")),
                           .steps = tl_json_int(stored, "steps", 0),
                           .quantity = tl_json_string(stored, "quantity", NULL),
                           .timestep = tl_json_int(stored, "timestep_seconds", 0),
                           .pixel_km = tl_json_number(stored, "pixel_km", NAN)};
}

static json_t *part_json(const tl_part_state *part)
{
    json_t *json = json_pack("{sI sb ss*}", "steps", (json_int_t)part->steps, "usable", part->usable,
                             "quantity", part->quantity);
    if (part->timestep > 0)
        json_object_set_new(json, "timestep_seconds", json_integer(part->timestep));
    if (!isnan(part->pixel_km))
        json_object_set_new(json, "pixel_km", json_real(part->pixel_km));
    return json;
}

static double *load_numbers(tl_ctx *ctx, const json_t *list)
{
    double *numbers = TL_NEW(ctx, double, json_array_size(list));
    for (size_t i = 0; i < json_array_size(list); i++)
        numbers[i] = json_number_value(json_array_get(list, i));
    return numbers;
}

static json_t *numbers_json(const double *numbers, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, tl_json_real(numbers[i]));
    return list;
}

static tl_latent_statistics load_latents(tl_ctx *ctx, const json_t *stored)
{
    if (!stored)
        return (tl_latent_statistics){0};
    const json_t *mean = tl_json_at(stored, "mean"), *deviation = tl_json_at(stored, "deviation");
    bool paired = json_array_size(mean) == json_array_size(deviation);
    return (tl_latent_statistics){.channels = paired ? json_array_size(mean) : 0,
                                  .mean = load_numbers(ctx, mean),
                                  .deviation = load_numbers(ctx, deviation)};
}

tl_parts tl_parts_load(tl_ctx *ctx, const json_t *description)
{
    const json_t *stored = tl_json_at(description, TL_NOWCASTER);
    const json_t *anticipation = tl_json_at(stored, "anticipation");
    tl_parts parts = {.latents = load_latents(ctx, tl_json_at(stored, "latents")),
                      .anticipation = {.measured = anticipation != NULL,
                                       .ratio = tl_json_number(anticipation, "ratio", NAN),
                                       .spread = tl_json_number(anticipation, "spread", NAN)}};
    for (int part = 0; part < TL_NOWCAST_PARTS; part++)
        parts.items[part] = load_part(json_object_get(tl_json_at(stored, "parts"), tl_part_name(ctx, part)));
    return parts;
}

void tl_parts_store(tl_ctx *ctx, const tl_parts *parts, json_t *description)
{
    json_t *items = json_object();
    for (int part = 0; part < TL_NOWCAST_PARTS; part++)
        if (parts->items[part].present)
            json_object_set_new(items, tl_part_name(ctx, part), part_json(&parts->items[part]));
    json_t *stored = json_pack("{so}", "parts", items);

    const tl_latent_statistics *latents = &parts->latents;
    if (latents->mean)
        json_object_set_new(stored, "latents",
                            json_pack("{so so}", "mean", numbers_json(latents->mean, latents->channels),
                                      "deviation", numbers_json(latents->deviation, latents->channels)));
    if (parts->anticipation.measured)
        json_object_set_new(stored, "anticipation",
                            json_pack("{so so}", "ratio", tl_json_real(parts->anticipation.ratio), "spread",
                                      tl_json_real(parts->anticipation.spread)));
    json_object_set_new(description, TL_NOWCASTER, stored);
}
