/* outputs.h: the names of a nowcast's files, and whether they may be written. */
#pragma once
#include "formats/overwrite.h"

/* The name in the seals of its files. */
#define TL_NOWCAST_COMMAND "tl-nowcast"

/* They are published in this order. */
typedef struct {
    const char *netcdf, *picture, *animation;
} tl_nowcast_outputs;

/* From the options as they were typed, which may be NULL, to the paths for one start. A file that is not
 * wanted has none. */
tl_nowcast_outputs tl_nowcast_outputs_name(tl_ctx *ctx, tl_nowcast_outputs given, int64_t start);
/* Fails unless they may be written. `radar` is the file, folder or pattern of the input. */
void tl_nowcast_outputs_check(tl_ctx *ctx, tl_overwrite *overwrite, tl_nowcast_outputs outputs,
                              const char *radar);
/* Whether all exist, and none is left from a nowcast before that of the netCDF file. */
bool tl_nowcast_outputs_are_whole(tl_nowcast_outputs outputs);
