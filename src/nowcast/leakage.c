#include "nowcast/leakage.h"

void tl_leakage_of_nowcasts(tl_ctx *ctx, tl_training *t, const tl_stock *stocks)
{
    const tl_recipe *recipe = t->job->recipe;
    tl_scope scope = tl_scope_open(ctx);
    json_t *own = tl_json_own(ctx, json_array());
    tl_scored validated[TL_MAX_DOMAINS] = {0};
    for (size_t d = 0; tl_ok(ctx) && d < recipe->n_domains && stocks[d].coverage; d++) {
        const tl_radar *radar = stocks[d].coverage->radar;
        const tl_period *validate =
            recipe->domains[d].validate ? recipe->domains[d].validate : recipe->split.validate;
        tl_scored trained =
            tl_event_dates(ctx, radar, stocks[d].trained_on.events, stocks[d].trained_on.count);
        validated[d] = tl_event_dates(ctx, radar, stocks[d].held_out.events, stocks[d].held_out.count);

        /* SEVIR's events are places of their own, so one that is held out may share its hours with others. */
        tl_trainer trainer = {t->run->id, recipe->domains[d].name, recipe->nowcast.part, trained.simulation,
                              radar->echo == TL_VIL ? validate : NULL};
        tl_dates_add_all(ctx, own, trainer, trained.periods, validate);
    }
    tl_leakage_of_run(ctx, t, own, validated);
    tl_scope_close(ctx, scope);
}
