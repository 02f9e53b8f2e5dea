/* matching.h: gives the ensemble the distribution of intensities that extrapolation has. The network then
 * decides where it rains, and the latest frame how much and how hard.
 *
 * The ensemble is matched as a whole, and before any member is drawn. So members stay independent, and each
 * may still be wetter or drier than the latest frame. */
#pragma once
#include "nowcast/motion/image.h"
#include "nowcast/radar/echo.h"

/* A table has the value of each of so many roots, which are evenly spaced from zero to the highest. */
enum { TL_MATCHED_ROOTS = 4096 };

/* The network's forecast for one lead. Each array is [row, column]. */
typedef struct {
    tl_echo echo;
    tl_frames latest; /* one frame */
    const tl_position *origins;
    const float *centre, *spread; /* which are finite */
} tl_matched_lead;

/* The distance between two roots of a table. */
float tl_matching_step(tl_echo echo);
/* table: [TL_MATCHED_ROOTS], in the data's units. It never falls. With a strength of 0 it has the roots' own
 * values, and with 1 the matched ones. */
void tl_matching_table(tl_ctx *ctx, tl_matched_lead lead, double strength, float *table);
