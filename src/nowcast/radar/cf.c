/* Radar composites in CF netCDF: the variable, its times and its values. Declared in composite.h. */
#include "base/text.h"
#include "formats/marks.h"
#include "formats/short_names.h"
#include "formats/units.h"
#include "nowcast/radar/composite.h"

#include <math.h>
#include <strings.h>

enum { MAX_KEPT = 1 << 30 };

static const char *const standard_names =
    "equivalent_reflectivity_factor radar_equivalent_reflectivity_factor "
    "radar_equivalent_reflectivity_factor_h "
    "rainfall_rate lwe_precipitation_rate precipitation_flux rainfall_flux precipitation_amount "
    "rainfall_amount "
    "lwe_thickness_of_precipitation_amount thickness_of_rainfall_amount";
static const char *const decibel_names = "dbz dbzh";
static const char *const usual_names =
    "dbz dbzh reflectivity refl rate rain_rate rainrate rainfall_rate rr rain "
    "rainfall precip precipitation precip_rate precipitation_rate acrr "
    "precip_intensity precip_accum";

/* How sure it is that the array is the radar's field. */
static int evidence(tl_ctx *ctx, const tl_array *array)
{
    const char *units = tl_lower(ctx, tl_array_text(array, "units"));
    tl_composite probe = {0};
    if (tl_among(tl_array_text(array, "standard_name"), standard_names))
        return 4;
    /* Metres a second could be a wind, and millimetres anything. */
    bool by_units = (tl_after(units, "mm") || tl_after(units, "kg") || tl_after(units, "db")) &&
                    tl_radar_units(ctx, units, &probe) && probe.measure != TL_AMOUNT;
    return 2 * by_units + tl_among(tl_lower(ctx, array->name), usual_names);
}

static tl_array *choose_variable(tl_ctx *ctx, tl_composite *c, tl_store *store, const char *wanted,
                                 const char *setting)
{
    tl_array *chosen = NULL;
    const char *all = "", *equals = "";
    int best = 0, count = 0;
    for (tl_array *array = store->arrays; array < store->arrays + store->count; array++) {
        if (array->rank < 2 || strstr(array->name, "bounds") || strstr(array->name, "bnds"))
            continue;
        int score = wanted ? tl_equal(wanted, array->name) + (strcasecmp(wanted, array->name) == 0)
                           : evidence(ctx, array);
        all = tl_format(ctx, "%.600s%s%s", all, *all ? ", " : "", array->name);
        if (score == 0 || score < best)
            continue;
        count = score > best ? 1 : count + 1;
        equals = tl_format(ctx, "%.600s%s%s", count > 1 ? equals : "", count > 1 ? ", " : "", array->name);
        best = score;
        chosen = array;
    }
    tl_check(ctx, count <= 1, "several variables could be the radar's; set %s to one of: %s", setting,
             equals);
    if (!chosen)
        c->foreign = *all ? tl_format(ctx, "it has no variable %s %s; set %s to one of: %s",
                                      wanted ? "named" : "known as",
                                      wanted ? wanted : "precipitation or reflectivity", setting, all)
                          : "it has no variable of two or more axes";
    return tl_ok(ctx) ? chosen : NULL;
}

/* One along an axis of the variable, or else a lone value. */
static const tl_array *find_time(const tl_store *store, const tl_array *variable)
{
    const tl_array *found = NULL;
    int best = 0;
    for (const tl_array *array = store->arrays; array < store->arrays + store->count; array++) {
        const char *standard = tl_array_text(array, "standard_name");
        if (array->rank > 1 || !strcasestr(tl_array_text(array, "units"), " since "))
            continue;
        bool several = array->rank == 1 && array->shape[0] > 1;
        if (several && tl_array_axis(variable, array->dimensions[0]) < 0)
            continue;
        int score = 8 * several + (tl_among(array->name, "valid_time end_time")                    ? 5
                                   : tl_equal(standard, "time")                                    ? 4
                                   : strcasecmp(array->name, "time") == 0                          ? 3
                                   : strstr(array->name, "start") || strstr(standard, "reference") ? 1
                                                                                                   : 2);
        found = score > best ? array : found;
        best = TL_MAX(score, best);
    }
    return found;
}

