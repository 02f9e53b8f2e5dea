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

/* keep: [point], or NULL for all. */
tl_part tl_cutout_select(tl_ctx *ctx, const tl_dataset *dataset, const bool *keep);

typedef struct {
    const bool *keep; /* [point] */
    size_t rows, columns;
} tl_thinned;

/* The rows and columns whose numbers are multiples of `stride`. Unless that is 1, the dataset must have rows.
 */
tl_thinned tl_cutout_thinned(tl_ctx *ctx, const tl_dataset *dataset, size_t stride);
/* Those points as a region. Refuses one that is too small. */
tl_part tl_cutout_thin(tl_ctx *ctx, const tl_dataset *dataset, int thinning);
/* The median distance between neighbouring points, as a chord of the unit sphere. */
double tl_cutout_spacing(tl_ctx *ctx, const tl_part *part);

/* In degrees. The longitudes may lie a turn below or above those of the points. */
typedef struct {
    double north, west, south, east;
} tl_box;

/* Returns [point]: true inside the box or on its sides. */
bool *tl_cutout_in_box(tl_ctx *ctx, const tl_dataset *dataset, tl_box box);

/* Returns [global point]: true where it lies outside the region, and more than min_distance_km from it. This
 * is Anemoi's cutout, which tests triangles of the five nearest regional points, plus a test of the grid's
 * own cells, which those triangles can miss. A distance of NaN is replaced by the global grid's smallest
 * spacing near the region. */
bool *tl_cutout_mask(tl_ctx *ctx, const tl_dataset *global, const tl_part *region, double *min_distance_km);

enum { TL_MAX_NEIGHBOURS = 64 };

/* The options of Anemoi's cutout. */
typedef struct {
    double min_distance_km;   /* NaN is replaced as tl_cutout_mask does it */
    double max_distance_km;   /* global points further from the region are left out too; NaN for no limit */
    double cropping_distance; /* in degrees: how far around the region's bounding box points are tested */
    size_t neighbours;        /* how many of the nearest regional points make the triangles */
    /* Gives exactly the points of anemoi-datasets, which keeps some that lie inside the region: those that
     * its triangles miss, and all between regional points that are under 2 km apart. */
    bool as_anemoi;
} tl_cutout_rule;

#define TL_USUAL_CUTOUT                                                                                      \
    ((tl_cutout_rule){                                                                                       \
        .min_distance_km = NAN, .max_distance_km = NAN, .cropping_distance = 2, .neighbours = 5})

/* tl_cutout_mask with all options. */
bool *tl_cutout_mask_by(tl_ctx *ctx, const tl_dataset *global, const tl_part *region, tl_cutout_rule *rule);

typedef struct {
    int latitude, longitude;
} tl_gap;

/* Whether there is a place on the globe that the dataset has no point near. `gap` gets it, and may be NULL.
 */
bool tl_cutout_find_gap(tl_ctx *ctx, const tl_dataset *dataset, tl_gap *gap);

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
