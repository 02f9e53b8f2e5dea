#include "verify/progress.h"

#include "base/date.h"

tl_start_progress tl_start_progress_begin(const char *prefix, size_t starts)
{
    double now = tl_clock();
    return (tl_start_progress){.prefix = prefix, .starts = starts, .began = now, .noted = now};
}

void tl_start_progress_note(tl_ctx *ctx, tl_start_progress *progress, size_t done)
{
    double now = tl_clock();
    if (done < progress->starts && now < progress->noted + 10)
        return;

    progress->noted = now;
    tl_note(ctx, "verified    %s%zu/%zu starts in %s", progress->prefix, done, progress->starts,
            tl_duration_label(now - progress->began).text);
}
