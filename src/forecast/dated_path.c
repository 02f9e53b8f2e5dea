#include "forecast/dated_path.h"

#include "base/date.h"
#include "base/text.h"

#include <ctype.h>

/* Such as 2024030106, with minutes and seconds only if it has any. */
static const char *digits_of(tl_ctx *ctx, int64_t time)
{
    tl_label date = tl_date_label(time);
    char *digits = TL_NEW(ctx, char, sizeof date.text);
    size_t length = 0;
    for (const char *c = date.text; *c; c++)
        if (isdigit((unsigned char)*c))
            digits[length++] = *c;

    if (time % 3600 == 0)
        digits[strlen("YYYYMMDDhh")] = '\0';
    else if (time % 60 == 0)
        digits[strlen("YYYYMMDDhhmm")] = '\0';
    return digits;
}

const char *tl_dated_path(tl_ctx *ctx, const char *pattern, int64_t start, bool several)
{
    const char *digits = digits_of(ctx, start);
    if (several && !strstr(pattern, "{date}")) {
        const char *extension = strrchr(pattern, '.');
        if (!extension || strchr(extension, '/'))
            extension = pattern + strlen(pattern);
        return tl_format(ctx, "%.*s-%s%s", (int)(extension - pattern), pattern, digits, extension);
    }

    const char *path = pattern;
    for (const char *mark = strstr(path, "{date}"); mark; mark = strstr(path, "{date}"))
        path = tl_format(ctx, "%.*s%s%s", (int)(mark - path), path, digits, mark + strlen("{date}"));
    return path;
}
