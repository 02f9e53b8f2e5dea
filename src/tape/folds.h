/* folds.h: folded weights that outlast a tape, for the steps of a forecast. */
#pragma once
#include "kernels/fold.h"
#include "tape/value.h"

/* Forms the weights of each of the tape's folds, in memory that is kept. */
const tl_folded *tl_folds_form(tl_workspace *w, const tl_tape *tape);
/* Gives them to a tape of the same equations and weights, which will only run forward. */
void tl_folds_reuse(const tl_tape *tape, const tl_folded *folded);
