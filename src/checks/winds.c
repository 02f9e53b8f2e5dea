/* A wind is the complex number u + iv, so that a rotation is a product. */
#include "checks/winds.h"

#include "base/text.h"
#include "checks/scale.h"

#include <complex.h>

/* The variables that are the two components of a wind. */
typedef struct {
    int u, v;
} components;

/* Sums over the dates. */
typedef struct {
    double complex products[TL_MAX_SITES]; /* the regional wind times the global one's conjugate */
    double complex swapped; /* that product at all sites, with the regional u and v exchanged */
    double norm;            /* what such a sum is at most, which makes a correlation of it */
    size_t count;
} wind_sums;

static wind_sums sums_of(const tl_collocation *collocation, components wind)
{
    wind_sums sums = {0};
    double squares[TL_PARTS] = {0};
    for (size_t i = 0; i < collocation->n_dates * collocation->n_sites; i++) {
        double complex winds[TL_PARTS];
        for (int part = 0; part < TL_PARTS; part++)
            winds[part] = tl_collocation_values(collocation, part, wind.u)[i] +
                          I * tl_collocation_values(collocation, part, wind.v)[i];
        if (!isfinite(cabs(winds[TL_REGION] + winds[TL_GLOBE])))
            continue;

        sums.products[i % collocation->n_sites] += winds[TL_REGION] * conj(winds[TL_GLOBE]);
        sums.swapped += I * conj(winds[TL_REGION]) * conj(winds[TL_GLOBE]);
        for (int part = 0; part < TL_PARTS; part++)
            squares[part] += pow(cabs(winds[part]), 2);
        sums.count++;
    }
    sums.norm = sqrt(squares[TL_REGION] * squares[TL_GLOBE]);
    return sums;
}

/* In radians east of the first site. */
static double longitude_of(const tl_overlap *overlap, size_t site)
{
    const double *longitudes = overlap->grid->parts[TL_GLOBE].dataset->longitudes;
    const tl_site *sites = overlap->sites[TL_GLOBE];
    return TL_RADIANS(remainder(longitudes[sites[site].index[0]] - longitudes[sites[0].index[0]], 360));
}

typedef struct {
    double correlation; /* of the winds, once they are rotated back */
    double degrees;     /* the root of the mean squared angle */
} rotation;

/* On a conic or polar map the angle between the grid and north grows in proportion to the longitude, by a
 * factor from -1 to 1, and on a rotated grid nearly so. A factor of 0 is one angle everywhere. */
static rotation best_rotation(const tl_overlap *overlap, const wind_sums *sums)
{
    double complex best = 0;
    double best_factor = 0;
    for (int twentieths = -20; twentieths <= 20; twentieths++) {
        double factor = twentieths / 20.0;
        double complex total = 0;
        for (size_t site = 0; site < overlap->count; site++)
            total += sums->products[site] * cexp(-I * factor * longitude_of(overlap, site));
        if (cabs(total) > cabs(best)) {
            best = total;
            best_factor = factor;
        }
    }

    double squared_angles = 0;
    for (size_t site = 0; site < overlap->count; site++)
        squared_angles += pow(remainder(carg(best) + best_factor * longitude_of(overlap, site), 2 * M_PI), 2);
    return (rotation){.correlation = cabs(best) / sums->norm,
                      .degrees = TL_DEGREES(sqrt(squared_angles / (double)overlap->count))};
}

/* How well the components match each on its own, whatever its sign or scale. */
static double match_of_components(const tl_collocation *collocation, components wind)
{
    double u = fabs(tl_moments_cosine(tl_collocation_moments(collocation, wind.u)));
    double v = fabs(tl_moments_cosine(tl_collocation_moments(collocation, wind.v)));
    return (u + v) / 2;
}

/* Friction turns the wind near the ground by some degrees more in one model than in another, and by more on a
 * single day. That explains little of their difference, while wrong axes explain most of it. */
static bool is_rotated(const tl_collocation *collocation, const wind_sums *sums, rotation best)
{
    /* A half turn is a matter of signs. */
    if (best.degrees >= 165)
        return false;

    bool many_dates = collocation->n_dates >= 6;
    if (many_dates && collocation->n_sites >= 8 && best.degrees > 22 && best.correlation > 0.6)
        return true;

    double unrotated = 0;
    for (size_t site = 0; site < collocation->n_sites; site++)
        unrotated += creal(sums->products[site]) / sums->norm;
    double explained = (best.correlation - unrotated) / fmax(1 - unrotated, 1e-9);
    return best.degrees > 4 && explained > (many_dates ? 0.5 : 0.8);
}

static void check_wind(tl_ctx *ctx, const tl_collocation *collocation, components wind)
{
    const tl_dataset_pair *pair = collocation->pair;
    wind_sums sums = sums_of(collocation, wind);
    if (sums.count < 32 || collocation->n_sites < 4 || !(sums.norm > 0))
        return;

    /* One component with a wrong sign or scale looks like a rotation too, and has its own checks. */
    rotation best = best_rotation(pair->overlap, &sums);
    double swapped = creal(sums.swapped) / sums.norm;
    if (match_of_components(collocation, wind) > fmax(best.correlation, swapped))
        return;

    const char *region = tl_dataset_pair_part(pair, TL_REGION)->path;
    const char *globe = tl_dataset_pair_part(pair, TL_GLOBE)->path;
    const char *u = pair->variables->items[wind.u].name, *v = pair->variables->items[wind.v].name;
    if (swapped >= 0.6 && 1 - swapped <= 0.6 * (1 - best.correlation))
        tl_fail(ctx,
                "%s has %s and %s swapped, as %s shows at the same places and dates; exchange their names, "
                "or, " TL_IF_RIGHT,
                region, u, v, globe);
    else if (is_rotated(collocation, &sums, best))
        tl_fail(ctx,
                "%s has its winds (%s and %s) turned by about %.0f degrees against those of %s at the same "
                "places and dates. They likely lie along the axes of its grid; rotate them to east and "
                "north, or, " TL_IF_RIGHT,
                region, u, v, best.degrees, globe);
}

void tl_winds_check(tl_ctx *ctx, const tl_collocation *collocation)
{
    const tl_variables *variables = collocation->pair->variables;
    for (int u = 0; tl_ok(ctx) && u < variables->count; u++) {
        bool northward = false;
        const char *other = tl_other_component(ctx, variables->items[u].name, &northward);
        if (!other || northward)
            continue;
        for (int v = 0; v < variables->count; v++)
            if (tl_equal(variables->items[v].name, other))
                check_wind(ctx, collocation, (components){.u = u, .v = v});
    }
}
