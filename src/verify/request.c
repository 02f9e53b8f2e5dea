#include "verify/request.h"

#include "forecast/init_times.h"

size_t tl_request_shown_start(tl_ctx *ctx, const tl_verify_request *request, const int64_t *starts,
                              size_t count)
{
    if (!request->shown_start)
        return count / 2;

    tl_period wanted = tl_date_option(ctx, "case", request->shown_start);
    for (size_t s = 0; s < count; s++)
        if (starts[s] >= wanted.first && starts[s] <= wanted.last)
            return s;
    tl_fail_usage(ctx, "--case is '%s', which is none of the starts; they run from %s to %s",
                  request->shown_start, tl_date_label(starts[0]).text, tl_date_label(starts[count - 1]).text);
    return 0;
}
