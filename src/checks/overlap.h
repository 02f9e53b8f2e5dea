/* overlap.h: places that a region and its globe both cover. A probe is a global point, with the regional
 * points around it, whose mean stands for the region on the coarser grid. */
#pragma once
#include "dataset/cutout.h"
#include "dataset/variable_map.h"

enum { TL_MAX_PROBES = 256, TL_PROBE_POINTS = 16 };

typedef struct {
    int count;
    int32_t index[TL_PROBE_POINTS]; /* in the dataset */
} tl_cluster;

typedef struct {
    const tl_cutout *grid;
    size_t count;
    tl_cluster probes[TL_PARTS][TL_MAX_PROBES];
} tl_overlap;

/* Of a grid with a region. It has at least one probe. */
const tl_overlap *tl_overlap_new(tl_ctx *ctx, const tl_cutout *grid);
/* values: [probe], of one variable at one time, from all `fields` of the part's dataset. NaN if it has none.
 */
void tl_overlap_sample(const tl_overlap *overlap, int part, const tl_variable_map *feed, int64_t time,
                       const float *fields, float *values);
/* The median of the absolute differences between two such samples; NaN if they share no value. */
double tl_overlap_distance(const tl_overlap *overlap, const float *one, const float *other);
