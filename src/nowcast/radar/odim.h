/* odim.h: composites and images in OPERA's ODIM_H5, versions 2.0 to 2.4. */
#pragma once
#include "nowcast/radar/hdf.h"
#include "nowcast/radar/options.h"

/* Fills the composite, or says why the file is foreign. */
void tl_odim_open(tl_ctx *ctx, tl_composite *c, hid_t file, const tl_radar_options *options);
