/* features.h: what the evolution network knows of a pixel at a lead. Nearly all of it describes the place
 * that the motion brings the pixel from, so the network need not learn to move anything. */
#pragma once
#include "nowcast/motion/motion.h"

/* The first feature is the root of the extrapolated echo. */
enum { TL_FEATURES = 56 };

/* The context, as the latest frame sees it. */
typedef struct {
    tl_motion motion;
    tl_image beyond; /* how many pixels away the nearest unmasked one is */
    float *fields;   /* [row, column, field] */
} tl_features;

tl_features tl_features_new(tl_ctx *ctx, tl_echo echo, tl_frames context);

/* A run of consecutive pixels at one lead. */
typedef struct {
    int lead; /* from 1 */
    size_t first, count;
    const tl_position *origins; /* of all pixels of the frame, traced back by so many steps */
} tl_feature_run;

/* out: [pixel of the run, TL_FEATURES]. */
void tl_features_write(tl_ctx *ctx, const tl_features *features, tl_feature_run run, float *out);
