/* dates.h: the dates that the model of an Anemoi checkpoint was trained on. */
#pragma once
#include "base/date.h"
#include "checkpoint/anemoi/import.h"

/* The field of an export's metadata with the rows of checkpoint/training_dates.h, for its whole lineage. */
#define TL_EXPORTED_DATES "tlkit_training_dates"

/* Adds TL_BASE_DATES, and perhaps TL_STARTED_FROM, to a description that has its run's id and step. */
void tl_import_dates(tl_ctx *ctx, const tl_import *import);
/* The dates that the config gives a split, such as "dataloader.training"; an open end is INT64_MIN or
 * INT64_MAX. False if it has no limit, or one that is no date. */
bool tl_import_split(tl_ctx *ctx, const tl_import *import, const char *path, tl_period *period);
/* Whether the split has a start or an end of any kind. */
bool tl_import_split_is_limited(tl_ctx *ctx, const tl_import *import, const char *path);
