/* cutout.h: the points of a stretched grid: a thinned region, and then the global points outside it. */
#pragma once
#include "dataset/dataset.h"

/* Some points of a dataset, in its order. */
typedef struct {
    const tl_dataset *dataset;
    size_t count;
    size_t rows, columns; /* 0 unless the points form a two-dimensional grid */
    int32_t *index;       /* [point], in the dataset */
    tl_vec *places;       /* [point] */
} tl_part;

/* Keeps the rows and columns whose numbers are multiples of `thinning`. */
tl_part tl_cutout_thin(tl_ctx *ctx, const tl_dataset *dataset, int thinning);
/* The median distance between neighbouring points, as a chord of the unit sphere. */
double tl_cutout_spacing(tl_ctx *ctx, const tl_part *part);

/* Returns [global point]: true where it lies outside the region, and more than min_distance_km from it. This
 * is Anemoi's cutout, which tests triangles of the five nearest regional points, plus a test of the grid's
 * own cells, which those triangles can miss. A distance of NaN is replaced by the global grid's smallest
 * spacing near the region. */
bool *tl_cutout_mask(tl_ctx *ctx, const tl_dataset *global, const tl_part *region, double *min_distance_km);

enum { TL_REGION, TL_GLOBE, TL_PARTS };

typedef struct {
    tl_part parts[TL_PARTS];        /* the region of a global model has no dataset and no points */
    size_t count;                   /* the points of both parts */
    double *latitudes, *longitudes; /* [point], in degrees */
                                    /* These two are set for a limited-area model. */
    const bool *output_mask;        /* [point]: those that are forecast */
    bool lacks_globe;               /* the dataset in the globe's place covers only a part of it */
} tl_cutout;

/* keep: [global point], as tl_cutout_mask gives it; NULL keeps all. */
tl_cutout *tl_cutout_new(tl_ctx *ctx, const tl_dataset *global, const bool *keep, tl_part region);

static inline bool tl_cutout_forecasts(const tl_cutout *grid, size_t point)
{
    return !grid->output_mask || grid->output_mask[point];
}

/* Whether any point of the part is forecast. */
bool tl_cutout_forecasts_in(const tl_cutout *grid, int part);
