/* lacking.h: the variables of a model that its datasets lack. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "dataset/cutout.h"
#include "recipe/settings.h"

/* Derives those that can be, and the `added` names too, which may be NULL. datasets: [count], the global one
 * and then those of the recipe's domains. A variable that a dataset may lack stays masked. */
void tl_lacking_derive(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *const *datasets, size_t count,
                       const tl_variables *variables, const json_t *added);
/* A run of an earlier release may have read a field under the name that it had before a producer's table gave
 * it another, or have masked the variable of its present name. For such a run to resume and to forecast as it
 * did, the field gets its former name back. `graph` is the index of the domain's graph in the base. */
void tl_lacking_keep_former_names(tl_ctx *ctx, const tl_checkpoint *base, size_t graph, const tl_cutout *grid,
                                  const json_t *may_lack);
