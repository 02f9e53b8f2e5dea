/* definition_cutout.h: a definition that is a cutout, rewritten as one definition for each of its grids. */
#pragma once
#include "base/json.h"

/* The keys that belong to a cutout itself, and not to the datasets that it combines. */
#define TL_CUTOUT_OPTIONS                                                                                    \
    "adjust min_distance_km max_distance_km cropping_distance neighbours axis cache plot"

typedef struct {
    /* The regions and then the globe, each under the operations that stood around the cutout. NULL if the
     * definition is no cutout, or if an operation around it counts the points of the whole. */
    json_t *members;
    const json_t *options; /* the mapping that has the key "cutout" */
} tl_cutout_members;

tl_cutout_members tl_cutout_members_of(tl_ctx *ctx, const json_t *definition);
/* The definition of all members but the last: the only region, or a cutout of the nested ones. */
json_t *tl_cutout_members_region(tl_ctx *ctx, tl_cutout_members cutout);
/* The settings of a domain that cuts out as the cutout does, by their keys after "domains.NAME.". */
json_t *tl_cutout_members_settings(tl_ctx *ctx, tl_cutout_members cutout);
