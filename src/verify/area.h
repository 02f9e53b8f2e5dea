/* area.h: the points over which a score is taken. */
#pragma once
#include "base/ctx.h"

typedef struct {
    const char *name;
    const int32_t *index; /* [count], rising: the area's points among those of a case */
    size_t count;
    const double *weights; /* [point of a case] */
    /* If the area is a rectangle, it is the first rows * columns points of a case, row by row. Otherwise both
     * are 0, and the area has no scores of neighbourhoods. */
    size_t rows, columns;
    bool at_stations;         /* its points are stations, and not those of a grid */
    const bool *has_quantity; /* [quantity]: whether it is scored here; NULL if all are */
} tl_area;

static inline bool tl_area_has(const tl_area *area, int quantity)
{
    return !area->has_quantity || area->has_quantity[quantity];
}

typedef struct {
    tl_area *items;
    int count;
} tl_areas;

/* The first area and the stations are those that a verification is mainly about. */
static inline bool tl_areas_is_main(tl_areas areas, int area)
{
    return area == 0 || areas.items[area].at_stations;
}

/* All points of an image, with equal weights. */
tl_area tl_area_of_image(tl_ctx *ctx, const char *name, size_t rows, size_t columns);
