/* models.h: the models of a verification, each on its own points, and the analyses, dates and quantities that
 * they share. */
#pragma once
#include "verify/accumulator.h"
#include "verify/forecast/climatology.h"
#include "verify/forecast/model.h"

typedef struct {
    tl_verified_model items[TL_MOST_CHECKPOINTS]; /* in the order of the systems */
    int count;
    const tl_recipe *recipe; /* of the analyses and the dates */
    /* Those that the quantities are made of, and all others of the reference. A sum has the period that the
     * models share. */
    const tl_variables *variables;
    /* These two are NULL if there is neither a checkpoint nor a dataset. */
    tl_analysis *analysis; /* on the points of the checkpoint with the finest region */
    tl_climatology *climatology;
    json_t *damaged_dates; /* among the checkpoints' inputs, as tl_integrity_list_damage lists them */
} tl_verified_models;

/* Opens the checkpoints, the files and the analyses. It also sets all that the accumulator needs before it
 * begins, but for its scoring. Without analyses there are no areas. */
tl_verified_models tl_verified_models_open(tl_ctx *ctx, const tl_verify_request *request,
                                           tl_accumulator *accumulator);
