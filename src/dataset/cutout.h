/* cutout.h: the points of a run: a thinned region, then the global points outside it. */
#pragma once
#include "dataset/dataset.h"

/* Some points of a dataset, in its order. */
typedef struct {
    const tl_dataset *dataset;
    size_t count;
    size_t rows, columns; /* 0 unless they form a two-dimensional grid */
    int32_t *index;
    tl_vec *places;
} tl_part;

/* Rows and columns 0, thinning, 2 thinning and so on. */
tl_part tl_cutout_thin(tl_ctx *ctx, const tl_dataset *dataset, int thinning);
/* The typical distance between neighbours, as a chord. */
double tl_spacing(tl_ctx *ctx, const tl_part *part);

/* Which global points lie outside the region, and over min_distance_km from it. This is Anemoi's cutout,
 * which tests triangles of the five nearest regional points, plus a test of the grid's own cells, which those
 * triangles can miss. A distance of NaN is replaced by the global grid's smallest spacing near the region. */
bool *tl_cutout_mask(tl_ctx *ctx, const tl_dataset *global, const tl_part *region, double *min_distance_km);

enum { TL_REGION, TL_GLOBE, TL_PARTS };

typedef struct {
    tl_part parts[TL_PARTS]; /* the region of a global model has no dataset and no points */
    size_t count;
    double *latitudes, *longitudes; /* degrees */
} tl_cutout;

/* keep: [global point], or NULL for all. */
tl_cutout *tl_cutout_new(tl_ctx *ctx, const tl_dataset *global, const bool *keep, tl_part region);
