/* Opening a nowcaster. sampler.c has the rest of nowcaster.h. */
#include "base/text.h"
#include "checkpoint/collective.h"
#include "job/placement.h"
#include "nowcast/checkpoint.h"
#include "nowcast/domain.h"
#include "nowcast/model.h"
#include "parallel/comm.h"

void tl_require_part(tl_ctx *ctx, const tl_nowcaster *nowcaster, int part)
{
    const json_t *own = tl_part_state(ctx, nowcaster->model->state, part);
    const char *name = tl_part_name(ctx, part), *data = tl_echoes[nowcaster->coverage.radar->echo].name,
               *quantity = tl_json_string(own, "quantity", NULL),
               *setting = part < TL_ALIGNER ? tl_format(ctx, "nowcast.part=%s", name)
                                            : tl_format(ctx, "nowcast.part=alignment nowcast.constraint=%s",
                                                        tl_last_part(name));
    tl_check(ctx, quantity, "%s has no trained %s; tl-warmstart it with %s", nowcaster->path, name, setting);
    tl_check(ctx, tl_part_is_usable(ctx, nowcaster->model->state, part),
             "the VAE of %s has changed since its %s was trained; tl-warmstart it with %s", nowcaster->path,
             name, setting);
    tl_check(ctx, part == TL_VAE || tl_json_has(tl_json_at(own, "quantity"), data),
             "the %s of %s learned %s, and the data is %s; tl-warmstart it on this data with %s", name,
             nowcaster->path, quantity, data, setting);
    double km = nowcaster->recipe->nowcast.pixel_km, seconds = (double)nowcaster->timestep,
           own_km = tl_json_number(own, "pixel_km", km),
           own_seconds = tl_json_number(own, "timestep_seconds", seconds);
    tl_check(ctx, part == TL_VAE || (own_km == km && own_seconds == seconds),
             "the %s of %s learned nowcast.pixel_km=%g and nowcast.timestep=%s; set those, or tl-warmstart "
             "it with %s",
             name, nowcaster->path, own_km, tl_duration_label(own_seconds).text, setting);
}

tl_nowcaster *tl_nowcaster_open(tl_ctx *ctx, const char *path, const json_t *settings, const char *domain)
{
    const tl_checkpoint *base =
        tl_checkpoint_open_collective(ctx, tl_nowcast_checkpoint_open, path, settings);
    if (!base)
        return NULL;
    const json_t *stored = tl_json_at(base->description, "recipe");
    settings = domain ? tl_choose_domain(ctx, settings, stored, domain) : settings;
    tl_recipe *recipe = tl_recipe_new(ctx, settings, stored, TL_OF_MODEL | TL_OF_RUN);
    if (!recipe)
        return NULL;
    if (recipe->n_domains > 1)
        tl_fail_usage(ctx, "there are several domains, such as %s and %s; choose one with --domain",
                      recipe->domains[0].name, recipe->domains[1].name);
    tl_placement on = tl_place_recipe(ctx, recipe, false);
    tl_nowcast_model *model =
        tl_nowcast_model_new(ctx, recipe, base, settings, (bool[TL_NOWCAST_PARTS]){0}, on);
    const tl_nowcast_domain *coverage = model ? tl_nowcast_domains_open(ctx, recipe) : NULL;
    if (!coverage)
        return NULL;
    tl_nowcaster *nowcaster = TL_NEW(ctx, tl_nowcaster, 1);
    *nowcaster = (tl_nowcaster){base->path,
                                tl_json_string(base->description, "run_id", ""),
                                recipe,
                                recipe->nowcast.context,
                                recipe->nowcast.frames,
                                recipe->nowcast.crop,
                                recipe->nowcast.timestep,
                                *coverage,
                                model,
                                base};
    tl_require_part(ctx, nowcaster, TL_VAE);
    tl_require_part(ctx, nowcaster, TL_DENOISER);
    tl_network_lay_out(ctx, &model->network, on);
    tl_network_place(ctx, &model->network);
    tl_nowcast_model_bind(ctx, model);
    tl_nowcast_model_load(ctx, model, base, NULL);
    tl_nowcast_model_scale(ctx, model);
    return tl_ok(ctx) ? nowcaster : NULL;
}
