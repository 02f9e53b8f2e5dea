/* model.h: one model of a verification, which is a checkpoint that runs, or forecasts in files. */
#pragma once
#include "forecast/quantity.h"
#include "job/job.h"
#include "verify/stored/stored.h"

typedef struct {
    const char *name;
    tl_job *job;       /* NULL for files */
    tl_stored *stored; /* NULL for a checkpoint */
    const tl_cutout *grid;
    const tl_variables *variables; /* with their units and periods, as far as those are known */
} tl_verified_model;

tl_verified_model tl_verified_model_of_job(tl_ctx *ctx, const char *name, tl_job *job);

/* The model's outputs that make up a quantity: one, or the two components of a speed. A speed may be either,
 * whichever the quantity has. */
typedef struct {
    int count; /* 0 if the model lacks the quantity */
    int outputs[2];
} tl_model_outputs;

tl_model_outputs tl_verified_model_find(tl_ctx *ctx, const tl_verified_model *model,
                                        const tl_quantity *quantity);
/* The conversion of one of those outputs to the quantity's units. Fails if the units do not agree. */
tl_conversion tl_verified_model_conversion(tl_ctx *ctx, const tl_verified_model *model, int output,
                                           const tl_quantity *quantity);
/* Whether a checkpoint's output can be made to cover the period, at leads that are `spacing` seconds apart.
 */
bool tl_verified_model_sums_to(const tl_verified_model *model, int output, int64_t period, int64_t spacing);

/* [point]: the region's, and then the globe's. */
tl_vec *tl_places_of_grid(tl_ctx *ctx, const tl_cutout *grid);
/* Files that lack a field of the terrain get that of the analyses, if those have all their points.
 * `analysed` is their grid, or NULL. */
tl_terrain tl_verified_model_terrain(tl_ctx *ctx, const tl_verified_model *model, const tl_cutout *analysed);
