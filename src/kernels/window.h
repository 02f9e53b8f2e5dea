/* window.h: attention of each node to those near it in a sequence. */
#pragma once
#include "base/tensor.h"

typedef struct {
    int64_t nodes, heads;
    int64_t reach; /* node i attends to the nodes j with |i - j| <= reach */
} tl_window;

/* qkv: [sample * node, 3 C]. Returns float32 [sample * node, C]. Backward keeps qkv alone, and both passes go
 * through the nodes in blocks, so memory is linear in their number. */
tl_tensor tl_window_attention(tl_ctx *ctx, tl_tensor qkv, tl_window window);
