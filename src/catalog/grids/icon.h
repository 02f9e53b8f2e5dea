/* icon.h: the places of ICON's grids, from a grid file or from the fields CLAT and CLON. */
#pragma once
#include "catalog/grids/icon_lattice.h"
#include "catalog/index.h"

#include <eccodes.h>

/* Whether the lattice still waits for its places. */
bool tl_icon_waits(const tl_lattice *lattice);

/* The scanners offer each store and each GRIB field to these, which return whether it has no field for the
 * catalog. They note what holds places and, while the catalog seeks places, give those to the lattices that
 * wait for them. */
bool tl_icon_offer_store(tl_ctx *ctx, tl_catalog *catalog, tl_store *store);
bool tl_icon_offer_field(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h);
