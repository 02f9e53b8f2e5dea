/* quantities.h: what a verification scores, among the variables of its reference. */
#pragma once
#include "verify/forecast/schedule.h"

/* A copy of the variables that are scored and that give the units: those of the reference checkpoint, or else
 * of the analyses, or else of the files. `reference` and `truth` may be NULL. */
tl_variables *tl_verified_variables(tl_ctx *ctx, const tl_verified_model *reference, const tl_cutout *truth,
                                    const tl_verified_model *models, int count);
/* Sets the schedule's quantities: those of --variables, or else all that any of the files have. */
void tl_verified_quantities_choose(tl_ctx *ctx, tl_schedule *schedule, const tl_variables *variables,
                                   const tl_verified_model *reference);
/* Gives the variables that cover a period the one that the models share, and drops the quantities that have
 * none. */
void tl_verified_quantities_settle_periods(tl_ctx *ctx, tl_schedule *schedule, tl_variables *variables);
