/* leakage.h: whether weights were trained on the dates on which they are scored. */
#pragma once
#include "checkpoint/training_dates.h"
#include "train/task.h"

/* It is unknown if no known date of training is among those scored, but some ancestor's are not known. */
typedef enum { TL_NO_LEAKAGE, TL_LEAKAGE, TL_LEAKAGE_UNKNOWN } tl_leakage;

/* A new reference to false, true or null. */
json_t *tl_leakage_json(tl_leakage leakage);
/* What a report says after a checkpoint's name; empty without leakage. */
const char *tl_leakage_html(tl_leakage leakage);

/* All dates of the samples, which may be many: a period for each. */
tl_periods tl_sample_periods(tl_ctx *ctx, const tl_source *source, tl_samples samples);

/* Compares the rows of runs/ancestry.h with the scored dates, and logs what it finds under the model's name.
 */
tl_leakage tl_leakage_of_dates(tl_ctx *ctx, const json_t *trained, const char *name, tl_scored scored);
/* The same for the whole lineage of a forecast model. */
tl_leakage tl_leakage_of_checkpoint(tl_ctx *ctx, const tl_checkpoint *checkpoint, const char *name,
                                    tl_scored scored);

/* Gives the run's description the dates of its ancestors and `own`, the rows of its samples. All domains
 * train the same weights, so each one's `validated` dates are compared with all of those. Logs what it finds,
 * and records it as "trained_on_validation_dates" and "validation_overlaps". */
void tl_leakage_of_run(tl_ctx *ctx, tl_training *t, json_t *own, const tl_scored *validated);
/* The same for a model on graphs. `samples` are those that each domain trains on. */
void tl_leakage_of_forecasts(tl_ctx *ctx, tl_training *t, const tl_samples *samples);
