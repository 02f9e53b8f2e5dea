/* coasts.h: the shores of seas and lakes, from an installed copy of GSHHG (Wessel and Smith, 1996) in the
 * binned netCDF files that GMT uses. */
#pragma once
#include "base/ctx.h"
#include "geo/sphere.h"

typedef struct {
    tl_vec middle;
    double radius;   /* the chord from the middle within which shores are wanted */
    double pixel_km; /* it chooses the resolution, and islands and lakes of under two pixels are left out */
    /* It gets each stretch of shore. None crosses the date line. */
    void (*draw)(const tl_vec *places, size_t count, void *payload);
    void *payload;
} tl_coast_request;

/* The files are in the folder that TL_COASTLINES names, or else where the build found them. Returns false if
 * they are not there or cannot be read, which is no error. */
bool tl_coasts_trace(tl_ctx *ctx, const tl_coast_request *request);
