/* transforms.h: finds the spectral transform that a part of the loss has on a domain's points. */
#pragma once
#include "job/layout.h"

/* Its shape, without tables. Fails, with a remedy, if the points have no such transform. */
tl_transform tl_job_transform(tl_ctx *ctx, const tl_loss_part *part, const tl_layout *layout);
