/* info.h: datasets and models, described in the public structs. These borrow from what they describe. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "job/job.h"
#include "tlkit.h"

const tlkit_dataset_info *tl_info_of_dataset(tl_ctx *ctx, const tl_dataset *dataset);
const tlkit_model_info *tl_info_of_checkpoint(tl_ctx *ctx, const tl_checkpoint *checkpoint);
/* Of a forecast's job, with its one domain. */
const tlkit_model_info *tl_info_of_job(tl_ctx *ctx, const tl_job *job);
