/* wrf.h: what WRF's output means without saying so in the terms of CF. */
#pragma once
#include "formats/store.h"

/* By the file's attributes or, where a tool has dropped those, by the variable's dimensions. */
bool tl_wrf_is_output(const tl_store *store, const tl_array *variable);
/* Whether the variable, if it is part of a vector, lies along the grid. WRF's all do, until a tool turns
 * them. */
bool tl_wrf_along_grid(tl_ctx *ctx, const tl_array *variable);
/* Whether WRF has moved part of a running sum to a count of buckets. */
bool tl_wrf_has_buckets(const tl_store *store, const tl_array *variable);
/* The start of the simulation in seconds since 1970, or NaN if the file does not give it. */
double tl_wrf_start(tl_ctx *ctx, const tl_store *store);
