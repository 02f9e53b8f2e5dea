#include "nowcast/radar/composite.h"

#include "base/date.h"
#include "base/text.h"
#include "formats/units.h"
#include "geo/sphere.h"

bool tl_composite_is_projected(const tl_composite *c)
{
    return c->x && c->projection && c->angular == tl_projection_is_angular(c->projection);
}

bool tl_composite_set_shape(tl_ctx *ctx, tl_composite *c, size_t rows, size_t columns)
{
    bool fits = rows > 0 && columns > 0 && rows <= TL_MAX_SIDE && columns <= TL_MAX_SIDE &&
                rows * columns <= TL_MAX_PIXELS;
    if (!tl_require(ctx, fits, "its frames have %zu by %zu pixels; the limits are %d a side and %d in all",
                    rows, columns, TL_MAX_SIDE, TL_MAX_PIXELS))
        return false;

    c->rows = (int)rows;
    c->columns = (int)columns;
    return true;
}

bool tl_composite_set_frames(tl_ctx *ctx, tl_composite *c, size_t count)
{
    tl_check(ctx, count <= TL_MAX_FRAMES, "it has over %d frames", TL_MAX_FRAMES);
    c->n_frames = tl_ok(ctx) ? count : 0;
    c->times = TL_NEW(ctx, int64_t, c->n_frames);
    c->periods = TL_NEW(ctx, int64_t, c->n_frames);
    return tl_ok(ctx);
}

/* The seconds in units such as "mm/5min" or "mm/(10 min)"; 0 for other units. */
static int64_t period_in_units(tl_ctx *ctx, const char *units)
{
    const char *period = tl_after(units, "mm/");
    if (!period)
        return 0;

    period += strspn(period, "( ");
    if (*period < '1' || *period > '9' || !strpbrk(period, "smhd"))
        return 0;
    return tl_duration_parse(tl_format(ctx, "%.*s", (int)strcspn(period, ")"), period));
}

bool tl_composite_set_units(tl_ctx *ctx, tl_composite *c, const char *units)
{
    const char *lower = tl_lower(ctx, tl_trim(ctx, units));
    int64_t period = period_in_units(ctx, lower);
    tl_conversion to = {.scale = period ? 3600 / (double)period : 1};

    if (tl_among(lower, "dbz db(z) dbze"))
        c->measure = TL_DECIBELS;
    else if (period || tl_units_convert(ctx, lower, "mm h-1", "tp", &to))
        c->measure = TL_ECHO_ITSELF;
    else if (tl_units_convert(ctx, lower, "mm", "tp", &to))
        c->measure = TL_AMOUNT;
    else if (tl_equal(lower, "mm6 m-3") || tl_among(lower, "mm6/m3 mm^6/m^3"))
        c->measure = TL_FACTOR;
    else
        return false;

    c->scale = to.scale;
    return true;
}

void tl_composite_settle_units(tl_ctx *ctx, tl_composite *c, const tl_radar_options *options)
{
    const char *setting = tl_radar_options_name(ctx, options, "stored_units"),
               *stated = options->stored_units;
    const char *examples = "mm/h, mm/5min, mm or dBZ";
    bool makes_sense = tl_composite_set_units(ctx, c, c->units);
    if (!stated) {
        tl_check(ctx, makes_sense,
                 "%s has the units '%s', which are not those of rain or reflectivity; set %s to its true "
                 "units, such as %s, or set %s to another variable",
                 c->variable, c->units, setting, examples, tl_radar_options_name(ctx, options, "variable"));
        return;
    }

    tl_composite own = *c;
    if (!tl_composite_set_units(ctx, c, stated))
        tl_fail_usage(ctx, "%s is '%.100s'; give units such as %s", setting, stated, examples);
    bool agrees = c->measure == own.measure && fabs(c->scale / own.scale - 1) < 1e-6;
    tl_check(ctx, agrees || !makes_sense || !options->units_are_inherited,
             "%s is in %s by the file's account, but the checkpoint's own files were in %s; give %s=null if "
             "this file is right, or else set that to its true units",
             c->variable, c->units, stated, setting);
    c->units = stated;
}

void tl_composite_set_mapping(tl_ctx *ctx, tl_composite *c, tl_grid_mapping mapping)
{
    c->mapping = mapping;
    c->projection = tl_projection_from_cf(ctx, mapping.attributes);
    if (mapping.attributes && !c->projection)
        c->mapping.refusal = "its grid mapping does not fully describe a map that PROJ knows";
}

void tl_composite_set_axes(tl_ctx *ctx, tl_composite *c, tl_xy middle, tl_xy pixel_size)
{
    if (!isfinite(middle.x + middle.y + pixel_size.x + pixel_size.y) || pixel_size.x <= 0 ||
        pixel_size.y <= 0)
        return;

    c->x = TL_NEW(ctx, double, (size_t)c->columns);
    c->y = TL_NEW(ctx, double, (size_t)c->rows);
    for (int i = 0; i < c->columns; i++)
        c->x[i] = middle.x + (i - (c->columns - 1) / 2.0) * pixel_size.x;
    for (int i = 0; i < c->rows; i++)
        c->y[i] = middle.y - (i - (c->rows - 1) / 2.0) * pixel_size.y;
}

static tl_vec unit_vector(tl_lat_lon place)
{
    return tl_unit(TL_RADIANS(place.latitude), TL_RADIANS(place.longitude));
}

double tl_composite_pixel_km(tl_lat_lon place, tl_lat_lon one_neighbour, tl_lat_lon other_neighbour)
{
    tl_vec one_side = tl_along(unit_vector(one_neighbour), -1, unit_vector(place));
    tl_vec other_side = tl_along(unit_vector(other_neighbour), -1, unit_vector(place));
    return TL_EARTH_KM * sqrt(tl_length(tl_cross(one_side, other_side)));
}

static tl_lat_lon place_at(const tl_composite *c, int row, int column)
{
    return tl_projection_inverse(c->projection, (tl_xy){c->x[column], c->y[row]});
}

void tl_composite_measure_pixel(tl_composite *c)
{
    const char *kind = tl_json_string(c->mapping.attributes, "grid_mapping_name", "");
    bool is_never_true = c->angular || tl_equal(kind, "mercator");
    bool may_be_true = tl_equal(kind, "geostationary") || (c->projection && !*kind);
    if (!is_never_true && !may_be_true)
        return;

    double measured = NAN;
    int row = c->rows / 2 - 1, column = c->columns / 2 - 1;
    if (tl_composite_is_projected(c) && row >= 0 && column >= 0)
        measured = tl_composite_pixel_km(place_at(c, row, column), place_at(c, row, column + 1),
                                         place_at(c, row + 1, column));
    const double most_distortion = 0.1;
    if (is_never_true || fabs(measured / c->pixel_km - 1) > most_distortion)
        c->pixel_km = measured;
}
