/* A wind is the complex number u + iv, so that turning it is a product. */
#include "checks/winds.h"

#include "base/text.h"
#include "checks/scale.h"

#include <complex.h>

typedef struct {
    double complex
        products[TL_MAX_PROBES]; /* of the regional wind and the global one's conjugate, over the dates */
    double complex mirrored;     /* the same of all probes, with the regional u and v swapped */
    double squares[TL_PARTS], count;
} sums;

static sums sums_of(const tl_pairing *pairing, int u, int v)
{
    sums s = {0};
    for (size_t i = 0; i < pairing->n_dates * pairing->n_probes; i++) {
        double complex wind[TL_PARTS];
        for (int part = 0; part < TL_PARTS; part++)
            wind[part] = tl_paired(pairing, part, u)[i] + I * tl_paired(pairing, part, v)[i];
        if (!isfinite(cabs(wind[TL_REGION] + wind[TL_GLOBE])))
            continue;
        s.products[i % pairing->n_probes] += wind[TL_REGION] * conj(wind[TL_GLOBE]);
        s.mirrored += I * conj(wind[TL_REGION]) * conj(wind[TL_GLOBE]);
        for (int part = 0; part < TL_PARTS; part++)
            s.squares[part] += pow(cabs(wind[part]), 2);
        s.count++;
    }
    return s;
}

/* Radians east of the first probe. */
static double longitude_of(const tl_overlap *overlap, size_t probe)
{
    const double *longitudes = overlap->grid->parts[TL_GLOBE].dataset->longitudes;
    const tl_cluster *probes = overlap->probes[TL_GLOBE];
    return TL_RADIANS(remainder(longitudes[*probes[probe].index] - longitudes[*probes->index], 360));
}

typedef struct {
    double match;   /* the correlation of the winds, once they are turned back */
    double degrees; /* the root of the mean squared angle */
} turn;

/* On a conic or polar map the angle between the grid and north grows in proportion to the longitude, by a
 * factor from -1 to 1, and on a rotated grid nearly so. A factor of 0 is one angle everywhere. */
static turn best_turn(const tl_pairing *pairing, const sums *s)
{
    const tl_overlap *overlap = pairing->source->overlap;
    double complex best = 0;
    double best_factor = 0;
    for (int twentieths = -20; twentieths <= 20; twentieths++) {
        double complex total = 0;
        for (size_t p = 0; p < overlap->count; p++)
            total += s->products[p] * cexp(-I * (twentieths / 20.0) * longitude_of(overlap, p));
        best_factor = cabs(total) > cabs(best) ? twentieths / 20.0 : best_factor;
        best = cabs(total) > cabs(best) ? total : best;
    }

    double squares = 0;
    for (size_t p = 0; p < overlap->count; p++)
        squares += pow(remainder(carg(best) + best_factor * longitude_of(overlap, p), 2 * M_PI), 2);
    return (turn){cabs(best) / sqrt(s->squares[TL_REGION] * s->squares[TL_GLOBE]),
                  TL_DEGREES(sqrt(squares / (double)overlap->count))};
}

/* The mean correlation about zero of the components, each on its own and whatever its sign or scale. */
static double match_of_components(const tl_pairing *pairing, int u, int v)
{
    double match = 0;
    for (int i = 0; i < 2; i++) {
        int component = i == 0 ? u : v;
        match += fabs(tl_likeness(tl_moments_of(tl_paired(pairing, TL_REGION, component),
                                                tl_paired(pairing, TL_GLOBE, component),
                                                pairing->n_dates * pairing->n_probes))) /
                 2;
    }
    return match;
}

static void check_pair(tl_ctx *ctx, const tl_pairing *pairing, int u, int v)
{
    sums s = sums_of(pairing, u, v);
    double size = sqrt(s.squares[TL_REGION] * s.squares[TL_GLOBE]), as_it_is = 0;
    if (s.count < 32 || pairing->n_probes < 4 || !(size > 0))
        return;
    for (size_t p = 0; p < pairing->n_probes; p++)
        as_it_is += creal(s.products[p]) / size;
    turn t = best_turn(pairing, &s);
    double swapped = creal(s.mirrored) / size;
    /* One component with a wrong sign or scale looks like a turn too, and has its own checks. */
    if (match_of_components(pairing, u, v) > fmax(t.match, swapped))
        return;

    const tl_source *source = pairing->source;
    const char *region = source->grid->parts[TL_REGION].dataset->path,
               *globe = source->grid->parts[TL_GLOBE].dataset->path, *east = source->variables->items[u].name,
               *north = source->variables->items[v].name;
    tl_check(ctx, swapped < 0.6 || 1 - swapped > 0.6 * (1 - t.match),
             "%s has %s and %s swapped, as %s shows at the same places and dates; exchange their names, "
             "or, " TL_IF_RIGHT,
             region, east, north, globe);

    /* Friction turns the wind near the ground by some degrees more in one model than in another, and by more
     * on a single day. That explains little of their difference. A half turn is a matter of signs. */
    double removed = (t.match - as_it_is) / fmax(1 - as_it_is, 1e-9);
    bool plain = pairing->n_dates >= 6 && pairing->n_probes >= 8 && t.degrees > 22 && t.match > 0.6;
    if (t.degrees < 165 && (plain || (t.degrees > 4 && removed > (pairing->n_dates >= 6 ? 0.5 : 0.8))))
        tl_fail(ctx,
                "%s has its winds (%s and %s) turned by about %.0f degrees against those of %s at the same "
                "places and dates. "
                "They likely lie along the axes of its grid; rotate them to east and north, or, " TL_IF_RIGHT,
                region, east, north, t.degrees, globe);
}

void tl_check_winds(tl_ctx *ctx, const tl_pairing *pairing)
{
    const tl_variables *variables = pairing->source->variables;
    for (int u = 0; tl_ok(ctx) && u < variables->count; u++) {
        bool northward = false;
        const char *other = tl_other_component(ctx, variables->items[u].name, &northward);
        for (int v = 0; other && !northward && v < variables->count; v++)
            if (tl_equal(variables->items[v].name, other))
                check_pair(ctx, pairing, u, v);
    }
}
