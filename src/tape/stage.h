/* stage.h: one pass over the tiles of a stage. */
#pragma once
#include "tape/node.h"
#include "tape/sink.h"

typedef struct {
    int first, count; /* members; only a stage with a sink can take several */
    bool keep;        /* of a forward pass: the values of the tiles stay for backward */
    /* Without a sink, forward writes the stage's output, and backward reads that output's gradient. */
    const tl_sink *sink;
} tl_stage_pass;

void tl_stage_forward(tl_workspace *w, tl_stage *stage, tl_stage_pass pass);
/* Computes again what was not kept. The whole values that need gradients must have memory for them. */
void tl_stage_backward(tl_workspace *w, tl_stage *stage, tl_stage_pass pass);
