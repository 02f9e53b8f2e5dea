#include "nowcast/nowcaster.h"

#include "base/text.h"
#include "checkpoint/collective.h"
#include "job/placement.h"
#include "nowcast/settings.h"

/* The settings that train the part. */
static const char *settings_for(tl_ctx *ctx, int part)
{
    if (!tl_part_is_aligner(part))
        return tl_format(ctx, "nowcast.part=%s", tl_part_name(ctx, part));
    return tl_format(ctx, "nowcast.part=alignment nowcast.constraint=%s",
                     tl_constraints[part - TL_ALIGNER].name);
}

void tl_nowcaster_require_part(tl_ctx *ctx, const tl_nowcaster *nowcaster, int part)
{
    const tl_part_state *learned = &nowcaster->model->parts.items[part];
    const char *name = tl_part_name(ctx, part), *settings = settings_for(ctx, part);
    if (!tl_require(ctx, learned->quantity, "%s has no trained %s; tl-warmstart it with %s", nowcaster->path,
                    name, settings))
        return;
    tl_check(ctx, learned->usable,
             "the VAE of %s has changed since its %s was trained; tl-warmstart it with %s", nowcaster->path,
             name, settings);

    /* The VAE serves any quantity, pixel size and time step. */
    if (part == TL_VAE)
        return;
    const char *quantity = tl_echoes[nowcaster->domain.radar->echo].name;
    tl_check(ctx, tl_equal(learned->quantity, quantity),
             "the %s of %s learned %s, and the data is %s; tl-warmstart it on this data with %s", name,
             nowcaster->path, learned->quantity, quantity, settings);

    double km = tl_nowcast_settings(nowcaster->recipe)->nowcast.pixel_km;
    double learned_km = isnan(learned->pixel_km) ? km : learned->pixel_km;
    int64_t learned_timestep = learned->timestep > 0 ? learned->timestep : nowcaster->timestep;
    tl_check(ctx, learned_km == km && learned_timestep == nowcaster->timestep,
             "the %s of %s learned nowcast.pixel_km=%g and nowcast.timestep=%s; set those, or tl-warmstart "
             "it with %s",
             name, nowcaster->path, learned_km, tl_duration_label((double)learned_timestep).text, settings);
}

static tl_recipe *recipe_of_one_domain(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings)
{
    tl_recipe *recipe =
        tl_recipe_new(ctx, settings, tl_json_at(base->description, "recipe"), TL_OF_MODEL | TL_OF_RUN);
    if (recipe && recipe->n_domains > 1)
        tl_fail_usage(ctx, "there are several domains, such as %s and %s; choose one with --domain",
                      recipe->domains[0].name, recipe->domains[1].name);
    return tl_ok(ctx) ? recipe : NULL;
}

tl_nowcaster *tl_nowcaster_load(tl_ctx *ctx, const char *path, const json_t *settings, const char *domain)
{
    const tl_checkpoint *base =
        tl_checkpoint_open_collective(ctx, tl_nowcast_checkpoint_open, path, settings);
    if (!base)
        return NULL;
    if (domain)
        settings = tl_domain_choose(ctx, settings, tl_json_at(base->description, "recipe"), domain);
    tl_recipe *recipe = recipe_of_one_domain(ctx, base, settings);
    if (!recipe)
        return NULL;

    const bool none_trained[TL_NOWCAST_PARTS] = {0};
    tl_placement on = tl_placement_of_recipe(ctx, recipe, false);
    tl_nowcast_model *model = tl_nowcast_model_new(ctx, recipe, base, settings, none_trained, on);
    tl_radar_options reading =
        tl_nowcast_domain_options(ctx, recipe->domains, settings, tl_json_at(base->description, "recipe"));
    if (!tl_ok(ctx))
        return NULL;

    tl_nowcaster *nowcaster = TL_NEW(ctx, tl_nowcaster, 1);
    *nowcaster = (tl_nowcaster){.path = base->path,
                                .run_id = tl_json_string(base->description, "run_id", ""),
                                .recipe = recipe,
                                .context = tl_nowcast_settings(recipe)->nowcast.context,
                                .frames = tl_nowcast_settings(recipe)->nowcast.frames,
                                .crop = tl_nowcast_settings(recipe)->nowcast.crop,
                                .timestep = tl_nowcast_settings(recipe)->nowcast.timestep,
                                .reading = reading,
                                .model = model,
                                .checkpoint = base};

    tl_network_lay_out(ctx, &model->network, on);
    tl_network_place(ctx, &model->network);
    tl_nowcast_model_bind(ctx, model);
    tl_nowcast_model_load(ctx, model, base, NULL);
    /* A VAE that has changed has no statistics, which tl_nowcaster_on explains. */
    if (model->parts.items[TL_DENOISER].usable)
        tl_nowcast_model_place_statistics(ctx, model);
    return tl_ok(ctx) ? nowcaster : NULL;
}

tl_nowcaster *tl_nowcaster_on(tl_ctx *ctx, const tl_nowcaster *loaded, const tl_radar *radar)
{
    const tl_nowcast_domain *domain = tl_nowcast_domains_of(ctx, loaded->recipe, &radar);
    if (!domain)
        return NULL;

    tl_nowcaster *nowcaster = tl_duplicate(ctx, loaded, 1, sizeof *loaded);
    nowcaster->domain = *domain;
    nowcaster->timestep = tl_nowcast_settings(loaded->recipe)->nowcast.timestep;
    if (!tl_nowcast_model_evolves(nowcaster->model)) {
        tl_nowcaster_require_part(ctx, nowcaster, TL_VAE);
        tl_nowcaster_require_part(ctx, nowcaster, TL_DENOISER);
    } else if (nowcaster->model->parts.items[TL_EVOLUTION].quantity) {
        /* Before it has learned any quantity, it extrapolates whichever it is given. */
        tl_nowcaster_require_part(ctx, nowcaster, TL_EVOLUTION);
    }
    return tl_ok(ctx) ? nowcaster : NULL;
}

tl_nowcaster *tl_nowcaster_open(tl_ctx *ctx, const char *path, const json_t *settings, const char *domain)
{
    const tl_nowcaster *loaded = tl_nowcaster_load(ctx, path, settings, domain);
    if (!loaded)
        return NULL;
    return tl_nowcaster_on(ctx, loaded,
                           tl_radar_open(ctx, loaded->recipe->domains->dataset, loaded->reading));
}
