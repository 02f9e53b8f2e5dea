/* range_test.h: finds the learning rate that a base can bear, by training it at rising rates until its loss
 * rises too (Smith, 2017). */
#pragma once
#include "train/task.h"

/* Sets train.lr to half of the highest rate that the model bears, for a run that has its first values and no
 * folder yet. It leaves the weights and the optimiser's state spoilt, so the caller loads them again. All
 * ranks call this. */
void tl_range_test(tl_ctx *ctx, tl_training *t);
