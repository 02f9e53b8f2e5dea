/* nested_cutout.h: the points that Anemoi's `cutout` keeps of each of its grids. */
#pragma once
#include "dataset/dataset.h"

/* grids: [count], the regions from the innermost on, and then the globe. `options` is the mapping that has
 * the key `cutout`. Returns [grid][point]: true for the points that stay. It is not to be used after an
 * error. */
bool **tl_nested_cutout(tl_ctx *ctx, const tl_dataset *const *grids, size_t count, const json_t *options);
