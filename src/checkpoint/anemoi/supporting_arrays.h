/* supporting_arrays.h: what an Anemoi checkpoint says of its datasets, in its metadata and its supporting
 * arrays. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "dataset/record.h"

/* Reads the file again, since only an export without datasets needs this. NULL after an error. */
tl_data_record *tl_supporting_arrays_record(tl_ctx *ctx, const tl_checkpoint *checkpoint);
