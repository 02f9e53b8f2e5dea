/* loss.h: losses that give their gradients in the same pass, in float32. */
#pragma once
#include "kernels/workspace.h"

/* A NaN target adds no loss and no gradient. The job's `group` is chosen for it. */
void tl_squared_error(tl_workspace *w, tl_loss_job job);
void tl_crps(tl_workspace *w, tl_crps_job job);
