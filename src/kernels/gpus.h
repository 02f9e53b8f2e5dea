/* gpus.h: the GPUs that a process is meant to use, whether or not it can. */
#pragma once
#include "base/ctx.h"

/* The evidence of one, such as "the scheduler gave this job GPUs (SLURM_JOB_GPUS=0,1)"; or NULL. It asks no
 * driver. GPUs that CUDA_VISIBLE_DEVICES or a control group hides do not count. */
const char *tl_sign_of_gpu(tl_ctx *ctx);
