#include "nowcast/training/defaults.h"

#include "base/text.h"
#include "nowcast/parts.h"
#include "nowcast/settings.h"

enum { EVOLUTION_BATCH = 16 };
static const double evolution_rate = 1e-2, evolution_tuning_rate = 2e-3;

/* Whether the user has set a key that only PreDiff reads. */
static bool describes_prediff(const json_t *settings)
{
    static const char *const starts[] = {"vae.", "denoiser.", "alignment.", "nowcast.predicts",
                                         "nowcast.normalise_latents"};
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value)
        for (size_t s = 0; s < TL_COUNT(starts); s++)
            if (tl_after(key, starts[s]) && !json_is_null(value))
                return true;
    return false;
}

static const char *usual_part(const tl_recipe *recipe, const tl_parts *of_base, bool is_prediff)
{
    if (!is_prediff)
        return "evolution";
    /* A run that only imports adds no denoiser, whose size would then be settled. */
    bool takes_denoiser =
        recipe->train.steps > 0 ? of_base->items[TL_VAE].usable : of_base->items[TL_DENOISER].present;
    return takes_denoiser ? "denoiser" : "vae";
}

static void settle_evolution(tl_ctx *ctx, tl_recipe *recipe, const tl_checkpoint *base,
                             const tl_parts *of_base)
{
    if (base && !of_base->items[TL_EVOLUTION].present)
        tl_fail_usage(ctx,
                      "%s is PreDiff, which shares no weights with the evolution network; leave nowcast.part "
                      "out, or train from scratch",
                      base->path);

    if (recipe->train.open.batch)
        recipe->train.batch = EVOLUTION_BATCH;
    if (recipe->train.open.lr)
        recipe->train.lr = of_base->items[TL_EVOLUTION].usable ? evolution_tuning_rate : evolution_rate;
}

static int part_of_prediff(tl_ctx *ctx, const tl_recipe *recipe, const tl_checkpoint *base,
                           const tl_parts *of_base)
{
    const char *part = tl_nowcast_settings(recipe)->nowcast.part;
    if (base && of_base->items[TL_EVOLUTION].present)
        tl_fail_usage(ctx, "%s is an evolution nowcaster, which has no %s; %s", base->path, part,
                      tl_equal(part, "alignment")
                          ? "tl-nowcast --intensity and --intensity-sigmas guide it as it is"
                          : "leave nowcast.part out, or train PreDiff from scratch");
    if (tl_equal(part, "vae"))
        return TL_VAE;

    tl_check(ctx, of_base->items[TL_VAE].usable || recipe->train.steps == 0,
             "the %s learns from latents, and there is no trained VAE; train nowcast.part=vae first, and "
             "warm-start from that run",
             part);
    if (tl_equal(part, "denoiser"))
        return TL_DENOISER;
    return TL_ALIGNER + tl_constraint_named(tl_nowcast_settings(recipe)->nowcast.constraint);
}

int tl_nowcast_defaults_settle(tl_ctx *ctx, tl_recipe *recipe, const tl_checkpoint *base,
                               const json_t *settings)
{
    tl_parts of_base = tl_parts_load(ctx, base ? base->description : NULL);
    const char **part = &tl_nowcast_settings(recipe)->nowcast.part;
    if (tl_equal(*part, "auto")) {
        bool is_prediff = base ? !of_base.items[TL_EVOLUTION].present : describes_prediff(settings);
        *part = usual_part(recipe, &of_base, is_prediff);
    }

    if (!tl_equal(*part, "evolution"))
        return part_of_prediff(ctx, recipe, base, &of_base);
    settle_evolution(ctx, recipe, base, &of_base);
    return TL_EVOLUTION;
}
