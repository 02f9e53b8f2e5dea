/* cf.h: radar composites in CF netCDF: the variable, its times and its values. */
#pragma once
#include "nowcast/radar/composite.h"
#include "nowcast/radar/options.h"

/* Opens the composite's path and fills the rest, or says why the file is foreign. */
void tl_radar_cf_open(tl_ctx *ctx, tl_composite *c, const tl_radar_options *options,
                      tl_composite_sources sources);
