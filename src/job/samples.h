/* samples.h: the samples that a job's dates give it to train on. */
#pragma once
#include "job/job.h"

/* Those of the domain's period of training that reach so many steps ahead. Without such a period, they are
 * all but those of its validation. None is screened. */
tl_samples tl_job_training_samples(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, int rollout);
