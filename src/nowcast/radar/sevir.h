/* sevir.h: SEVIR's files of vertically integrated liquid, at full size or reduced. */
#pragma once
#include "nowcast/radar/hdf.h"
#include "nowcast/radar/options.h"

/* Fills the composite, or says why the file is foreign. */
void tl_sevir_open(tl_ctx *ctx, tl_composite *c, hid_t file, const tl_radar_options *options);
