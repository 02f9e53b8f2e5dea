/* lattice.h: the points of a field as a file stores them. */
#pragma once
#include "base/ctx.h"

#include <math.h>

typedef struct {
    size_t count;
    size_t rows, columns;           /* 0 unless the field has two dimensions */
    double *latitudes, *longitudes; /* [count], degrees, in the order of the values; NULL if unknown */
    const char *problem;            /* why the places are unknown, or NULL */
    bool x_is_slow;                 /* the grid's own x axis is the first of the two dimensions */
    bool x_falls;                   /* x decreases along its dimension */
} tl_lattice;

/* The index of the first point whose latitude or longitude is impossible, or the count if there is none. */
static inline size_t tl_lattice_first_misplaced(const tl_lattice *lattice)
{
    size_t i = 0;
    while (i < lattice->count && fabs(lattice->latitudes[i]) <= 90.0001 &&
           fabs(lattice->longitudes[i]) <= 720)
        i++;
    return i;
}
