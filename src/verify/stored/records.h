/* records.h: arranges a catalog's records as forecasts, for stored.h. */
#pragma once
#include "catalog/catalog.h"
#include "verify/request.h"

/* A catalog whose series have only the records of forecasts, sorted by start, and then as in any catalog. A
 * static field keeps one record for each grid. Returns NULL after an error. */
tl_catalog *tl_stored_records_open(tl_ctx *ctx, const tl_requested_files *files);
/* Shares the records out among the grids: the region's and then the globe's if each field is on two, or else
 * one for all. Returns their number. The parts share the catalog's open files. */
int tl_stored_records_split(tl_ctx *ctx, const tl_catalog *catalog, tl_catalog parts[2]);

bool tl_stored_records_are_static(const tl_field_series *series);
/* The index of the first record whose forecast does not start before this time. */
size_t tl_stored_records_find(const tl_field_series *series, int64_t start);

static inline int64_t tl_start_of(const tl_field_record *record)
{
    return record->time - record->lead;
}
