/* scoring.h: how one kind of prediction is customarily scored and shown. Each kind has one constant
 * tl_scoring, which chooses from the table of metrics. Its lists of metrics end with TL_NO_METRIC. */
#pragma once
#include "verify/metric.h"

/* A chart of one metric over the leads. */
typedef struct {
    tl_metric metric;
    double mark; /* a level that is drawn as a line; or NaN */
} tl_curve;

typedef struct {
    const char *key;  /* of a row's lead in the JSON and the CSV: "lead_hours" */
    const char *name; /* "hours" */
    const char *symbol;
    int seconds;
} tl_lead_unit;

typedef struct {
    const tl_metric *metrics; /* all that are scored, in the order in which they are written */
    bool lists_every_metric;  /* a row has every key, even where the metric's need is not met */
    bool has_rank_histograms;
    bool has_strata; /* scores by season and by time of day */
    /* Adds rows for all leads together, and means over the thresholds to the rows without a threshold. The
     * JSON then has the differences between systems only for all leads together. */
    bool summarises;

    tl_lead_unit lead_unit;
    const char *truth_name;         /* "analysis" */
    const char *const *csv_keys;    /* the columns that come before the metric; the list ends with NULL */
    const tl_metric *table_columns; /* of the terminal's table over all leads, if it summarises */
    const tl_curve *value_curves;   /* the report's charts for each quantity and area */
    const tl_curve *event_curves;   /* the report's charts for each threshold */
} tl_scoring;
