#include "producers/spellings.h"

#include <stdlib.h>

/* In both look-ups a later table overrides an earlier one. */
const char *tl_spellings_standard(tl_producer_tables tables, const char *standard_name)
{
    const json_t *found = NULL;
    for (size_t t = tables.count; !found && t > 0; t--)
        found = json_object_get(tables.items[t - 1].standard_names, standard_name);
    return json_string_value(found);
}

__attribute__((nonnull)) static const char *look_up(tl_producer_tables tables, const char *name)
{
    const json_t *found = NULL;
    for (size_t t = tables.count; !found && t > 0; t--)
        found = json_object_get(tables.items[t - 1].spellings, name);
    if (found)
        return json_string_value(found);
    if (tl_is_parameter(name))
        return name;
    return tl_spellings_standard(tables, name);
}

/* The parts of a name such as "10m_u_component_of_wind", "x_wind_10m", "t850", "t_850hpa" or "x_wind_pl". */
typedef struct {
    const char *stem, *digits, *unit; /* the last two may be "" */
    bool separated;                   /* an underscore ends the stem */
} name_parts;

static name_parts split_name(tl_ctx *ctx, const char *name)
{
    size_t start = strcspn(name, "0123456789"), length = strspn(name + start, "0123456789");
    const char *rest = name + start + length;
    const char *after_height = start == 0 ? tl_after(rest, "m_") : NULL;

    char *stem = after_height ? tl_format(ctx, "%s", after_height) : tl_format(ctx, "%.*s", (int)start, name);
    char *last = strrchr(stem, '_');
    bool separated = last && !last[1];
    if (separated || (last && tl_among(last, "_pl _ml")))
        *last = '\0';

    return (name_parts){.stem = stem,
                        .digits = tl_format(ctx, "%.*s", (int)length, name + start),
                        .unit = after_height ? "m" : rest,
                        .separated = separated};
}

static bool names_a_height(tl_ctx *ctx, name_parts parts, const char *long_name)
{
    if (*parts.unit)
        return tl_equal(parts.unit, "m");
    return strstr(long_name, tl_format(ctx, "%s metre", parts.digits)) ||
           strstr(long_name, tl_format(ctx, "%s m ", parts.digits));
}

/* Without a unit, digits are a pressure only after an underscore, or if they are a usual level. */
static bool names_a_pressure(name_parts parts)
{
    if (*parts.unit)
        return tl_among(parts.unit, "hpa mb");
    return parts.separated ||
           tl_among(parts.digits, "50 70 100 150 200 250 300 400 500 600 700 800 850 900 925 950 975 1000");
}

/* Returns the upper-air parameter of a name that has a level or a kind of level in it, or NULL. */
static const char *with_level(tl_ctx *ctx, tl_producer_tables tables, const char *name, const char *long_name,
                              tl_level *level)
{
    name_parts parts = split_name(ctx, name);
    const char *parameter = look_up(tables, parts.stem);
    if (!parameter || !tl_is_upper_air(parameter) || strlen(parts.digits) > 4)
        return NULL;
    if (!*parts.digits)
        return parameter;

    bool is_height = names_a_height(ctx, parts, long_name);
    if (!is_height && !names_a_pressure(parts))
        return NULL;
    *level = (tl_level){.kind = is_height ? TL_HEIGHT_LEVEL : TL_PRESSURE_LEVEL,
                        .value = strtod(parts.digits, NULL)};
    return parameter;
}

const char *tl_spellings_parameter(tl_ctx *ctx, tl_producer_tables tables, const char *name,
                                   const char *long_name, tl_level *level)
{
    name = tl_lower(ctx, name);
    if (tl_among(name, "u10 v10 u100 v100") && strstr(long_name, "hPa"))
        name = tl_format(ctx, "%shpa", name);

    const char *parameter = look_up(tables, name);
    return parameter ? parameter : with_level(ctx, tables, name, long_name, level);
}
