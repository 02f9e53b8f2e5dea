/* domain.h: radar networks as a recipe describes them, and their values as the networks see them. */
#pragma once
#include "checkpoint/training_dates.h"
#include "nowcast/nowcaster.h"

/* [domain]. Settles nowcast.pixel_km and nowcast.timestep if they are open. */
tl_nowcast_domain *tl_nowcast_domains_open(tl_ctx *ctx, tl_recipe *recipe);
/* Whether the event touches the dates to validate on; or else those to train on. */
bool tl_is_held_out(const tl_recipe *recipe, size_t domain, const tl_radar *radar, const tl_event *event);
bool tl_is_trained_on(const tl_recipe *recipe, size_t domain, const tl_radar *radar, const tl_event *event);
/* The events, which may repeat, as dates that are scored. */
tl_scored tl_event_dates(tl_ctx *ctx, const tl_radar *radar, const tl_event *const *events, size_t count);

/* Between the data's units and about 0 to 1. What is masked becomes 0. */
float tl_level_of(tl_echo echo, float value);
float tl_value_of(tl_echo echo, float level);
