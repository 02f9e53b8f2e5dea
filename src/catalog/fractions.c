#include "catalog/fractions.h"

#include "base/text.h"
#include "formats/short_names.h"

#include <math.h>

/* A cover that is a fraction reaches 1 somewhere, and packing or interpolation take it little further. */
static const double full_cover[] = {0.95, 1.1};

bool tl_fractions_is_percent(const char *units)
{
    return tl_among(units, "% percent Percent percentage");
}

typedef enum { UNKNOWN, FRACTION, PERCENTAGE } scale;

/* One producer gives the variables of a family one scale. */
static const char *family_of(tl_ctx *ctx, const char *name)
{
    const char *lower = tl_lower(ctx, name), *stem = tl_format(ctx, "%.*s", (int)strcspn(lower, "_"), lower);
    if (tl_among(stem, "r 2r rh relhum") || strstr(lower, "relative_humidity"))
        return "humidity";
    if (tl_among(stem, "tcc lcc mcc hcc ccc cc clct clcl clcm clch clc tcdc lcdc mcdc hcdc") ||
        strstr(lower, "cloud"))
        return "cloud";
    return tl_parameter_of(ctx, name, NULL);
}

/* Whether no real field stays below 2%. The stratosphere's humidity does, and so does a clear sky's cloud. */
static bool is_never_small(tl_ctx *ctx, const char *name)
{
    enum { TOP_OF_MOIST_AIR_HPA = 400 };
    int level;
    tl_parameter_of(ctx, name, &level);
    if (tl_equal(family_of(ctx, name), "humidity"))
        return level >= TOP_OF_MOIST_AIR_HPA || tl_among(name, "r 2r r_1.5m");
    return tl_among(name, "al fal alb albedo");
}

/* What the variables of a family show together. */
static scale scale_of_family(tl_ctx *ctx, const char *family, const tl_percentage *variables, size_t count)
{
    scale found = UNKNOWN;
    for (const tl_percentage *v = variables; v < variables + count; v++) {
        tl_scope scope = tl_scope_open(ctx);
        bool belongs = tl_equal(family_of(ctx, v->name), family), never_small = is_never_small(ctx, v->name);
        tl_scope_close(ctx, scope);
        if (belongs && v->maximum > TL_HIGHEST_FRACTION)
            return PERCENTAGE;

        bool saturates = v->maximum >= full_cover[0] && v->maximum <= full_cover[1];
        if (belongs && (saturates || (never_small && v->maximum > 0)))
            found = FRACTION;
    }
    return found;
}

void tl_fractions_find(tl_ctx *ctx, const char *path, tl_percentage *variables, size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *fractions = "", *doubtful = "";
    for (tl_percentage *v = variables; v < variables + count; v++) {
        if (v->maximum > TL_HIGHEST_FRACTION)
            continue;
        const char *family = family_of(ctx, v->name);
        scale shown = scale_of_family(ctx, family, variables, count);
        v->is_fraction = shown == FRACTION || (v->maximum > 0 && is_never_small(ctx, v->name));

        if (v->is_fraction)
            fractions = tl_format(ctx, "%.400s%s%s", fractions, *fractions ? ", " : "", v->name);
        else if (shown == UNKNOWN && v->maximum > 0 && tl_among(family, "humidity cloud"))
            doubtful = tl_format(ctx, "%.400s%s%s", doubtful, *doubtful ? ", " : "", v->name);
    }

    if (*fractions)
        tl_note(ctx, "fractions   %s, whose values run from 0 to 1 under the label %%, for %s", fractions,
                path);
    if (*doubtful)
        tl_note(ctx, "warning     %s has %s below %g%% throughout; if they are fractions, state their units",
                path, doubtful, TL_HIGHEST_FRACTION);
    tl_scope_close(ctx, scope);
}
