/* analysis.h: the analyses that forecasts are scored against, and their climatology. */
#pragma once
#include "forecast/quantity.h"
#include "loader/source.h"

typedef struct tl_normal tl_normal;

typedef struct {
    tl_source source; /* in physical units */
    tl_quantities quantities;
    size_t points;
    float *fields; /* [quantity, point], of the date that was read last */
    /* Of that date too. NULL if the data has no lsm; or neither sp nor z, or there are no levels. */
    float *land, *surface_hpa;
    tl_period climate;  /* the dates of the climatology, less those of: */
    tl_period left_out; /* which is empty if there are too few others */
    /* Private. */
    float *state;
    void *room;
    tl_normal *normals;
    size_t n_normals;
    uint64_t uses;
} tl_analysis;

/* `like` gives the step and the number of inputs. What a dataset lacks is NaN. */
tl_analysis *tl_analysis_new(tl_ctx *ctx, const tl_cutout *grid, const tl_source *like,
                             tl_quantities quantities, tl_variable_map_rules rules);
void tl_analysis_read(tl_ctx *ctx, tl_analysis *truth, int64_t time);

/* `climate` may be NULL, for all dates outside the verified period. */
void tl_choose_climate(tl_ctx *ctx, tl_analysis *truth, const tl_period *climate, tl_period verified);
/* [quantity, point]: the mean at this time of day, over the dates of its calendar month if there are 28, else
 * over all; of at most 100, evenly spread. Overwrites truth->fields, and holds until the next call. */
const float *tl_climatology(tl_ctx *ctx, tl_analysis *truth, int64_t time);
