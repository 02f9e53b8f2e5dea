#include "recipe/input_files.h"

#include "dataset/open.h"

void tl_recipe_protect_inputs(tl_ctx *ctx, tl_overwrite *overwrite, const tl_recipe *recipe)
{
    tl_dataset_protect(ctx, overwrite, recipe->global);
    tl_overwrite_add_input(ctx, overwrite, recipe->graph.file);
    for (size_t d = 0; d < recipe->n_domains; d++)
        tl_dataset_protect(ctx, overwrite, recipe->domains[d].dataset);
}
