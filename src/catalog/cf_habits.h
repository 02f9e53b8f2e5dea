/* cf_habits.h: what the producers' tables say of a variable in a netCDF or Zarr file. */
#pragma once
#include "catalog/cf_axes.h"
#include "catalog/series.h"

/* The identity has the parameter, the level and the units that the file gives. */
tl_habit tl_cf_habits_of(tl_ctx *ctx, tl_producer_tables tables, const tl_store *store,
                         const tl_cf_axes *axes, const tl_field_identity *identity);
