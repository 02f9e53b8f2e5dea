#include "nowcast/domain.h"

#include "base/text.h"
#include "nowcast/settings.h"

#include <math.h>

/* In mm/h: where the scale turns from linear to logarithmic, and its top. */
static const float light_rain = 0.2F, heavy_rain = 100;
/* SEVIR stores VIL in bytes. */
static const float most_vil = 255;

float tl_level_of(tl_echo echo, float value)
{
    if (!(value > 0))
        return 0;
    if (echo == TL_RAIN_RATE)
        return log1pf(value / light_rain) / log1pf(heavy_rain / light_rain);
    return echo == TL_VIL ? value / most_vil : value;
}

float tl_value_of(tl_echo echo, float level)
{
    /* Rain ends at 470 mm/h. */
    level = fminf(fmaxf(level, 0), echo == TL_RAIN_RATE ? 1.25F : 1);
    if (echo == TL_RAIN_RATE)
        return expm1f(level * log1pf(heavy_rain / light_rain)) * light_rain;
    return echo == TL_VIL ? level * most_vil : level;
}

static bool touches(const tl_radar *radar, const tl_event *event, const tl_period *period)
{
    return period && radar->times[event->first] <= period->last &&
           radar->times[event->first + event->count - 1] >= period->first;
}

bool tl_is_held_out(const tl_recipe *recipe, size_t domain, const tl_radar *radar, const tl_event *event)
{
    const tl_period *own = recipe->domains[domain].validate;
    return touches(radar, event, own ? own : recipe->split.validate);
}

bool tl_is_trained_on(const tl_recipe *recipe, size_t domain, const tl_radar *radar, const tl_event *event)
{
    const tl_period *own = recipe->domains[domain].train, *period = own ? own : recipe->split.train;
    return (!period || touches(radar, event, period)) && !tl_is_held_out(recipe, domain, radar, event);
}

tl_scored tl_event_dates(tl_ctx *ctx, const tl_radar *radar, const tl_event *const *events, size_t count)
{
    bool *chosen = TL_NEW(ctx, bool, radar->n_events);
    for (size_t i = 0; i < count; i++)
        chosen[events[i] - radar->events] = true;

    tl_periods periods = {TL_NEW(ctx, tl_period, radar->n_events), 0};
    for (size_t e = 0; e < radar->n_events; e++) {
        const int64_t *times = radar->times + radar->events[e].first;
        if (chosen[e])
            periods.items[periods.count++] = (tl_period){times[0], times[radar->events[e].count - 1]};
    }
    return (tl_scored){periods, radar->echo == TL_BRIGHTNESS ? radar->path : NULL};
}

/* Pools the domain to the pixels of the model, and lists the events that it holds out. */
static void fit(tl_ctx *ctx, const tl_recipe *recipe, size_t index, tl_nowcast_domain *domain)
{
    const tl_radar *radar = domain->radar;
    double ratio = tl_nowcast_settings(recipe)->nowcast.pixel_km / radar->pixel_km;
    domain->pooling = (int)fmin(fmax(round(ratio), 1), TL_MIN(radar->rows, radar->columns));
    tl_check(ctx, fabs(domain->pooling / ratio - 1) <= 0.2,
             "%s has pixels of %g km, which cannot be pooled to the model's %g km; train with "
             "nowcast.pixel_km=%g",
             radar->path, radar->pixel_km, tl_nowcast_settings(recipe)->nowcast.pixel_km,
             radar->pixel_km * domain->pooling);
    tl_check(ctx, radar->step == 0 || tl_nowcast_settings(recipe)->nowcast.timestep % radar->step == 0,
             "%s has a frame every %s, which does not divide the model's %s; train with a nowcast.timestep "
             "that it does divide",
             radar->path, tl_duration_label((double)radar->step).text,
             tl_duration_label((double)tl_nowcast_settings(recipe)->nowcast.timestep).text);

    domain->rows = radar->rows / domain->pooling;
    domain->columns = radar->columns / domain->pooling;
    domain->held_out = TL_NEW(ctx, const tl_event *, radar->n_events);
    for (const tl_event *event = radar->events; event < radar->events + radar->n_events; event++)
        if (tl_is_held_out(recipe, index, radar, event))
            domain->held_out[domain->n_held_out++] = event;
}

