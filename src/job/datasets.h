/* datasets.h: what a recipe says of its data, in the terms of src/dataset and src/loader. */
#pragma once
#include "loader/source.h"
#include "recipe/recipe.h"

/* With the units and periods that the recipe states. NULL after an error. */
const tl_dataset *tl_datasets_open_global(tl_ctx *ctx, const tl_recipe *recipe);
const tl_dataset *tl_datasets_open_regional(tl_ctx *ctx, const tl_domain_recipe *domain);

tl_variable_map_rules tl_variable_map_rules_of(const tl_recipe *recipe, const tl_domain_recipe *domain);
tl_data_policy tl_datasets_policy(const tl_recipe *recipe);
