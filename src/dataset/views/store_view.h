/* store_view.h: what tl-dataset create needs to write a view out, so that the store equals the view. */
#pragma once
#include "dataset/dataset.h"
#include "dataset/statistics.h"

/* The view with evenly spaced dates, as a store has them. It is NULL after an error, and so may the view be.
 */
tl_dataset *tl_store_view_of(tl_ctx *ctx, const tl_dataset *view);
/* values: [field, member, point]. */
void tl_store_view_read(tl_ctx *ctx, const tl_dataset *view, size_t date, float *values, char *scratch);
/* Adds the definition, the points and the state of each leaf to a CRC-32. */
unsigned long tl_store_view_fingerprint(tl_ctx *ctx, const tl_dataset *view, unsigned long crc);
/* values, changes: [field], as they were measured. Puts the view's own statistics in their place, where those
 * are stored in a leaf and not estimated. */
void tl_store_view_keep_statistics(tl_ctx *ctx, const tl_dataset *view, tl_running_statistics *values,
                                   tl_running_statistics *changes);
