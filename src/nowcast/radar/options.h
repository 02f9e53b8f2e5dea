/* options.h: what a user can say about radar files. */
#pragma once
#include "base/ctx.h"

typedef struct {
    const char *variable; /* of a file that has several; or NULL */
    double zr_a, zr_b;    /* of Z = a R^b; NaN takes the file's own, or else 200 and 1.6 */
    double pixel_km;      /* for files that do not say; or NaN */
    /* Where a recipe has these settings, such as "domains.knmi". It is NULL for a command
     * without a recipe. */
    const char *key;
    int64_t summed_over; /* the seconds of sums whose files do not say; or 0 */
    /* The units of the values, in place of those that the files state; or NULL. */
    const char *stored_units;
    /* A checkpoint has those units from other files, so they do not overrule units that make sense. */
    bool units_are_inherited;
} tl_radar_options;

/* How a message names one of the options: "domains.knmi.variable", or "--variable". */
const char *tl_radar_options_name(tl_ctx *ctx, const tl_radar_options *options, const char *name);
