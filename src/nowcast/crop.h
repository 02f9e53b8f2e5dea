/* crop.h: a square of a domain's frame, which is what the networks take. */
#pragma once
#include "nowcast/domain.h"

/* The bits of a symmetry of the square. */
enum { TL_MIRROR_COLUMNS = 1, TL_MIRROR_ROWS = 2, TL_SWAP_AXES = 4, TL_SYMMETRIES = 8 };

typedef struct {
    int row, column; /* of its first pixel in the frame */
    int side;
    int symmetry;
} tl_crop;

/* frame: [rows, columns] of the domain, or NULL. out: [side, side], with NaN where the frame has no pixel. */
void tl_crop_cut(const tl_nowcast_domain *domain, const float *frame, tl_crop crop, float *out);
/* The mean of the values, in which NaN counts as 0. */
double tl_crop_mean(const float *values, size_t count);
/* Applies tl_level_of in place. */
void tl_crop_to_levels(const tl_nowcast_domain *domain, float *values, size_t count);