/* Whether the domain has its units from the checkpoint, but other files than it had there. */
static bool inherits_units(tl_ctx *ctx, const tl_domain_recipe *domain, const json_t *settings,
                           const json_t *stored)
{
    const char *before = json_string_value(json_object_get(stored, tl_domain_dataset_key(ctx, domain->name)));
    return before && !tl_equal(before, domain->dataset) &&
           !json_object_get(settings, tl_format(ctx, "domains.%s.stored_units", domain->name));
}

tl_radar_options tl_nowcast_domain_options(tl_ctx *ctx, const tl_domain_recipe *domain,
                                           const json_t *settings, const json_t *stored)
{
    if (!domain->name) {
        tl_fail_usage(ctx, "there is no radar data; set domains.NAME.dataset to a file or a folder");
        return (tl_radar_options){0};
    }

    const tl_radar_recipe *given = tl_nowcast_radar_settings(domain);
    return (tl_radar_options){.variable = given->variable,
                              .zr_a = given->zr_a,
                              .zr_b = given->zr_b,
                              .pixel_km = given->pixel_km,
                              .key = tl_format(ctx, "domains.%s", domain->name),
                              .summed_over = given->summed_over,
                              .stored_units = given->stored_units,
                              .units_are_inherited = inherits_units(ctx, domain, settings, stored)};
}

tl_nowcast_domain *tl_nowcast_domains_of(tl_ctx *ctx, tl_recipe *recipe, const tl_radar *const *radars)
{
    tl_nowcast_domain *all = TL_NEW(ctx, tl_nowcast_domain, recipe->n_domains);
    double coarsest = 0;
    int64_t slowest = 0;
    for (size_t d = 0; d < recipe->n_domains; d++) {
        const tl_domain_recipe *own = &recipe->domains[d];
        const tl_radar *radar = radars[d];
        all[d] = (tl_nowcast_domain){.name = own->name, .radar = radar};
        if (!radar ||
            !tl_require(ctx, radar->echo == all->radar->echo,
                        "domains.%s has %s and domains.%s has %s, but a run has one quantity; train "
                        "on them one after the other",
                        all->name, tl_echoes[all->radar->echo].name, own->name, tl_echoes[radar->echo].name))
            return NULL;
        coarsest = fmax(coarsest, radar->pixel_km);
        slowest = TL_MAX(slowest, radar->step);
    }

    if (isnan(tl_nowcast_settings(recipe)->nowcast.pixel_km))
        tl_nowcast_settings(recipe)->nowcast.pixel_km = coarsest;
    if (tl_nowcast_settings(recipe)->nowcast.timestep == 0)
        tl_nowcast_settings(recipe)->nowcast.timestep = slowest;
    tl_check(ctx, tl_nowcast_settings(recipe)->nowcast.timestep > 0,
             "the data has no two frames in a row; give more of it");
    for (size_t d = 0; tl_ok(ctx) && d < recipe->n_domains; d++)
        fit(ctx, recipe, d, &all[d]);
    return tl_ok(ctx) ? all : NULL;
}

tl_nowcast_domain *tl_nowcast_domains_open(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings,
                                           const json_t *stored)
{
    const tl_radar **radars = TL_NEW(ctx, const tl_radar *, recipe->n_domains);
    for (size_t d = 0; d < recipe->n_domains; d++) {
        tl_radar_options options = tl_nowcast_domain_options(ctx, &recipe->domains[d], settings, stored);
        radars[d] = tl_radar_open(ctx, recipe->domains[d].dataset, options);
    }
    return tl_nowcast_domains_of(ctx, recipe, radars);
}
