/* threads.h: loops on libtorch's threads. */
#pragma once
#include "base/ctx.h"

/* The parts begin at multiples of `grain`, and which thread takes which differs from call to call. */
void tl_parallel_for(tl_ctx *ctx, int64_t count, int64_t grain,
                     void (*body)(void *payload, int64_t begin, int64_t end), void *payload);
/* Within a body: a number below ts_threads() that no other running body has. */
int64_t tl_thread_index(void);
