#include "track/credentials.h"

#include "base/ini.h"
#include "base/path.h"
#include "base/text.h"

/* configparser reads %% as one percent sign. NULL for an absent or empty value. */
static const char *value_of(tl_ctx *ctx, const json_t *sections, const char *key)
{
    const json_t *own = json_object_get(sections, "mlflow");
    const char *written = tl_ini_value(own, key);
    if (own && !written)
        written = tl_ini_value(json_object_get(sections, "DEFAULT"), key);
    if (!written)
        return NULL;

    char *value = tl_format(ctx, "%s", written), *to = value;
    for (const char *from = written; *from; from++) {
        if (tl_after(from, "%%"))
            from++;
        *to++ = *from;
    }
    *to = '\0';
    return value;
}

tl_credentials tl_credentials_read(tl_ctx *ctx)
{
    const json_t *sections = tl_ini_read(ctx, tl_path_absolute(ctx, NULL, "~/.mlflow/credentials"));
    return (tl_credentials){.user = value_of(ctx, sections, "mlflow_tracking_username"),
                            .password = value_of(ctx, sections, "mlflow_tracking_password")};
}
