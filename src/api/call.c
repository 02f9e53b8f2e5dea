#include "api/call.h"

#include "base/date.h"
#include "recipe/command_line.h"
#include "shim.h"

#include <stdarg.h>
#include <string.h>

static _Thread_local char message[sizeof((tl_ctx){0}.message)];

const char *tlkit_error_message(void)
{
    return message;
}

const char *tlkit_version(void)
{
    return TL_VERSION;
}

tlkit_status tlkit_time_parse(const char *text, int64_t *time)
{
    if (!text)
        return TL_REFUSE_NULL(text);
    if (!time)
        return TL_REFUSE_NULL(time);

    tl_period period;
    if (!tl_date_parse(text, &period))
        return tl_call_refuse("'%.100s' is no date; write it with the year first, like 2024-03-01T06", text);
    *time = period.first;
    return TLKIT_OK;
}

tlkit_status tl_call_refuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    return TLKIT_INVALID;
}

tlkit_status tl_call_finish(tl_ctx *ctx)
{
    static const tlkit_status statuses[] = {
        [TL_OK] = TLKIT_OK, [TL_FAILED] = TLKIT_FAILED, [TL_USAGE] = TLKIT_INVALID};
    tlkit_status status = statuses[ctx->status];
    if (status != TLKIT_OK) {
        memcpy(message, ctx->message, sizeof message);
        tl_scope scope = tl_scope_open(ctx);
        tl_recover(ctx);
        tl_scope_close(ctx, scope);
    }
    return status;
}

void tl_call_copy_options(tl_ctx *ctx, void *own, size_t own_size, const void *given, size_t first_size)
{
    enum { LARGEST_SIZE = 4096 };
    size_t size = *(const size_t *)given;
    if (size < first_size || size > LARGEST_SIZE) {
        tl_fail_usage(ctx, "the options have the size %zu; zero them, and set size to their sizeof", size);
        return;
    }

    for (size_t i = own_size; i < size; i++)
        if (((const char *)given)[i] != 0)
            tl_fail_usage(ctx, "the options use a member that tlkit %s does not have; use a newer library",
                          TL_VERSION);
    memcpy(own, given, TL_MIN(size, own_size));
}

json_t *tl_call_settings(tl_ctx *ctx, const char *recipe, const char *const *overrides, size_t count)
{
    if (count > 0 && !overrides) {
        tl_fail_usage(ctx, "overrides is NULL, but n_overrides is %zu", count);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        if (!overrides[i] || !strchr(overrides[i], '='))
            tl_fail_usage(ctx, "override %zu is '%s'; write it as key=value", i,
                          overrides[i] ? overrides[i] : "NULL");
    return tl_ok(ctx) ? tl_command_line_read(ctx, recipe, overrides, count) : NULL;
}

bool tl_call_require_count(tl_ctx *ctx, size_t count, size_t expected, const char *shape)
{
    if (count != expected)
        tl_fail_usage(ctx, "count is %zu, but the array is %s, which is %zu values", count, shape, expected);
    return tl_ok(ctx);
}

bool tl_call_require_time(tl_ctx *ctx, int64_t time)
{
    const int64_t year_1 = -62135596800, year_10000 = 253402300800;
    if (time < year_1 || time >= year_10000)
        tl_fail_usage(ctx, "time is %lld; give seconds since 1970, within the years 1 to 9999",
                      (long long)time);
    return tl_ok(ctx);
}

int tl_call_use_threads(int threads)
{
    int before = ts_threads();
    if (before != threads)
        ts_set_threads(threads);
    return before;
}
