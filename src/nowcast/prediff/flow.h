/* flow.h: one evaluation of a network, and how its layers refer to their parameters. */
#pragma once
#include "base/ops.h"
#include "nowcast/prediff/net.h"

/* A weight's place among the parameters. Its bias, if any, is the next. */
typedef struct {
    size_t weight;
    bool biased;
} tl_affine;

typedef struct {
    tl_affine layer;
    int64_t groups;
    double epsilon;
    bool silu; /* the result passes through SiLU */
} tl_group_norm;

/* One evaluation of a network. */
typedef struct {
    const tl_net *net;
    tl_pass pass;
    double dropout;
    uint64_t draws; /* how many masks of dropout it has drawn */
} tl_flow;

static inline tl_tensor tl_flow_parameter(const tl_flow *flow, size_t parameter)
{
    return flow->net->parameters[parameter].tensor;
}
