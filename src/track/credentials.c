#include "track/credentials.h"

#include "base/file.h"
#include "base/text.h"

#include <strings.h>
#include <unistd.h>

/* configparser reads %% as one percent sign. NULL for an empty value. */
static const char *unescape(char *value)
{
    char *to = value;
    for (const char *from = value; *from; from++) {
        if (tl_after(from, "%%"))
            from++;
        *to++ = *from;
    }
    *to = '\0';
    return *value ? value : NULL;
}

/* "key = value" or "key: value". A comment is a whole line, so its key matches none. */
static void read_setting(tl_ctx *ctx, char *line, tl_credentials *found)
{
    char *separator = strpbrk(line, "=:");
    if (!separator)
        return;
    *separator = '\0';

    const char *key = tl_trim(ctx, line), *value = unescape(tl_trim(ctx, separator + 1));
    if (strcasecmp(key, "mlflow_tracking_username") == 0)
        found->user = value;
    if (strcasecmp(key, "mlflow_tracking_password") == 0)
        found->password = value;
}

tl_credentials tl_credentials_parse(tl_ctx *ctx, const char *text)
{
    tl_credentials own = {0}, defaults = {0}, others = {0}, *section = &others;
    bool has_own = false;
    for (char *rest = tl_format(ctx, "%s", text); rest;) {
        char *line = tl_trim(ctx, strsep(&rest, "\r\n"));
        if (tl_after(line, "[mlflow]"))
            section = &own;
        else if (tl_after(line, "[DEFAULT]"))
            section = &defaults;
        else if (*line == '[')
            section = &others;
        else
            read_setting(ctx, line, section);
        has_own |= section == &own;
    }

    if (has_own && !own.user)
        own.user = defaults.user;
    if (has_own && !own.password)
        own.password = defaults.password;
    return own;
}

tl_credentials tl_credentials_read(tl_ctx *ctx)
{
    const char *path = tl_path_absolute(ctx, NULL, "~/.mlflow/credentials");
    size_t size;
    const char *text = access(path, R_OK) == 0 ? tl_file_read(ctx, path, 1 << 20, &size) : NULL;
    return tl_credentials_parse(ctx, text ? text : "");
}
