/* launch.h: precedes each source of kernels, so that a launch is queued, and then emulated. */
#pragma once
#include "kernels/common/thread.h"

typedef void kernel_body(const void *job, thread t);
void launch(kernel_body *body, const void *job, size_t size, int64_t begin, int64_t end);

#undef KERNEL
#define KERNEL(name, type)                                                                                   \
    static void name##_thread(const void *job, thread t)                                                     \
    {                                                                                                        \
        name(job, t);                                                                                        \
    }                                                                                                        \
    void TL_VARIANT(tl_##name)(void *job, int64_t begin, int64_t end)                                        \
    {                                                                                                        \
        launch(name##_thread, job, sizeof(type), begin, end);                                                \
    }
