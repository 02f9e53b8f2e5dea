/* tendencies.h: how little each prognostic variable changes in a step, by which a loss may weigh it. */
#pragma once
#include "dataset/variable.h"

/* Gives a tendency_ratio to each prognostic variable that has none. It comes from the last of the datasets
 * that has the variable, and is measured if that dataset has no statistics of tendencies. */
void tl_tendencies_complete(tl_ctx *ctx, const tl_variables *variables, int64_t timestep,
                            const tl_dataset *const *datasets, size_t count);
