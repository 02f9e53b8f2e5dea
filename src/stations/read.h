/* read.h: files of station reports: CSV, CF netCDF, HARMONIE's vobs and harp's SQLite tables.
 * docs/stations.md describes them. */
#pragma once
#include "base/lists.h"
#include "stations/reports.h"

/* Each path is a file, a folder or a pattern. If the rules want no variable, only the sites are read, and a
 * table needs no times. */
tl_reports *tl_reports_read(tl_ctx *ctx, tl_words paths, tl_heading_rules rules);

/* Each of these adds one file. */
void tl_reports_read_csv(tl_ctx *ctx, tl_reports *reports, const char *path);
void tl_reports_read_netcdf(tl_ctx *ctx, tl_reports *reports, const char *path);
void tl_reports_read_vobs(tl_ctx *ctx, tl_reports *reports, const char *path);
void tl_reports_read_harp(tl_ctx *ctx, tl_reports *reports, const char *path);

/* A number that is too large for a float is no weather either. */
static inline float tl_reports_number(double number)
{
    return fabs(number) < 1e30 ? (float)number : NAN;
}
