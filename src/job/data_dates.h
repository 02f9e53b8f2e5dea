/* data_dates.h: the start, end and frequency of a recipe's definitions, which limit training and nothing
 * else. */
#pragma once
#include "recipe/recipe.h"

/* These two set the recipe's `widened` datasets: to have the dates of its splits, or all stored dates. */
void tl_data_dates_admit_splits(tl_ctx *ctx, tl_recipe *recipe);
void tl_data_dates_admit_all(tl_ctx *ctx, tl_recipe *recipe);
/* Narrows a period of training to the dates that the definitions of the globe and the domain select, unless
 * it has none of them. */
tl_period tl_data_dates_narrow(tl_ctx *ctx, const tl_recipe *recipe, const tl_domain_recipe *domain,
                               tl_period period);
