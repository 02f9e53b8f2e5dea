#include "nowcast/radar/options.h"

const char *tl_radar_options_name(tl_ctx *ctx, const tl_radar_options *options, const char *name)
{
    return options->key ? tl_format(ctx, "%s.%s", options->key, name) : tl_format(ctx, "--%s", name);
}
