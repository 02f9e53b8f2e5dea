/* derived_fields.h: derives the variables that a model wants and a dataset lacks. */
#pragma once
#include "dataset/variable.h"

/* A list of the names under which the dataset would have to give those of the variables that it lacks. It
 * leaves out the variables that it may lack: those of `may_lack`, or with `global` the regional ones. */
json_t *tl_derived_fields_lacking(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                                  const json_t *may_lack, bool global);
/* As tl_derived_add, whose conditions hold. It also gives the new fields their statistics and typical values.
 */
void tl_derived_fields_add(tl_ctx *ctx, const tl_dataset *dataset, const json_t *names);
/* Does both, for a dataset that may lack nothing. */
void tl_derived_fields_complete(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables);
