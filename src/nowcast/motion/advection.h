/* advection.h: carries frames along their motion, by following each pixel back to where it came from. */
#pragma once
#include "nowcast/motion/motion.h"

/* The positions of the pixels of a frame, [row, column], which have not been traced back yet. */
tl_position *tl_advection_begin(tl_ctx *ctx, int rows, int columns);
/* Moves the positions one step back in time, by the midpoint rule. */
void tl_advection_trace(tl_ctx *ctx, const tl_motion *motion, tl_position *origins, size_t count);

/* The last frame of the context, carried along the context's motion. out: [leads, rows, columns]. It is NaN
 * where that frame is masked, and no echo comes in from masked places or from outside. */
void tl_advection_extrapolate(tl_ctx *ctx, tl_echo echo, tl_frames context, int leads, float *out);
