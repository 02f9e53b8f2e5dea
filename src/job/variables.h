/* variables.h: which variables a model has, after the edits that a recipe asks for. */
#pragma once
#include "dataset/dataset.h"
#include "recipe/recipe.h"

/* Rewrites "variables" and "bounds" in a model's description. Without variables there, it starts from the
 * fields of the first dataset, which is the global one. New variables take their statistics from the first
 * dataset that has them. */
void tl_edit_variables(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *const *datasets, size_t count,
                       json_t *model);
/* Anemoi's default loss weight for a pressure level, or for -1: upper levels count less. */
double tl_level_weight(int level);
