/* launch.h: precedes each source of kernels, so that a launch is queued, and then emulated. */
#pragma once
#define LAUNCH launch
#include "kernels/common/thread.h"

typedef void kernel_body(const void *job, thread t);
void launch(kernel_body *body, const void *job, size_t size, int64_t begin, int64_t end);
