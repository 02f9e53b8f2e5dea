/* cf.h: radar composites in the terms of CF: the variable, its times and its values. */
#pragma once
#include "formats/store.h"
#include "nowcast/radar/composite.h"
#include "nowcast/radar/options.h"

/* Fills the composite from a store, or says why that is foreign. It does nothing if the store is NULL. */
void tl_radar_cf_open(tl_ctx *ctx, tl_composite *c, tl_store *store, const tl_radar_options *options,
                      tl_composite_sources sources);
