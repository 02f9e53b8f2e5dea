/* stored_statistics.h: the statistics that an Anemoi dataset holds. */
#pragma once
#include "dataset/dataset.h"

/* Sets those of the dataset's fields, which have their names and units. Refuses statistics whose chunks are
 * lost, and gives the right units to fractions that are labelled as percentages. */
void tl_stored_statistics_read(tl_ctx *ctx, tl_dataset *dataset);
/* The start of the names of the arrays with the statistics of changes over `delta` seconds. */
const char *tl_stored_statistics_tendency_prefix(tl_ctx *ctx, int64_t delta);
/* Sets changes[field] if the dataset has those arrays. */
void tl_stored_statistics_read_tendencies(tl_ctx *ctx, const tl_dataset *dataset, int64_t delta,
                                          tl_statistics *changes);
