/* observed.h: what stations give of a model's variables: their reports, and what follows from those. */
#pragma once
#include "base/lists.h"
#include "stations/reports.h"
#include "stations/variables.h"

typedef struct {
    const tl_station_variables *variables;
    const tl_reports *reports;
    const tl_variable **reported; /* [variable]: as the reports know it, or NULL if no file has it */
    tl_station_formula *formulas; /* [variable], which serve where a station does not report it */
    int speed;                    /* the variable 10si */
} tl_observed;

/* Reads the reports of the variables that are wanted: [variable], and of those that they follow from.
 * `columns` is the option as typed, or NULL. */
tl_observed tl_observed_read(tl_ctx *ctx, const tl_station_variables *variables, const bool *wanted,
                             tl_words paths, const char *columns);

static inline bool tl_observed_gives(const tl_observed *observed, int variable)
{
    return observed->reported[variable] || observed->formulas[variable].formula;
}

typedef struct {
    int variable;
    int64_t time, period; /* as in tl_report_query */
} tl_observed_query;

/* Returns [site], in the variable's units. The direction of a wind under 3 m/s is missing. Adds to `faults`.
 */
float *tl_observed_values(tl_ctx *ctx, const tl_observed *observed, tl_observed_query query,
                          tl_report_faults *faults);
