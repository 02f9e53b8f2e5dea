/* variables.h: which variables a model has, after the edits that a recipe asks for. */
#pragma once
#include "dataset/dataset.h"
#include "model/config.h"
#include "recipe/recipe.h"

/* Replaces the model's variables and bounds. A model without variables starts from the fields of the first
 * dataset, which is the global one. New variables take their statistics from the first dataset that has
 * them. */
void tl_variables_edit(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *const *datasets, size_t count,
                       tl_model_config *config);
/* Whether the base has the variable in the same role, under its name or its former one. */
bool tl_variables_base_has(const tl_variables *of_base, const tl_variable *variable);
