#include "job/ensemble_config.h"

#include "base/text.h"
#include "graph/window_mesh.h"

/* The N of an octahedral grid, or 0 for off. */
static int grid_size(tl_ctx *ctx, const char *key, const char *grid)
{
    if (tl_among(tl_lower(ctx, grid), "off false none"))
        return 0;

    int size = tl_octahedral_size(grid);
    if (size <= 0)
        tl_fail_usage(ctx, "%s is '%s'; give off, or a grid from o1 to o%d", key, grid, TL_MAX_OCTAHEDRAL);
    return size;
}

/* A new ensemble gets the noise of AIFS ENS, which a GNN can only have injected. One that was trained without
 * noise stays so, unless the recipe names a kind. */
static void add_noise(tl_ctx *ctx, const tl_recipe *recipe, tl_model_config *config)
{
    bool is_named = !tl_equal(recipe->ensemble.noise, "auto"),
         injected = tl_equal(recipe->ensemble.noise, "injection");
    if (config->noise.channels > 0) {
        if (is_named && injected != config->noise.injected)
            tl_fail_usage(ctx,
                          "ensemble.noise differs from the checkpoint's, whose weights fix it; leave it out");
        return;
    }
    if (recipe->ensemble.members == 1 || (config->step_flag && !is_named))
        return;

    config->noise.channels = 4;
    config->noise.hidden = 32;
    config->noise.deviation = 1;
    config->noise.injected = is_named ? injected : config->blocks[TL_PROCESSOR].kind->is_gnn;
}

void tl_ensemble_config_design(tl_ctx *ctx, const tl_recipe *recipe, tl_model_config *config)
{
    add_noise(ctx, recipe, config);
    if (recipe->ensemble.noise_grid)
        config->noise.grid = grid_size(ctx, "ensemble.noise_grid", recipe->ensemble.noise_grid);
    if (config->noise.channels == 0 && (config->noise.grid > 0 || !tl_equal(recipe->ensemble.noise, "auto")))
        tl_fail_usage(ctx, "ensemble.noise and ensemble.noise_grid are for a model with noise; raise "
                           "ensemble.members above 1, or leave them out");

    if (recipe->ensemble.truncation)
        config->truncation = grid_size(ctx, "ensemble.truncation", recipe->ensemble.truncation);
    if (!tl_equal(recipe->ensemble.reference_input, "auto"))
        config->reference_input = tl_equal(recipe->ensemble.reference_input, "true");
}
