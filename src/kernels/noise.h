/* noise.h: an ensemble's white noise, which is the same on every device and under any sharding. */
#pragma once
#include "kernels/workspace.h"

void tl_noise(tl_workspace *w, tl_noise_job job);
