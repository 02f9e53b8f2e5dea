/* domain.h: radar networks as a recipe describes them, and their values as the networks see them. */
#pragma once
#include "checkpoint/training_dates.h"
#include "nowcast/radar/radar.h"
#include "recipe/recipe.h"

/* A radar network's frames at the size of a model's pixels. */
typedef struct {
    const char *name; /* of the domain */
    const tl_radar *radar;
    int pooling;               /* the side of the square of radar pixels that makes one pixel */
    int rows, columns;         /* after pooling */
    const tl_event **held_out; /* the events of the dates to validate on */
    size_t n_held_out;
} tl_nowcast_domain;

/* How the domain's files are read. `settings` are the user's, and `stored` those of the checkpoint or NULL.
 */
tl_radar_options tl_nowcast_domain_options(tl_ctx *ctx, const tl_domain_recipe *domain,
                                           const json_t *settings, const json_t *stored);
/* Returns an entry for each domain, of which each has one of the radars. Settles nowcast.pixel_km and
 * nowcast.timestep if the recipe leaves them open. */
tl_nowcast_domain *tl_nowcast_domains_of(tl_ctx *ctx, tl_recipe *recipe, const tl_radar *const *radars);
/* The same, with the radars of the domains' datasets. */
tl_nowcast_domain *tl_nowcast_domains_open(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings,
                                           const json_t *stored);
/* Whether the event touches the dates to validate on. */
bool tl_is_held_out(const tl_recipe *recipe, size_t domain, const tl_radar *radar, const tl_event *event);
/* Whether it touches the dates to train on, and is not held out. */
bool tl_is_trained_on(const tl_recipe *recipe, size_t domain, const tl_radar *radar, const tl_event *event);
/* The events, which may repeat, as dates that are scored. */
tl_scored tl_event_dates(tl_ctx *ctx, const tl_radar *radar, const tl_event *const *events, size_t count);

/* From the data's units to a level of about 0 to 1, and back. A masked value has the level 0. */
float tl_level_of(tl_echo echo, float value);
float tl_value_of(tl_echo echo, float level);
