/* reports.h: the reports of stations, from any number of files, by their time. A row of a file takes 8 bytes,
 * and 4 more for each variable that is wanted. stations/read.h reads files into them. */
#pragma once
#include "stations/column.h"
#include "stations/sites.h"

/* A report serves for a time so many seconds away, if the station has none that is nearer. */
enum { TL_REPORT_TOLERANCE = 600 };

typedef struct tl_report_store tl_report_store;

typedef struct {
    tl_sites *sites;
    tl_heading_rules rules;
    size_t rows;
    size_t unplaced; /* rows that were left out, since they have no place or no time */
    json_t *ignored; /* its keys are the headings of the columns that were not read */
    tl_report_store *store;
} tl_reports;

/* They live as long as the current scope, in whichever scope rows are added. */
tl_reports *tl_reports_new(tl_ctx *ctx, tl_heading_rules rules);

/* Adding. A table's rows come between its beginning and its end, and its headings must last until then. */

/* Takes those of the headings that are of variables. Returns their indices, in the order of a row's values,
 * and followed by -1. */
const int *tl_reports_begin_table(tl_ctx *ctx, tl_reports *reports, const tl_heading *headings, int count);
/* Returns the row's values, which the caller sets: in the file's units, and NaN where they are missing. They
 * are of no account if the site is -1. */
float *tl_reports_add_row(tl_ctx *ctx, tl_reports *reports, int32_t site, int64_t time);
/* Settles the units of the table's columns. */
void tl_reports_end_table(tl_ctx *ctx, tl_reports *reports);
/* Call this after the last table. It settles the periods that no heading states. */
void tl_reports_finish(tl_ctx *ctx, tl_reports *reports);

/* Asking. A variable is one of the rules' wanted ones. */

typedef struct {
    bool is_reported;
    bool has_guessed_units; /* in any table */
    int64_t guessed_period; /* of the columns that state none; otherwise 0 */
    int64_t periods[16];    /* all that it is reported over, falling */
    int n_periods;
} tl_reported;

const tl_reported *tl_reports_about(const tl_reports *reports, const tl_variable *variable);
/* The first and the last time of any row. */
tl_period tl_reports_span(const tl_reports *reports);

typedef struct {
    size_t impossible;  /* values beyond the limits of their parameter */
    size_t duplicates;  /* values that repeat another */
    size_t conflicting; /* values of one site and time that differ, which count once */
} tl_report_faults;

typedef struct {
    const tl_variable *variable;
    int64_t time;
    int64_t period; /* the seconds up to the time that the value is to cover; 0 for an instant */
} tl_report_query;

/* values: [site], in the units of the variable, and NaN where there is no sound report. A value over a period
 * is one report, or made of all the shorter ones in it, or the difference of two sums. Adds to `faults`. */
void tl_reports_get(const tl_reports *reports, tl_report_query query, float *values,
                    tl_report_faults *faults);
/* Forgets the reports of an instant at the sites that are marked. */
void tl_reports_reject(const tl_reports *reports, tl_report_query query, const bool *is_rejected);
