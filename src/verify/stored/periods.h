/* periods.h: the periods of sums in forecast files that state none. */
#pragma once
#include "catalog/catalog.h"
#include "verify/request.h"

/* Gives such records a period where the user, the values or the kind of file tell it. The catalog is a part
 * that records.h has made. */
void tl_stored_periods_settle(tl_ctx *ctx, tl_catalog *catalog, const tl_requested_files *files);
