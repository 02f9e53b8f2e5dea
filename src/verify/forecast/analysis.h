/* analysis.h: the analyses that forecasts are scored against, one date at a time. */
#pragma once
#include "forecast/quantity.h"
#include "loader/source.h"
#include "verify/case.h"

typedef struct {
    tl_source source; /* it reads in physical units */
    tl_quantities quantities;
    size_t points;

    /* These are of the date that was read last. */
    float *fields;      /* [quantity, point] */
    float *land;        /* [point]: the land-sea mask, or NULL if the data has no lsm */
    float *surface_hpa; /* [point]; NULL if no quantity has a level, or the data has neither sp nor z */

    /* These are private. */
    float *state; /* [point, variable of the source] */
    void *room;
} tl_analysis;

/* `like` gives the time step, the number of inputs and the policy for damaged dates. What a dataset lacks is
 * NaN. Returns NULL after an error. */
tl_analysis *tl_analysis_new(tl_ctx *ctx, const tl_cutout *grid, const tl_source *like,
                             tl_quantities quantities, tl_variable_map_rules rules);
void tl_analysis_read(tl_ctx *ctx, tl_analysis *analysis, int64_t time);
/* The same for a date that has not been screened for damage. Returns false if it is damaged. */
bool tl_analysis_read_if_sound(tl_ctx *ctx, tl_analysis *analysis, int64_t time);

/* A case with the truth of the date that was read last. The caller adds the forecast. */
tl_case tl_analysis_case(tl_ctx *ctx, const tl_analysis *analysis, int quantity);
