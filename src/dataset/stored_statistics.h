/* stored_statistics.h: the statistics that an Anemoi dataset holds. */
#pragma once
#include "dataset/dataset.h"

/* Sets those of the dataset's fields, which have their names and units. Refuses statistics whose chunks are
 * lost, and gives the right units to fractions that are labelled as percentages. */
void tl_stored_statistics_read(tl_ctx *ctx, tl_dataset *dataset);
