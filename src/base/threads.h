/* threads.h: loops on libtorch's threads. */
#pragma once
#include "base/ctx.h"

/* Calls `body` on ranges [begin, end) that together cover [0, count). Each begins at a multiple of `grain`.
 * Which thread takes which range differs from call to call, and fewer take part while the cores are shared.
 */
void tl_parallel_for(tl_ctx *ctx, int64_t count, int64_t grain,
                     void (*body)(void *payload, int64_t begin, int64_t end), void *payload);
/* Within a body, returns a number below ts_threads() that no other running body has. */
int64_t tl_thread_index(void);
