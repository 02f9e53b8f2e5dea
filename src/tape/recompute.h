/* recompute.h: what training keeps for backward, and what it computes or reads again. No plan changes a bit
 * of the result. */
#pragma once
#include "kernels/workspace.h"

typedef struct {
    int kept_blocks; /* in a step: the processor's from the last down, then the encoder, then the decoder */
    int span;        /* the input of every n-th layer is kept; 1 if any block is */
    int kept_steps;  /* the last ones of a rollout; the others are run again from their states */
    int slots;       /* states that are read ahead */
    bool reread;     /* targets are read again in backward */
    bool offload;    /* and earlier inputs wait on the host of a GPU */
} tl_plan;

/* Hears in backward that the gradients of a depth and beyond are final, learned rows aside. May be zero. */
typedef struct {
    void (*reached)(tl_workspace *w, int depth, void *payload);
    void *payload;
} tl_listener;

static inline void tl_report_depth(tl_workspace *w, tl_listener listener, int depth)
{
    if (listener.reached)
        listener.reached(w, depth, listener.payload);
}
