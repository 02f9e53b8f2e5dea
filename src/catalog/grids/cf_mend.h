/* cf_mend.h: gives a file the coordinates that CF asks for, where its writer has habits of its own. */
#pragma once
#include "formats/store.h"

/* A store whose fields are those of the file, at the same indices. Its latitudes and longitudes have no axis
 * of time, CDO's absolute times count from a date, and WRF's coordinates are as
 * catalog/grids/wrf_coordinates.h says. */
tl_store *tl_cf_mend(tl_ctx *ctx, tl_store *file);
