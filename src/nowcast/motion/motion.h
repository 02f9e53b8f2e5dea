/* motion.h: the optical flow of radar echoes. */
#pragma once
#include "nowcast/motion/image.h"
#include "nowcast/radar/echo.h"

/* Velocities in pixels a step, at the centres of square cells. */
typedef struct {
    tl_image down, right;
    float cell; /* the side of a cell, in pixels */
} tl_motion;

/* One steady motion for the latest frames. It is defined everywhere, since dry and masked places take that of
 * the echoes around them. Without echoes, or with a single frame, it is zero. */
tl_motion tl_motion_estimate(tl_ctx *ctx, tl_echo echo, tl_frames frames);

/* One of the frames as the levels of nowcast/domain.h, which motion is measured in. It is NaN where masked.
 */
tl_image tl_motion_levels(tl_ctx *ctx, tl_echo echo, tl_frames frames, int frame);

/* The velocity at a position, which may lie outside the frame. */
static inline tl_position tl_motion_at(const tl_motion *motion, tl_position at)
{
    float per_pixel = 1 / motion->cell;
    tl_position in_cells = {(at.row + 0.5F) * per_pixel - 0.5F, (at.column + 0.5F) * per_pixel - 0.5F};
    tl_bilinear around = tl_image_locate(motion->down, in_cells);
    return (tl_position){tl_image_interpolate(motion->down, around),
                         tl_image_interpolate(motion->right, around)};
}
