/* to_grid.h: takes a model's fields to the points of the analyses, as a sink of fields.h has to. */
#pragma once
#include "geo/spline.h"
#include "verify/forecast/model.h"

typedef struct {
    const tl_spline *spline;
    float *second_part; /* [point] */
    size_t points;
} tl_to_grid;

/* Files are not interpolated to points outside the grid's output mask, which they may not cover. */
tl_to_grid *tl_to_grid_new(tl_ctx *ctx, const tl_verified_model *model, const tl_cutout *grid);
/* A speed is that of the interpolated components. */
void tl_to_grid_interpolate(tl_ctx *ctx, void *to_grid, int quantity, const float *const parts[2],
                            float *values);
