#include "dataset/variable_sets.h"

#include <strings.h>

const json_t *tl_variable_set(tl_ctx *ctx, const char *name)
{
    // clang-format off
    static const char *const single[] = {
        "10u", "10v", "2d", "2t", "msl", "sp", "skt", "tp", "lsm", "z", "insolation",
        "cos_julian_day", "sin_julian_day", "cos_latitude", "sin_latitude",
        "cos_local_time", "sin_local_time", "cos_longitude", "sin_longitude"};
    // clang-format on
    static const int levels[] = {50, 100, 150, 200, 250, 300, 400, 500, 700, 850, 925, 1000};
    if (strcasecmp(name, "mlpp-47") != 0 && strcasecmp(name, "mlpp47") != 0)
        return NULL;

    json_t *names = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < TL_COUNT(single); i++)
        json_array_append_new(names, json_string(single[i]));
    for (const char *parameter = "qtuvz"; *parameter; parameter++)
        for (size_t i = 0; i < TL_COUNT(levels); i++)
            json_array_append_new(names, json_sprintf("%c_%d", *parameter, levels[i]));
    return names;
}
