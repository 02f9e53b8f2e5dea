#include "nowcast/radar/options.h"

#include <string.h>

const char *tl_radar_options_name(tl_ctx *ctx, const tl_radar_options *options, const char *name)
{
    if (options->key)
        return tl_format(ctx, "%s.%s", options->key, name);

    char *option = tl_format(ctx, "--%s", name);
    for (char *c = strchr(option, '_'); c; c = strchr(c, '_'))
        *c = '-';
    return option;
}