static bool find_axes(tl_ctx *ctx, tl_composite *c, const tl_array *time)
{
    tl_cf_radar *cf = c->state;
    const tl_array *variable = cf->variable;
    const char *names = "";
    int count = 0;
    cf->time_axis = time && time->rank == 1 ? tl_array_axis(variable, time->dimensions[0]) : -1;
    for (int d = 0; d < variable->rank; d++) {
        if (d == cf->time_axis || variable->shape[d] == 1)
            continue;
        names = tl_format(ctx, "%s%s%s", names, count ? ", " : "", variable->dimensions[d]);
        cf->axes[TL_MIN(count, 1)] = d;
        count++;
    }
    if (!time)
        c->foreign = "it has no times; give it some in units such as 'minutes since 2000-01-01'";
    else if (count != 2)
        c->foreign = tl_format(ctx, "besides time, %s varies along [%s]; save it with only y and x",
                               variable->name, names);
    else if (tl_among(tl_lower(ctx, variable->dimensions[cf->axes[1]]), "range azimuth"))
        c->foreign = "it is a polar scan, which must be made into a composite first";
    return !c->foreign;
}

/* NULL unless there are `count` of them. `like` has the units if the array has none. */
static const double *decode(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_array *like,
                            size_t count)
{
    double size = 1;
    for (int d = 0; array && d < array->rank; d++)
        size *= (double)array->shape[d];
    double *values = array && size == (double)count ? tl_store_read_all(ctx, store, array) : NULL;
    if (!values)
        return NULL;
    like = *tl_array_text(array, "units") ? array : like;
    tl_times_decode(ctx, tl_array_text(like, "units"), tl_array_text(like, "calendar"), values, count);
    for (size_t i = 0; i < count; i++) {
        tl_check(ctx, isfinite(values[i]), "entry %zu of %s is no time; write the file to its end", i,
                 array->name);
        /* Single precision cannot hold most times to the second. */
        values[i] = array->type == TL_F32 ? round(values[i] / 30) * 30 : values[i];
    }
    return tl_ok(ctx) ? values : NULL;
}

static void read_times(tl_ctx *ctx, tl_composite *c, const tl_array *time)
{
    const tl_cf_radar *cf = c->state;
    size_t count = cf->time_axis < 0 ? 1 : cf->variable->shape[cf->time_axis];
    if (!tl_composite_frames(ctx, c, count))
        return;
    const double *times = decode(ctx, cf->store, time, time, count), *bounds = NULL, *starts = NULL;
    if (c->measure == TL_AMOUNT) {
        bounds =
            decode(ctx, cf->store, tl_store_array(cf->store, tl_array_text(time, "bounds")), time, 2 * count);
        starts = decode(ctx, cf->store, tl_store_array(cf->store, "start_time"), time, count);
    }
    for (size_t f = 0; times && f < count; f++) {
        double end = bounds ? fmax(bounds[2 * f], bounds[2 * f + 1]) : times[f],
               start = bounds   ? fmin(bounds[2 * f], bounds[2 * f + 1])
                       : starts ? starts[f]
                                : end;
        c->times[f] = (int64_t)end;
        c->periods[f] = (int64_t)fmax(end - start, 0);
    }
}

static void read_frame(tl_ctx *ctx, tl_composite *c, size_t frame, double *values)
{
    const tl_cf_radar *cf = c->state;
    tl_slab slab = {0};
    for (int d = 0; d < cf->variable->rank; d++) {
        slab.start[d] = d == cf->time_axis ? frame : 0;
        slab.count[d] = d == cf->time_axis ? 1 : cf->variable->shape[d];
    }
    tl_store_read(ctx, cf->store, cf->variable, &slab, values);
    for (size_t i = 0, count = tl_composite_pixels(c); i < count; i++)
        if ((values[i] < cf->valid[0] || values[i] > cf->valid[1]) &&
            !(fabs(values[i] - c->no_echo) <= c->tolerance))
            values[i] = NAN;
}

/* Chunks that hold several times stay unpacked for the frames that follow. */
static void keep_chunks(tl_composite *c)
{
    const tl_cf_radar *cf = c->state;
    tl_array *variable = cf->variable;
    if (cf->time_axis < 0 || variable->chunks[cf->time_axis] <= 1)
        return;
    double bytes = (double)tl_dtype_size(variable->type), count = 1;
    for (int d = 0; d < variable->rank; d++) {
        bytes *= (double)variable->chunks[d];
        count *= d == cf->time_axis ? 1 : ceil((double)variable->shape[d] / (double)variable->chunks[d]);
    }
    variable->n_kept = (size_t)fmin(fmin(count, 1 << 16), floor(MAX_KEPT / bytes));
    c->kept_bytes = (size_t)((double)variable->n_kept * bytes);
}

