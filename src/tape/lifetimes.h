/* lifetimes.h: which nodes of a stage are needed, and which of them can share memory. */
#pragma once
#include "tape/node.h"

/* Lists the recorded nodes that the stage's results depend on, and counts their readers. */
void tl_lifetimes_list(tl_tape *tape, tl_stage *stage);
/* Then marks what may work in place, what need not be kept, and what may be narrow. */
void tl_lifetimes_settle(tl_stage *stage);
