/* overlap.h: the sites at which a region is compared with its globe. A site is one global point inside the
 * region, together with the regional points around it, whose mean stands for the region on the coarser grid.
 */
#pragma once
#include "dataset/cutout.h"
#include "dataset/variable_map.h"

enum { TL_MAX_SITES = 256, TL_SITE_POINTS = 16 };

/* The points that one dataset has at a site. */
typedef struct {
    int count;
    int32_t index[TL_SITE_POINTS]; /* in the dataset */
} tl_site;

typedef struct {
    const tl_cutout *grid;
    size_t count;
    tl_site sites[TL_PARTS][TL_MAX_SITES];
} tl_overlap;

/* The grid must have a region. The result has at least one site. */
const tl_overlap *tl_overlap_new(tl_ctx *ctx, const tl_cutout *grid);
/* Takes one variable from fields: [field, point] of the part's dataset at this time. values: [site], which
 * are NaN if the dataset lacks the variable. */
void tl_overlap_sample(const tl_overlap *overlap, int part, const tl_variable_map *map, int64_t time,
                       const float *fields, float *values);
/* The median of the absolute differences between two such samples; NaN if they share no value. */
double tl_overlap_distance(const tl_overlap *overlap, const float *one, const float *other);
