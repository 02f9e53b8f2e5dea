/* grib_style.h: whom GRIB messages name as their maker, and how their values are packed. */
#pragma once
#include "base/ctx.h"

/* The code of ECMWF in WMO's table of centres, and that of a centre or a process that is not stated. */
enum { TL_GRIB_ECMWF = 98, TL_GRIB_UNSTATED = 255 };

typedef struct {
    long centre, process;
    const char *packing; /* ecCodes' packingType */
    long bits;
} tl_grib_style;

#define TL_USUAL_GRIB_STYLE                                                                                  \
    ((tl_grib_style){                                                                                        \
        .centre = TL_GRIB_UNSTATED, .process = TL_GRIB_UNSTATED, .packing = "grid_simple", .bits = 24})

/* The options --centre, --process, --packing and --bits. Texts are as typed, or NULL. */
typedef struct {
    const char *centre, *packing;
    int process; /* -1 if it is not given */
    int bits;    /* 0 if it is not given */
} tl_grib_options;

bool tl_grib_options_given(tl_grib_options options);
tl_grib_style tl_grib_style_of(tl_ctx *ctx, tl_grib_options options);
