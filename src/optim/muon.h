/* muon.h: the update of Muon (Jordan et al., 2024), which moves a matrix equally far in all its directions.
 */
#pragma once
#include "kernels/adamw.h"

/* Updates the matrix in place, and zeroes the gradient. The step is as large as AdamW's usual one at the same
 * rate (Liu et al., 2025). It needs only the mean of the gradient, but keeps both of AdamW's moments, so that
 * AdamW can take over. */
void tl_muon_update(tl_workspace *w, const tl_adamw *settings, tl_tensor weight, tl_tensor gradient,
                    tl_tensor mean, tl_tensor square);
/* What the update of such a matrix costs a GPU. */
tl_cost tl_muon_cost(tl_placement on, int64_t rows, int64_t columns);
/* What libtorch allocates during the update of such a matrix. */
int64_t tl_muon_scratch_bytes(int64_t rows, int64_t columns);
