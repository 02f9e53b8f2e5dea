/* lifetimes.h: which nodes of a stage are needed, and which of them can share memory. */
#pragma once
#include "tape/node.h"

/* Lists the recorded nodes that the stage's result depends on, and marks what may work in place. */
void tl_lifetimes_settle(tl_tape *tape, tl_stage *stage);
