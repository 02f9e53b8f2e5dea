#include "dataset/plausible.h"

#include "base/text.h"
#include "dataset/variable_map.h"

#define ANY INFINITY

/* The limits lie well beyond the records, and leave room for the ripples of spectral models and of packing.
 * Where a parameter comes in several units, it has a row for each, the one with the smallest numbers first.
 */
static const struct {
    const char *parameters;
    double largest_deviation; /* of a model that has these units */
    tl_plausible nature;
} known[] = {
    {"msl", 1e4, {TL_SYNOPTIC, 1.5, "Pa", 80000, 115000, 400}},
    {"sp", 3e4, {TL_SYNOPTIC, 1.5, "Pa", 20000, 120000, 6000}},
    {"t", 60, {TL_CONTINUOUS, 1.5, "K", 100, 400, 5}},
    {"2t 2d skt", 60, {TL_CONTINUOUS, 1.5, "K", 150, 370, 8}},
    {"sst", 60, {TL_UNKNOWN_TEXTURE, 1.5, "K", 200, 330, 8}},
    {"10u 10v 100u 100v", 8.5, {TL_CONTINUOUS, 1.6, "m s-1", -150, 150, 6}},
    {"u v", 30, {TL_CONTINUOUS, 1.6, "m s-1", -250, 250, 8}},
    {"10si 100si ws 10fg", 8.5, {TL_CONTINUOUS, 1.6, "m s-1", -1, 250, 6}},
    {"q 2sh", 0.02, {TL_UNKNOWN_TEXTURE, 4, "kg kg-1", -0.005, 0.1, ANY}},
    {"vo d", 1e-3, {TL_CONTINUOUS, 5, "s-1", -0.2, 0.2, ANY}},
    {"w", 5, {TL_CONTINUOUS, 5, "Pa s-1", -1000, 1000, ANY}},
    {"lsm tcc lcc mcc hcc ci siconc", 0.6, {TL_UNKNOWN_TEXTURE, 5, "1", -0.5, 1.5, ANY}},
    {"lsm tcc lcc mcc hcc ci siconc", 60, {TL_UNKNOWN_TEXTURE, 5, "%", -50, 150, ANY}},
    {"tp sf", 0.02, {TL_INTERMITTENT, 2.5, "m", -0.005, 2, ANY}},
    {"tp sf", 50, {TL_INTERMITTENT, 2.5, "mm", -5, 2000, ANY}},
    {"cp csf lsp lsf", 0.02, {TL_MODEL_BOUND, 300, "m", -0.005, 2, ANY}},
    {"cp csf lsp lsf", 50, {TL_MODEL_BOUND, 300, "mm", -5, 2000, ANY}},
    {"ssrd strd ssr str tisr", 0, {TL_INTERMITTENT, 1.7, "", -ANY, ANY, ANY}},
    {"sdor slor sdfor isor anor sd rsn ro sro ssro tke blh cape cin",
     0,
     {TL_MODEL_BOUND, 300, "", -ANY, ANY, ANY}},
    {"orog", 3000, {TL_UNKNOWN_TEXTURE, 3, "m", -1000, 10000, ANY}},
};

/* Of the ground, or of a pressure level, which lies near its height in the standard atmosphere. */
static tl_plausible geopotential(int level_hpa)
{
    if (level_hpa <= 0)
        return (tl_plausible){TL_UNKNOWN_TEXTURE, 3, "m2 s-2", -1e4, 1e5, ANY};
    double standard = 70000 * log(1013.0 / level_hpa), reach = 18000 + 0.15 * fabs(standard);
    return (tl_plausible){TL_SYNOPTIC, 1.5, "m2 s-2", standard - reach, standard + reach, 1000};
}

static bool fits(const tl_plausible *nature, double largest_deviation, const tl_variable *variable)
{
    return variable->mean > nature->lowest && variable->mean < nature->highest &&
           variable->stdev <= largest_deviation;
}

static tl_plausible without_units(tl_plausible nature)
{
    return (tl_plausible){nature.texture, nature.factor, "", -ANY, ANY, ANY};
}

tl_plausible tl_plausible_for(tl_ctx *ctx, const tl_variable *variable)
{
    int level;
    const char *parameter = tl_parameter_of(ctx, variable->name, &level);
    if (tl_equal(parameter, "z")) {
        /* Metres fit the limits of the ground too, but vary less than this. */
        bool may_be_metres = level <= 0 && variable->stdev < 1500;
        tl_plausible nature = geopotential(level);
        return fits(&nature, 3e4, variable) && !may_be_metres ? nature : without_units(nature);
    }

    bool summed = tl_has_period(variable->name, variable->meaning) && variable->meaning.process == TL_SUM;
    tl_plausible otherwise = {summed ? TL_INTERMITTENT : TL_UNKNOWN_TEXTURE, .factor = 5};
    for (size_t i = 0; i < TL_COUNT(known); i++) {
        if (!tl_among(parameter, known[i].parameters))
            continue;
        if (*known[i].nature.units && fits(&known[i].nature, known[i].largest_deviation, variable))
            return known[i].nature;
        otherwise = known[i].nature;
    }
    return without_units(otherwise);
}
