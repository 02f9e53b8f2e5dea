/* spool.h: the models' outputs at the stations, which wait in a file until all models have run. */
#pragma once
#include "verify/stations/stations.h"

/* The file lies next to `beside`, and has no name. */
tl_field_sink tl_station_spool_sink(tl_ctx *ctx, tl_stations *stations, const tl_draft *beside);
/* Returns a model's forecast of the quantity as [member, site], or NULL if it has none at that lead. */
float *tl_station_spool_forecast(tl_ctx *ctx, const tl_stations *stations,
                                 const tl_station_quantity *quantity, int model, tl_station_pair pair);
