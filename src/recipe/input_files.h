/* input_files.h: the files of a recipe that no output may replace. */
#pragma once
#include "formats/overwrite.h"
#include "recipe/recipe.h"

/* Names its datasets and its saved graph as inputs. */
void tl_recipe_protect_inputs(tl_ctx *ctx, tl_overwrite *overwrite, const tl_recipe *recipe);
