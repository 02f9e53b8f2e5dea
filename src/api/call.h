/* call.h: what all calls of the public API share: checks of their arguments, and the way back from a
 * context's error to a status and a message. */
#pragma once
#include "base/json.h"
#include "tlkit.h"

/* Records the message for tlkit_error_message, and returns TLKIT_INVALID. */
tlkit_status tl_call_refuse(const char *format, ...) TL_PRINTF(1);
/* The same for an argument that is NULL. */
#define TL_REFUSE_NULL(argument) tl_call_refuse("%s: %s is NULL", __func__, #argument)
/* Returns the context's status, records its message, and makes it usable again. */
tlkit_status tl_call_finish(tl_ctx *ctx);

/* The offset just past a member. */
#define TL_END_OF(type, member) (offsetof(type, member) + sizeof((type){0}.member))
/* Copies a caller's options, which begin with their size, over the zeroed `own`. So a program that was built
 * for an older version gets the defaults of newer members. `first_size` is the end of the last member that
 * the struct's first version had. */
void tl_call_copy_options(tl_ctx *ctx, void *own, size_t own_size, const void *given, size_t first_size);
/* The settings of a recipe file, which may be NULL, and of "key=value" overrides. */
json_t *tl_call_settings(tl_ctx *ctx, const char *recipe, const char *const *overrides, size_t count);
/* Fails unless the array has exactly so many values. `shape` names its indices. */
bool tl_call_require_count(tl_ctx *ctx, size_t count, size_t expected, const char *shape);
/* Fails unless it lies between the years 1 and 9999. */
bool tl_call_require_time(tl_ctx *ctx, int64_t time);

/* Gives libtorch so many threads, and returns how many it had. A job's memory is laid out for its own number,
 * and the caller's program or another job may use another. */
int tl_call_use_threads(int threads);
