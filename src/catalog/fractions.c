#include "catalog/fractions.h"

#include "base/text.h"
#include "catalog/scan.h"

#include <math.h>

/* No fraction is higher, not even a humidity over ice. */
static const double highest_fraction = 2;
/* A cover that is a fraction reaches 1 somewhere, and packing or interpolation take it little further. */
static const double full_cover[] = {0.95, 1.1};

bool tl_is_percent(const char *units)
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
    enum { LOWEST_HPA = 400 };
    int level;
    tl_parameter_of(ctx, name, &level);
    if (tl_equal(family_of(ctx, name), "humidity"))
        return level >= LOWEST_HPA || tl_among(name, "r 2r r_1.5m");
    return tl_among(name, "al fal alb albedo");
}

static scale scale_of_family(tl_ctx *ctx, const char *family, const tl_percentage *variables, size_t count)
{
    scale found = UNKNOWN;
    for (const tl_percentage *v = variables; v < variables + count; v++) {
        tl_scope scope = tl_scope_open(ctx);
        bool belongs = tl_equal(family_of(ctx, v->name), family), never_small = is_never_small(ctx, v->name);
        tl_scope_close(ctx, scope);
        if (belongs && v->maximum > highest_fraction)
            return PERCENTAGE;

        bool saturates = v->maximum >= full_cover[0] && v->maximum <= full_cover[1];
        if (belongs && (saturates || (never_small && v->maximum > 0)))
            found = FRACTION;
    }
    return found;
}

void tl_find_fractions(tl_ctx *ctx, const char *path, tl_percentage *variables, size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *fractions = "", *doubtful = "";
    for (tl_percentage *v = variables; v < variables + count; v++) {
        if (v->maximum > highest_fraction)
            continue;
        const char *kind = family_of(ctx, v->name);
        scale family = scale_of_family(ctx, kind, variables, count);
        v->is_fraction = family == FRACTION || (v->maximum > 0 && is_never_small(ctx, v->name));
        if (v->is_fraction)
            fractions = tl_format(ctx, "%.400s%s%s", fractions, *fractions ? ", " : "", v->name);
        else if (family == UNKNOWN && v->maximum > 0 && tl_among(kind, "humidity cloud"))
            doubtful = tl_format(ctx, "%.400s%s%s", doubtful, *doubtful ? ", " : "", v->name);
    }

    if (*fractions)
        tl_note(ctx, "fractions   %s, whose values run from 0 to 1 under the label %%, for %s", fractions,
                path);
    if (*doubtful)
        tl_note(ctx, "warning     %s has %s below %g%% throughout; if they are fractions, state their units",
                path, doubtful, highest_fraction);
    tl_scope_close(ctx, scope);
}

static bool is_labelled(const tl_catalog *catalog, const tl_listing *record)
{
    return catalog->origins[record->origin].percent_of >= 0;
}

/* The highest stored value among some of the fields that are labelled as percentages. What cannot be read is
 * for the reading of its date to report. */
static double sampled_maximum(tl_ctx *ctx, tl_catalog *catalog, const tl_field_series *series,
                              size_t n_labelled)
{
    enum { MOST_FIELDS = 32 };
    size_t parts = TL_MIN(n_labelled, MOST_FIELDS), part = 0, seen = 0;
    double maximum = NAN;
    for (size_t r = 0; r < series->count && !(maximum > highest_fraction); r++) {
        const tl_listing *record = &series->records[r];
        if (!is_labelled(catalog, record) || seen++ < part * n_labelled / parts)
            continue;
        part++;

        tl_scope scope = tl_scope_open(ctx);
        const tl_origin *origin = &catalog->origins[record->origin];
        size_t count = catalog->lattices[origin->lattice].count;
        double *values = TL_NEW(ctx, double, count);
        tl_catalog_read(ctx, catalog, record, values);
        for (size_t i = 0; tl_ok(ctx) && i < count; i++)
            maximum = fmax(maximum, values[i] / origin->conversion.scale);
        tl_recover(ctx);
        tl_scope_close(ctx, scope);
        tl_catalog_rest(catalog);
    }
    return maximum;
}

static size_t count_labelled(const tl_catalog *catalog, const tl_field_series *series)
{
    size_t count = 0;
    for (size_t r = 0; r < series->count; r++)
        count += is_labelled(catalog, &series->records[r]);
    return count;
}

/* A series that also has fields in other units keeps its own, and the fractions are converted to them. */
static void relabel(tl_catalog *catalog, tl_field_series *series)
{
    if (count_labelled(catalog, series) == series->count) {
        series->identity.units = TL_FRACTION_UNITS;
        return;
    }
    for (size_t r = 0; r < series->count; r++) {
        tl_origin *origin = &catalog->origins[series->records[r].origin];
        origin->conversion.scale *= origin->percent_of >= 0 ? 100 : 1;
        origin->percent_of = -1;
    }
}

void tl_settle_percentages(tl_ctx *ctx, tl_catalog *catalog)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    tl_percentage *variables = TL_NEW(ctx, tl_percentage, catalog->n_series);
    size_t *indices = TL_NEW(ctx, size_t, catalog->n_series), count = 0;
    for (size_t s = 0; s < catalog->n_series; s++) {
        const tl_field_series *series = &catalog->series[s];
        size_t n_labelled = count_labelled(catalog, series);
        if (n_labelled == 0)
            continue;
        indices[count] = s;
        variables[count++] =
            (tl_percentage){series->name, .maximum = sampled_maximum(ctx, catalog, series, n_labelled)};
    }
    tl_catalog_rest(catalog);

    const char *first = catalog->inputs[0].name;
    tl_find_fractions(ctx, catalog->n_inputs > 1 ? tl_format(ctx, "%s and others", first) : first, variables,
                      count);
    for (size_t i = 0; i < count; i++)
        if (variables[i].is_fraction)
            relabel(catalog, &catalog->series[indices[i]]);
    tl_scope_close(ctx, scope);
}
