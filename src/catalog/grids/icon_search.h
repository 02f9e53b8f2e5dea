/* icon_search.h: finds the places of the unstructured grids of a catalog. */
#pragma once
#include "catalog/index.h"

/* Looks among the inputs, then beside them, and then along TL_GRID_PATH. A grid whose places are not found is
 * no error: its lattice keeps its problem. */
void tl_icon_search(tl_ctx *ctx, tl_catalog *catalog);
