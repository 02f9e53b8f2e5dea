#include "verify/forecast/to_grid.h"

tl_to_grid *tl_to_grid_new(tl_ctx *ctx, const tl_verified_model *model, const tl_cutout *grid)
{
    const tl_vec *from = tl_places_of_grid(ctx, model->grid), *to = tl_places_of_grid(ctx, grid);
    const bool *wanted = model->stored ? grid->output_mask : NULL;
    tl_to_grid *to_grid = TL_NEW(ctx, tl_to_grid, 1);
    *to_grid =
        (tl_to_grid){.spline = tl_spline_new_within(ctx, from, model->grid->count, to, grid->count, wanted),
                     .second_part = TL_NEW(ctx, float, grid->count),
                     .points = grid->count};
    return to_grid;
}

void tl_to_grid_interpolate(tl_ctx *ctx, void *to_grid, int quantity, const float *const parts[2],
                            float *values)
{
    (void)quantity;
    const tl_to_grid *own = to_grid;
    tl_spline_apply(ctx, own->spline, parts[0], values);
    if (!parts[1])
        return;

    tl_spline_apply(ctx, own->spline, parts[1], own->second_part);
    for (size_t i = 0; i < own->points; i++)
        values[i] = hypotf(values[i], own->second_part[i]);
}
