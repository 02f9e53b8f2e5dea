/* record.h: what a checkpoint keeps of the datasets behind one graph, so that it can be exported without
 * them.
 */
#pragma once
#include "dataset/cutout.h"

enum { TL_MAX_SOURCE_GRIDS = 16, TL_MAX_POINT_MASKS = 8 };

/* The points that one operation has kept of those that it was given. */
typedef struct {
    const char *name; /* Anemoi's, such as "trimedge_mask" */
    size_t count;
    const bool *keep; /* [count] */
} tl_point_mask;

/* The points of a region or of the globe, after their own operations and before any cutout. */
typedef struct {
    size_t count;
    const double *latitudes, *longitudes; /* [count], in degrees as Anemoi sees them */
    bool float32;                         /* they are stored in single precision */
    tl_point_mask masks[TL_MAX_POINT_MASKS];
    size_t n_masks;
} tl_source_grid;

typedef struct tl_data_record {
    /* The regions and then the globe. There are none if they are not known. */
    tl_source_grid grids[TL_MAX_SOURCE_GRIDS];
    size_t n_grids;
    json_t *parts[TL_PARTS]; /* as tl_record_part gives them; NULL for the region of a global model */
} tl_data_record;

/* The dates of a dataset and those of its fields that are `used`, as JSON. `is_anemoi` says whether
 * anemoi-datasets can open it. */
json_t *tl_record_part(tl_ctx *ctx, const tl_dataset *dataset, const bool *used, bool is_anemoi);
/* A dataset with those dates and fields, and without points, values or a backend. NULL after an error. */
tl_dataset *tl_record_dataset(tl_ctx *ctx, const json_t *part, const char *path);

typedef struct {
    const double *latitudes, *longitudes; /* in degrees */
    size_t count;
} tl_point_list;

/* Finds the first of the points in the grid, where they stand in the same order, and sets keep[grid point]
 * for them. Returns how many it has found. */
size_t tl_record_match(const tl_source_grid *grid, tl_point_list points, bool *keep);
