/* noise.h: random numbers that do not depend on which samples share a batch. */
#pragma once
#include "kernels/workspace.h"

/* Standard normal values on the device. Those of index i of the first axis depend on keys[i] and the stream
 * alone. Dropout uses the streams from 2^32 on. */
tl_tensor tl_keyed_normal(tl_ctx *ctx, tl_placement on, const uint64_t *keys, uint64_t stream,
                          tl_shape shape);
