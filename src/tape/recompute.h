/* recompute.h: what training keeps for backward, and what it computes or reads again. No plan changes a bit
 * of the result. */
#pragma once
#include <stdbool.h>

typedef struct {
    /* How many stages of a step keep the values of their tiles. The processor's layers come first, from the
     * last one down, then the encoder, then the decoder. */
    int kept_blocks;
    int span;       /* the input of every n-th layer is kept; it is 1 if any stage keeps its tiles */
    int kept_steps; /* the last steps of a rollout are kept, and the others are run again from their states */
    int slots;      /* states that are read ahead */
    bool reread;    /* targets are read again in backward */
    bool offload;   /* the inputs of earlier steps wait on the host of a GPU */
} tl_plan;
