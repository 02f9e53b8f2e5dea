/* cuboid.h: attention within cuboids, and the MLP that follows it. */
#pragma once
#include "nowcast/prediff/layers.h"
#include "nowcast/prediff/pattern.h"

typedef struct tl_stack tl_stack;

tl_stack *tl_declare_stack(tl_ctx *ctx, tl_net *net, const char *name, const tl_pattern *pattern,
                           int channels, int heads);
/* x and the result: [n, frame, side, side, channel]. */
tl_tensor tl_flow_stack(tl_ctx *ctx, tl_flow *flow, tl_stack *stack, tl_tensor x);
