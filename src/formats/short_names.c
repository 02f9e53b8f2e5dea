#include "formats/short_names.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

const char *const tl_process_names[] = {[TL_SUM] = "accumulation",
                                        [TL_MEAN] = "average",
                                        [TL_MAXIMUM] = "maximum",
                                        [TL_MINIMUM] = "minimum",
                                        [TL_OTHER_PROCESS] = "other"};

const char *const tl_saturation_names[] = {[TL_UNSTATED_SATURATION] = "",
                                           [TL_OVER_WATER] = "water",
                                           [TL_OVER_MIXED_PHASE] = "mixed",
                                           [TL_OVER_ICE] = "ice"};

tl_saturation tl_saturation_named(const char *name)
{
    tl_saturation saturation = TL_OVER_ICE;
    while (saturation > TL_UNSTATED_SATURATION && !tl_equal(name, tl_saturation_names[saturation]))
        saturation--;
    return saturation;
}

/* The common parameters, and ECMWF's units for them. */
static const struct {
    const char *names, *units;
} parameters[] = {
    {"t dpt 2t 2d skt sst", "K"},
    {"u v ws 10u 10v 100u 100v 10si 10fg", "m s-1"},
    {"w", "Pa s-1"},
    {"q 2sh", "kg kg-1"},
    {"r 2r", "%"},
    {"z", "m2 s-2"},
    {"gh orog tp cp lsp sf", "m"},
    {"vo d", "s-1"},
    {"msl sp", "Pa"},
    {"tcc lsm", "1"},
    {"tcw tcwv", "kg m-2"},
    {"wdir 10wdir", ""},
};

bool tl_is_parameter(const char *name)
{
    for (size_t i = 0; i < TL_COUNT(parameters); i++)
        if (tl_among(name, parameters[i].names))
            return true;
    return false;
}

const char *tl_usual_units(const char *parameter)
{
    for (size_t i = 0; i < TL_COUNT(parameters); i++)
        if (tl_among(parameter, parameters[i].names))
            return parameters[i].units;
    return "";
}

static const char *name_at_height(tl_ctx *ctx, const char *parameter, double metres)
{
    static const char *const named[][2] = {{"t_2m", "2t"},     {"dpt_2m", "2d"},       {"r_2m", "2r"},
                                           {"q_2m", "2sh"},    {"u_10m", "10u"},       {"v_10m", "10v"},
                                           {"ws_10m", "10si"}, {"wdir_10m", "10wdir"}, {"u_100m", "100u"},
                                           {"v_100m", "100v"}, {"ws_100m", "100si"},   {"u_200m", "200u"},
                                           {"v_200m", "200v"}};
    const char *name = tl_format(ctx, "%s_%gm", parameter, metres);
    for (size_t i = 0; i < TL_COUNT(named); i++)
        if (tl_equal(name, named[i][0]))
            return named[i][1];
    return name;
}

const char *tl_short_name(tl_ctx *ctx, const char *parameter, tl_level level, const char **detail)
{
    *detail = "";
    if (level.kind == TL_PRESSURE_LEVEL || level.kind == TL_MODEL_LEVEL) {
        *detail = level.kind == TL_MODEL_LEVEL ? "ml" : "";
        return tl_format(ctx, "%s_%g", parameter, level.value);
    }

    if (level.kind == TL_SINGLE_LEVEL ||
        (level.kind == TL_HEIGHT_LEVEL && isdigit((unsigned char)*parameter)))
        return parameter;

    if (tl_is_upper_air(parameter))
        return level.kind == TL_HEIGHT_LEVEL ? name_at_height(ctx, parameter, level.value)
                                             : tl_format(ctx, "%s_%s", parameter, level.label);
    *detail = level.kind == TL_HEIGHT_LEVEL ? tl_format(ctx, "%gm", level.value) : level.label;
    return parameter;
}

/* Returns the length of the name without its level, which is a number of at most `max_digits` after the last
 * underscore. `level` becomes that number, or -1 if there is none. */
static int length_before_level(const char *name, size_t max_digits, int *level)
{
    const char *last = strrchr(name, '_');
    size_t digits = last ? strspn(last + 1, "0123456789") : 0;
    if (digits == 0 || digits > max_digits || last[1 + digits]) {
        *level = -1;
        return (int)strlen(name);
    }
    *level = (int)strtol(last + 1, NULL, 10);
    return (int)(last - name);
}

int tl_split_level(const char *name, int *level)
{
    return length_before_level(name, 8, level);
}

const char *tl_parameter_of(tl_ctx *ctx, const char *name, int *level)
{
    int found;
    int length = length_before_level(name, 5, &found);
    if (level)
        *level = found;
    return found < 0 ? name : tl_format(ctx, "%.*s", length, name);
}

const char *tl_other_component(tl_ctx *ctx, const char *name, bool *northward)
{
    char *other = tl_format(ctx, "%s", name), *letter = other + strspn(other, "0123456789");
    const char *stem = tl_format(ctx, "%.*s", (int)strcspn(letter, "_"), letter);
    if (!tl_among(stem, "u v ugust vgust ugst vgst ustm vstm uflx vflx u10n v10n"))
        return NULL;

    *northward = *letter == 'v';
    *letter = *northward ? 'u' : 'v';
    return other;
}

bool tl_is_upper_air(const char *parameter)
{
    return tl_among(parameter, "t u v w wz q r z gh vo d pv pt ws wdir dpt pres absv tke o3 cc clwc ciwc");
}

bool tl_is_state(const char *parameter)
{
    return *tl_usual_units(parameter) && !tl_is_accumulation(parameter) && !tl_equal(parameter, "10fg");
}

bool tl_is_precipitation(const char *name)
{
    return tl_among(name, "tp cp lsp sf");
}

bool tl_is_water(const char *name)
{
    return tl_is_precipitation(name) || tl_among(name, "ro sro ssro e pev es sd smlt csf lsf tcw tcwv pwat");
}

bool tl_is_accumulation(const char *name)
{
    return tl_is_precipitation(name) ||
           tl_among(name,
                    "ro sro ssro pev smlt csf lsf ssr ssrd str strd tisr tsr ttr fdir sshf slhf ewss nsss");
}

bool tl_is_static(const char *name)
{
    return tl_among(name, "lsm z orog h sdor slor sdfor isor anor slt cl dl cvl cvh tvl tvh");
}
