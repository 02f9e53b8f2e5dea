/* lattice.h: the points of a field as a file stores them. */
#pragma once
#include "geo/projection.h"
#include "geo/sphere.h"

typedef struct {
    size_t count;
    size_t rows, columns;           /* 0 unless the field has two dimensions */
    double *latitudes, *longitudes; /* [count], degrees, in the order of the values; NULL if unknown */
    const char *problem;            /* why the places are unknown, or NULL */
    bool x_is_slow;                 /* the grid's own x axis is the first of the two dimensions */
    bool x_falls;                   /* x decreases along its dimension */
    bool between_mass_points;       /* the file says that the grid is a staggered one */
    const char *uuid;               /* of an unstructured grid, whose places are in another file; or NULL */
    const json_t *mapping;          /* as geo/projection.h takes it; NULL if the file has none */
    tl_xy first, step; /* in GRIB with a mapping: its first point on the map, and the steps along i and j */
} tl_lattice;

static inline tl_vec tl_lattice_place(const tl_lattice *lattice, size_t index)
{
    return tl_unit(TL_RADIANS(lattice->latitudes[index]), TL_RADIANS(lattice->longitudes[index]));
}

/* The index of the first point whose latitude or longitude is impossible, or the count if there is none. */
static inline size_t tl_lattice_first_misplaced(const tl_lattice *lattice)
{
    size_t i = 0;
    while (i < lattice->count && fabs(lattice->latitudes[i]) <= 90.0001 &&
           fabs(lattice->longitudes[i]) <= 720)
        i++;
    return i;
}
