#include "dataset/plausible.h"

#include "base/text.h"

#define ANY INFINITY

/* The limits lie well beyond the records, and leave room for the ripples of spectral models and of packing.
 * Where a parameter comes in several units, it has a row for each, the one with the smallest numbers first.
 */
static const struct {
    const char *parameters;
    double largest_stdev; /* of a model that has these units */
    tl_plausible plausible;
} known[] = {
    /* parameters, largest_stdev, {behaviour, factor, units, lowest, highest, bias} */
    {"msl", 1e4, {TL_SYNOPTIC, 1.5, "Pa", 80000, 115000, 400}},
    {"sp", 3e4, {TL_SYNOPTIC, 1.5, "Pa", 20000, 120000, 6000}},
    {"t", 60, {TL_CONTINUOUS, 1.5, "K", 100, 400, 5}},
    {"2t 2d skt", 60, {TL_CONTINUOUS, 1.5, "K", 150, 370, 8}},
    {"sst", 60, {TL_UNKNOWN_BEHAVIOUR, 1.5, "K", 200, 330, 8}},
    {"10u 10v 100u 100v", 8.5, {TL_CONTINUOUS, 1.6, "m s-1", -150, 150, 6}},
    {"u v", 30, {TL_CONTINUOUS, 1.6, "m s-1", -250, 250, 8}},
    {"10si 100si ws 10fg", 8.5, {TL_CONTINUOUS, 1.6, "m s-1", -1, 250, 6}},
    {"q 2sh", 0.02, {TL_UNKNOWN_BEHAVIOUR, 4, "kg kg-1", -0.005, 0.1, ANY}},
    {"vo d", 1e-3, {TL_CONTINUOUS, 5, "s-1", -0.2, 0.2, ANY}},
    {"w", 5, {TL_CONTINUOUS, 5, "Pa s-1", -1000, 1000, ANY}},
    {"lsm tcc lcc mcc hcc ci siconc", 0.6, {TL_UNKNOWN_BEHAVIOUR, 5, "1", -0.5, 1.5, ANY}},
    {"lsm tcc lcc mcc hcc ci siconc", 60, {TL_UNKNOWN_BEHAVIOUR, 5, "%", -50, 150, ANY}},
    {"tp sf", 0.02, {TL_INTERMITTENT, 2.5, "m", -0.005, 2, ANY}},
    {"tp sf", 50, {TL_INTERMITTENT, 2.5, "mm", -5, 2000, ANY}},
    {"cp csf lsp lsf", 0.02, {TL_MODEL_DEPENDENT, 300, "m", -0.005, 2, ANY}},
    {"cp csf lsp lsf", 50, {TL_MODEL_DEPENDENT, 300, "mm", -5, 2000, ANY}},
    {"ssrd strd ssr str tisr", 0, {TL_INTERMITTENT, 1.7, "", -ANY, ANY, ANY}},
    {"sdor slor sdfor isor anor sd rsn ro sro ssro tke blh cape cin",
     0,
     {TL_MODEL_DEPENDENT, 300, "", -ANY, ANY, ANY}},
    {"orog", 3000, {TL_UNKNOWN_BEHAVIOUR, 3, "m", -1000, 10000, ANY}},
};

static bool fits(const tl_plausible *plausible, double largest_stdev, const tl_variable *variable)
{
    return variable->mean > plausible->lowest && variable->mean < plausible->highest &&
           variable->stdev <= largest_stdev;
}

static tl_plausible without_units(tl_plausible plausible)
{
    return (tl_plausible){.behaviour = plausible.behaviour,
                          .factor = plausible.factor,
                          .units = "",
                          .lowest = -ANY,
                          .highest = ANY,
                          .bias = ANY};
}

static const tl_plausible ground_geopotential = {.behaviour = TL_UNKNOWN_BEHAVIOUR,
                                                 .factor = 3,
                                                 .units = "m2 s-2",
                                                 .lowest = -1e4,
                                                 .highest = 1e5,
                                                 .bias = ANY};

/* A pressure level lies near its height in the standard atmosphere. */
static tl_plausible level_geopotential(int level_hpa)
{
    double standard = 70000 * log(1013.0 / level_hpa), reach = 18000 + 0.15 * fabs(standard);
    return (tl_plausible){.behaviour = TL_SYNOPTIC,
                          .factor = 1.5,
                          .units = "m2 s-2",
                          .lowest = standard - reach,
                          .highest = standard + reach,
                          .bias = 1000};
}

static tl_plausible geopotential(const tl_variable *variable, int level_hpa)
{
    tl_plausible plausible = level_hpa > 0 ? level_geopotential(level_hpa) : ground_geopotential;
    /* Heights in metres fit the limits of the ground too, but vary less than this. */
    bool may_be_metres = level_hpa <= 0 && variable->stdev < 1500;
    return fits(&plausible, 3e4, variable) && !may_be_metres ? plausible : without_units(plausible);
}

tl_plausible tl_plausible_for(tl_ctx *ctx, const tl_variable *variable)
{
    int level;
    const char *parameter = tl_parameter_of(ctx, variable->name, &level);
    if (tl_equal(parameter, "z"))
        return geopotential(variable, level);

    bool summed =
        tl_meaning_has_period(variable->name, variable->meaning) && variable->meaning.process == TL_SUM;
    tl_plausible otherwise = {.behaviour = summed ? TL_INTERMITTENT : TL_UNKNOWN_BEHAVIOUR, .factor = 5};
    for (size_t i = 0; i < TL_COUNT(known); i++) {
        if (!tl_among(parameter, known[i].parameters))
            continue;
        if (*known[i].plausible.units && fits(&known[i].plausible, known[i].largest_stdev, variable))
            return known[i].plausible;
        otherwise = known[i].plausible;
    }
    return without_units(otherwise);
}
