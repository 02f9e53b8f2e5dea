/* placement.h: the device and the precision that a recipe asks for. */
#pragma once
#include "kernels/device.h"
#include "recipe/recipe.h"

/* For this process, as one of the ranks of its node. With `only_planned`, a GPU need not be present. Settles
 * a precision of "auto" in the recipe. */
tl_placement tl_placement_of_recipe(tl_ctx *ctx, tl_recipe *recipe, bool only_planned);
