/* image.h: frames on the host, and the filters that motion and its features are made of. */
#pragma once
#include "base/ctx.h"

#include <math.h>

typedef struct {
    int rows, columns;
    float *values; /* [row, column] */
} tl_image;

/* Consecutive frames in the data's units, the latest last. A masked pixel is NaN. */
typedef struct {
    const float *values; /* [frame, row, column] */
    int count, rows, columns;
} tl_frames;

/* In pixels. Whole numbers are the centres of pixels. */
typedef struct {
    float row, column;
} tl_position;

/* The four pixels around a position: the index of the first, the steps to the others, and their shares. */
typedef struct {
    size_t first, down, right;
    float lower_share, right_share;
} tl_bilinear;

static inline size_t tl_image_size(tl_image image)
{
    return (size_t)image.rows * (size_t)image.columns;
}

static inline float tl_image_clamp(float coordinate, int length)
{
    float last = (float)(length - 1);
    return coordinate > 0 ? TL_MIN(coordinate, last) : 0;
}

/* A position outside the image counts as the nearest one on its edge. */
static inline tl_bilinear tl_image_locate(tl_image image, tl_position at)
{
    float row = tl_image_clamp(at.row, image.rows), column = tl_image_clamp(at.column, image.columns);
    int i = (int)row, j = (int)column;
    return (tl_bilinear){.first = (size_t)i * (size_t)image.columns + (size_t)j,
                         .down = i + 1 < image.rows ? (size_t)image.columns : 0,
                         .right = j + 1 < image.columns,
                         .lower_share = row - (float)i,
                         .right_share = column - (float)j};
}

static inline float tl_image_interpolate(tl_image image, tl_bilinear at)
{
    const float *upper = image.values + at.first, *lower = upper + at.down;
    float above = upper[0] + at.right_share * (upper[at.right] - upper[0]);
    float below = lower[0] + at.right_share * (lower[at.right] - lower[0]);
    return above + at.lower_share * (below - above);
}

/* Whether the position lies on a pixel of the image. */
static inline bool tl_image_contains(tl_image image, tl_position at)
{
    return at.row >= -0.5F && at.row < (float)image.rows - 0.5F && at.column >= -0.5F &&
           at.column < (float)image.columns - 0.5F;
}

/* The index of the pixel that is nearest to the position. */
static inline size_t tl_image_nearest(tl_image image, tl_position at)
{
    size_t row = (size_t)tl_image_clamp(at.row + 0.5F, image.rows);
    return row * (size_t)image.columns + (size_t)tl_image_clamp(at.column + 0.5F, image.columns);
}

/* It is zero everywhere. */
tl_image tl_image_new(tl_ctx *ctx, int rows, int columns);
/* In place, with the binomial filter of five taps that lie `spacing` pixels apart. Its standard deviation is
 * that spacing. All beyond the image counts as zero. */
void tl_image_blur(tl_ctx *ctx, tl_image image, int spacing);
/* The means of squares of 2 x 2 pixels. An odd last row or column counts twice. */
tl_image tl_image_halve(tl_ctx *ctx, tl_image image);
