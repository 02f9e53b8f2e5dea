/* leakage.h: whether weights were trained on the dates on which they are scored. Dates are the rows of
 * checkpoint/training_dates.h. */
#pragma once
#include "job/job.h"
#include "runs/ancestry.h"

/* Leakage is unknown if no known date of training is among those scored, but some dates are not known. */
typedef enum { TL_NO_LEAKAGE, TL_LEAKAGE, TL_LEAKAGE_UNKNOWN } tl_leakage;

/* A new reference to false, true or null. */
json_t *tl_leakage_json(tl_leakage leakage);
/* What a report says after a checkpoint's name; empty without leakage. */
const char *tl_leakage_html(tl_leakage leakage);

/* For each sample, the period from its first input to its last target. */
tl_periods tl_leakage_sample_periods(tl_ctx *ctx, const tl_source *source, tl_samples samples);

/* Compares the dates of training with the scored dates, and logs what it finds under the model's name. */
tl_leakage tl_leakage_of_dates(tl_ctx *ctx, const json_t *trained, const char *name, tl_scored scored);
/* The same for the whole lineage of a forecast model. */
tl_leakage tl_leakage_of_checkpoint(tl_ctx *ctx, const tl_checkpoint *checkpoint, const char *name,
                                    tl_scored scored);

/* The dates that a run's weights are trained on, and which of them the run validates on. */
typedef struct {
    json_t *of_base, *of_run;
    json_t *overlaps; /* NULL if the dates have not been compared */
    tl_leakage leakage;
} tl_run_dates;

/* `own` are the dates of the run's samples, and `validated` has an entry for each domain. All domains train
 * the same weights, so each entry is compared with all dates of the run and its ancestors. Logs what it
 * finds.
 */
tl_run_dates tl_leakage_of_run(tl_ctx *ctx, const tl_job *job, const char *run_id, tl_span_reader *read_span,
                               json_t *own, const tl_scored *validated);
