#include "nowcast/ancestry.h"

#include "base/text.h"
#include "nowcast/parts.h"
#include "nowcast/settings.h"

/* A sample has the time of its first frame. The VAE's samples are single frames. */
void tl_nowcast_span(const tl_sample_span *span, json_t *rows)
{
    const tl_recipe *recipe = span->recipe;
    const tl_domain_recipe *domain = &recipe->domains[span->domain];
    int frames =
        tl_equal(tl_nowcast_settings(recipe)->nowcast.part, "vae")
            ? 1
            : tl_nowcast_settings(recipe)->nowcast.context + tl_nowcast_settings(recipe)->nowcast.frames;
    const json_t *parts = tl_json_at(span->description, TL_NOWCASTER ".parts");
    const json_t *quantity =
        tl_json_at(parts, tl_json_at(parts, "vae") ? "vae.quantity" : "evolution.quantity");
    bool simulated = tl_json_has(quantity, tl_echoes[TL_BRIGHTNESS].name);

    tl_trainer trainer = {.run_id = tl_json_string(span->description, "run_id", NULL),
                          .domain = domain->name,
                          .part = tl_nowcast_settings(recipe)->nowcast.part,
                          .simulation = simulated ? domain->dataset : NULL,
                          .held_out = domain->validate ? domain->validate : recipe->split.validate};
    tl_training_dates_add(
        rows, trainer,
        tl_ancestry_widen(span, 0, (frames - 1) * (double)tl_nowcast_settings(recipe)->nowcast.timestep));
}

json_t *tl_nowcast_training_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    return tl_ancestry_all_dates(ctx, checkpoint, tl_nowcast_span);
}

tl_leakage tl_leakage_of_nowcaster(tl_ctx *ctx, const tl_checkpoint *checkpoint, const char *name,
                                   tl_scored scored)
{
    return tl_leakage_of_dates(ctx, tl_nowcast_training_dates(ctx, checkpoint), name, scored);
}