static void read_packing(tl_composite *c)
{
    tl_cf_radar *cf = c->state;
    const tl_array *v = cf->variable;
    double gain = tl_array_number(v, "scale_factor", 0, 1), offset = tl_array_number(v, "add_offset", 0, 0),
           low = tl_array_number(v, "valid_range", 0, tl_array_number(v, "valid_min", 0, -INFINITY)),
           high = tl_array_number(v, "valid_range", 1, tl_array_number(v, "valid_max", 0, INFINITY));
    bool whole = v->type != TL_F32 && v->type != TL_F64, packed = gain != 1 || offset != 0;
    /* CF wants the range in packed values, and many files give it unpacked. Only a range that takes up much
     * of the type is surely the first. */
    bool trusted = !packed || (whole && gain > 0 && high >= ldexp(0.45, 8 * (int)tl_dtype_size(v->type)));
    c->tolerance = whole ? 0.501 * fabs(gain) : 0;
    cf->valid[0] = trusted ? low * gain + offset - c->tolerance : -INFINITY;
    cf->valid[1] = trusted ? high * gain + offset + c->tolerance : INFINITY;
    /* Packing turns no rain into the nearest step, and the bottom of a scale of decibels is no echo. */
    double usual = c->measure != TL_DECIBELS               ? 0
                   : v->type == TL_U8 || v->type == TL_U16 ? offset
                                                           : NAN,
           stated = tl_array_number(v, "_Undetect", 0, tl_array_number(v, "undetect", 0, NAN));
    c->no_echo = isnan(stated) ? usual : (v->type == TL_F32 ? (float)stated : stated) * gain + offset;
    /* Automatic packing starts at the least value there is, which may be an echo. */
    if (isnan(stated) && c->measure == TL_DECIBELS && offset > 0)
        c->no_echo = NAN;
}

static void read_energy(tl_ctx *ctx, tl_composite *c)
{
    const tl_cf_radar *cf = c->state;
    const tl_array *array = tl_store_array(cf->store, "energy");
    const double *values = tl_require(ctx, array && array->rank == 1 && array->shape[0] == c->n_frames,
                                      "it has no energy for each time; make it again with tl-dataset nbody")
                               ? tl_store_read_all(ctx, cf->store, array)
                               : NULL;
    float *energy = TL_NEW(ctx, float, c->n_frames);
    for (size_t f = 0; values && f < c->n_frames; f++)
        energy[f] = (float)values[f];
    c->energy = energy;
}

void tl_cf_radar_open(tl_ctx *ctx, tl_composite *c, const tl_radar_options *options, bool takes_nowcasts)
{
    tl_cf_radar *cf = c->state = TL_NEW(ctx, tl_cf_radar, 1);
    if (!(cf->store = tl_netcdf_open(ctx, c->path)))
        return;
    if (tl_marks_in_attributes(cf->store->attributes) && !takes_nowcasts) {
        c->foreign = "it is one of tlkit's own nowcasts or forecasts, which are no observations; to read it "
                     "on purpose, name the file itself";
        return;
    }

    const tl_array *global = &(tl_array){.attributes = cf->store->attributes};
    bool simulated = tl_equal(tl_array_text(global, "simulation"), "nbody");
    const char *setting = tl_radar_setting(ctx, options, "variable");
    c->format = simulated ? "N-body simulation" : "CF netCDF";
    c->echo = simulated ? TL_BRIGHTNESS : TL_RAIN_RATE;
    cf->variable = choose_variable(
        ctx, c, cf->store,
        simulated && !options->variable ? tl_echoes[TL_BRIGHTNESS].name : options->variable, setting);
    const tl_array *variable = cf->variable, *time = variable ? find_time(cf->store, variable) : NULL;
    if (!variable || !find_axes(ctx, c, time))
        return;
    c->variable = variable->name;
    c->units = tl_array_text(variable, "units");
    c->units = !*c->units && tl_among(tl_lower(ctx, c->variable), decibel_names) ? "dBZ" : c->units;
    tl_check(ctx, simulated || tl_radar_units(ctx, c->units, c),
             "%s has the units '%s'; give it units such as dBZ, mm/h or mm, or set %s to another variable",
             c->variable, c->units, setting);
    c->zr_a = tl_array_number(variable, "zr_a", 0, tl_array_number(global, "zr_a", 0, NAN));
    c->zr_b = tl_array_number(variable, "zr_b", 0, tl_array_number(global, "zr_b", 0, NAN));
    c->read = read_frame;
    read_packing(c);
    keep_chunks(c);
    read_times(ctx, c, time);
    if (simulated)
        read_energy(ctx, c);
    if (tl_ok(ctx))
        tl_cf_radar_grid(ctx, c);
}
