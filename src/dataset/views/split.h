/* split.h: a view that is a cutout, taken apart into its regions and its globe. */
#pragma once
#include "dataset/dataset.h"

/* One of the datasets that a cutout lists. */
typedef struct {
    const char *name; /* what its `name` key says, or NULL */
    size_t n_points;  /* before the cut */
    const bool *keep; /* [n_points]: true for the points that the view has */
    size_t count;     /* of those points, which follow the points of the part before it */
} tl_split_part;

typedef struct {
    const tl_split_part *parts; /* the regions, and then the globe */
    size_t n_parts;
    /* Both have the view's dates, fields, members and statistics. The region has the view's points of all
     * regions, in rows and columns if they are those of one whole grid. The globe has all its points, before
     * the cut, and the last part's `keep` says which the view has. */
    tl_dataset *region, *globe;
    double min_distance_km; /* as the definition states it, or as it was settled for the first region */
    double max_distance_km; /* NaN unless the definition states it, as that of a limited area does */
} tl_split_view;

/* Returns NULL, without an error, unless the dataset is a view whose points are those of a cutout. Other
 * operations may stand around the cutout, and cutouts of the same points may be joined or concatenated. */
const tl_split_view *tl_view_split(tl_ctx *ctx, const tl_dataset *dataset);
