#include "nowcast/radar/cf.h"

#include "base/text.h"
#include "catalog/cf_axes.h"
#include "formats/marks.h"
#include "nowcast/radar/cf_grid.h"

#include <math.h>
#include <strings.h>

enum { MAX_KEPT_BYTES = 1 << 30, MAX_KEPT_CHUNKS = 1 << 16 };

typedef struct {
    tl_store *store;
    tl_array *variable;
    int time_axis; /* of the variable, or -1 */
    tl_radar_cf_grid grid;
    double lowest, highest; /* values outside this range are masked */
} cf_file;

static const char *const standard_names =
    "equivalent_reflectivity_factor radar_equivalent_reflectivity_factor "
    "radar_equivalent_reflectivity_factor_h rainfall_rate lwe_precipitation_rate precipitation_flux "
    "rainfall_flux precipitation_amount rainfall_amount lwe_thickness_of_precipitation_amount "
    "thickness_of_rainfall_amount";
static const char *const decibel_names = "dbz dbzh";
static const char *const usual_names =
    "dbz dbzh reflectivity refl rate rain_rate rainrate rainfall_rate rr rain rainfall precip "
    "precipitation precip_rate precipitation_rate acrr precip_intensity precip_accum";

/* How sure it is that the array is the radar's field, from 0 to 4. */
static int evidence(tl_ctx *ctx, const tl_array *array)
{
    enum { BY_NAME = 1, BY_UNITS = 2, BY_STANDARD_NAME = 4 };
    if (tl_among(tl_array_text(array, "standard_name"), standard_names))
        return BY_STANDARD_NAME;

    /* Metres a second could be a wind, and millimetres anything. */
    const char *units = tl_lower(ctx, tl_array_text(array, "units"));
    tl_composite trial = {0};
    bool by_units = (tl_after(units, "mm") || tl_after(units, "kg") || tl_after(units, "db")) &&
                    tl_composite_set_units(ctx, &trial, units) && trial.measure != TL_AMOUNT;
    bool by_name = tl_among(tl_lower(ctx, array->name), usual_names);
    return by_units * BY_UNITS + by_name * BY_NAME;
}

/* The exact name counts for more than one in another letter case. */
static int likeness(const char *wanted, const tl_array *array)
{
    return tl_equal(wanted, array->name) + (strcasecmp(wanted, array->name) == 0);
}

static const char *appended(tl_ctx *ctx, const char *list, const char *name)
{
    return tl_format(ctx, "%.600s%s%s", list, *list ? ", " : "", name);
}

/* `wanted` may be NULL. `setting` is how messages name it. Returns NULL if the file is foreign or unclear. */
static tl_array *choose_variable(tl_ctx *ctx, tl_composite *c, tl_store *store, const char *wanted,
                                 const char *setting)
{
    tl_array *chosen = NULL;
    const char *all = "", *tied = "";
    int best = 0, n_tied = 0;
    for (tl_array *array = store->arrays; array < store->arrays + store->count; array++) {
        if (array->rank < 2 || strstr(array->name, "bounds") || strstr(array->name, "bnds"))
            continue;
        all = appended(ctx, all, array->name);

        int score = wanted ? likeness(wanted, array) : evidence(ctx, array);
        if (score > best) {
            best = score;
            chosen = array;
            tied = array->name;
            n_tied = 1;
        } else if (score == best && score > 0) {
            tied = appended(ctx, tied, array->name);
            n_tied++;
        }
    }
    tl_check(ctx, n_tied <= 1, "several variables could be the radar's; set %s to one of: %s", setting, tied);

    if (!*all)
        c->foreign = "it has no variable of two or more axes";
    else if (!chosen && wanted)
        c->foreign =
            tl_format(ctx, "it has no variable named %s; set %s to one of: %s", wanted, setting, all);
    else if (!chosen)
        c->foreign =
            tl_format(ctx, "it has no variable known as precipitation or reflectivity; set %s to one of: %s",
                      setting, all);
    return tl_ok(ctx) ? chosen : NULL;
}

/* Finds the axis of time and the two in space. Returns why the variable is no composite, or NULL. */
static const char *find_axes(tl_ctx *ctx, cf_file *cf, const tl_array *time)
{
    if (!time)
        return "it has no times; give it some in units such as 'minutes since 2000-01-01'";

    const tl_array *variable = cf->variable;
    cf->time_axis = time->rank == 1 ? tl_array_axis(variable, time->dimensions[0]) : -1;
    cf->grid = (tl_radar_cf_grid){.store = cf->store, .variable = variable};
    const char *names = "";
    int count = 0;
    for (int d = 0; d < variable->rank; d++) {
        if (d == cf->time_axis || variable->shape[d] == 1)
            continue;
        names = appended(ctx, names, variable->dimensions[d]);
        cf->grid.axes[TL_MIN(count, 1)] = d;
        count++;
    }

    if (count != 2)
        return tl_format(ctx, "besides time, %s varies along [%s]; save it with only y and x", variable->name,
                         names);
    if (tl_among(tl_lower(ctx, variable->dimensions[cf->grid.axes[1]]), "range azimuth"))
        return "it is a polar scan, which must be made into a composite first";
    return NULL;
}

/* NULL unless the array, which may be NULL, has `count` times. `like` lends its units if the
 * array has none. */
static const double *read_all_times(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_array *like,
                                    size_t count)
{
    double size = 1;
    for (int d = 0; array && d < array->rank; d++)
        size *= (double)array->shape[d];
    if (!array || size != (double)count)
        return NULL;

    const double *times = tl_cf_axes_read_times(ctx, store, array, like);
    for (size_t i = 0; times && i < count; i++)
        tl_check(ctx, isfinite(times[i]), "entry %zu of %s is no time; write the file to its end", i,
                 array->name);
    return tl_ok(ctx) ? times : NULL;
}

/* A sum has the time at which its period ends. */
static void read_times(tl_ctx *ctx, tl_composite *c, const tl_array *time)
{
    const cf_file *cf = c->state;
    size_t count = cf->time_axis < 0 ? 1 : cf->variable->shape[cf->time_axis];
    if (!tl_composite_set_frames(ctx, c, count))
        return;

    const double *times = read_all_times(ctx, cf->store, time, time, count), *bounds = NULL, *starts = NULL;
    if (c->measure == TL_AMOUNT) {
        bounds = read_all_times(ctx, cf->store, tl_cf_axes_find_bounds(cf->store, time), time, 2 * count);
        starts = read_all_times(ctx, cf->store, tl_store_array(cf->store, "start_time"), time, count);
    }

    for (size_t f = 0; times && f < count; f++) {
        double end = times[f], start = starts ? starts[f] : end;
        if (bounds) {
            start = fmin(bounds[2 * f], bounds[2 * f + 1]);
            end = fmax(bounds[2 * f], bounds[2 * f + 1]);
        }
        c->times[f] = (int64_t)end;
        c->periods[f] = (int64_t)fmax(end - start, 0);
    }
}

static void read_frame(tl_ctx *ctx, tl_composite *c, size_t frame, double *values)
{
    const cf_file *cf = c->state;
    tl_slab slab = {0};
    for (int d = 0; d < cf->variable->rank; d++) {
        slab.start[d] = d == cf->time_axis ? frame : 0;
        slab.count[d] = d == cf->time_axis ? 1 : cf->variable->shape[d];
    }
    tl_store_read(ctx, cf->store, cf->variable, &slab, values);

    /* The value for no echo may itself lie outside the valid range. */
    size_t count = tl_composite_pixels(c);
    for (size_t i = 0; i < count; i++) {
        bool outside = values[i] < cf->lowest || values[i] > cf->highest;
        if (outside && !(fabs(values[i] - c->no_echo) <= c->tolerance))
            values[i] = NAN;
    }
}

static void read_places(tl_ctx *ctx, tl_composite *c, double *latitude, double *longitude)
{
    const cf_file *cf = c->state;
    tl_radar_cf_grid_places(ctx, &cf->grid, latitude, longitude);
}

/* Chunks that hold several times stay unpacked for the frames that follow. Training reads frames in any
 * order, so a file that is small enough keeps all the chunks that have been read. */
static void keep_chunks(tl_composite *c)
{
    const cf_file *cf = c->state;
    tl_array *variable = cf->variable;
    if (cf->time_axis < 0 || variable->chunks[cf->time_axis] <= 1)
        return;

    double chunk_bytes = (double)tl_dtype_size(variable->type), per_frame = 1;
    for (int d = 0; d < variable->rank; d++) {
        chunk_bytes *= (double)variable->chunks[d];
        if (d != cf->time_axis)
            per_frame *= ceil((double)variable->shape[d] / (double)variable->chunks[d]);
    }

    double all =
        per_frame * ceil((double)variable->shape[cf->time_axis] / (double)variable->chunks[cf->time_axis]);
    double wanted = all * chunk_bytes <= MAX_KEPT_BYTES / 2.0 ? all : per_frame;
    variable->n_kept = (size_t)fmin(fmin(wanted, MAX_KEPT_CHUNKS), floor(MAX_KEPT_BYTES / chunk_bytes));
    c->kept_bytes = (size_t)((double)variable->n_kept * chunk_bytes);
}

/* value = gain * stored + offset */
typedef struct {
    double gain, offset;
    bool integer; /* the stored values are */
} packing;

/* CF wants the range in packed values, and many files give it unpacked. Of a packed variable, only a range
 * that takes up much of its type is surely the former. */
static void read_valid_range(cf_file *cf, packing p, double tolerance)
{
    const tl_array *v = cf->variable;
    double low = tl_array_number(v, "valid_range", 0, tl_array_number(v, "valid_min", 0, -INFINITY));
    double high = tl_array_number(v, "valid_range", 1, tl_array_number(v, "valid_max", 0, INFINITY));
    bool packed = p.gain != 1 || p.offset != 0;
    bool fills_type = p.integer && p.gain > 0 && high >= ldexp(0.45, 8 * (int)tl_dtype_size(v->type));
    bool trusted = !packed || fills_type;

    cf->lowest = trusted ? low * p.gain + p.offset - tolerance : -INFINITY;
    cf->highest = trusted ? high * p.gain + p.offset + tolerance : INFINITY;
}

static double no_echo_value(const tl_array *v, tl_measure measure, packing p)
{
    double stated = tl_array_number(v, "_Undetect", 0, tl_array_number(v, "undetect", 0, NAN));
    if (!isnan(stated))
        return (v->type == TL_F32 ? (float)stated : stated) * p.gain + p.offset;
    if (measure != TL_DECIBELS)
        return 0;

    /* The bottom of an unsigned scale of decibels is no echo. But automatic packing starts at the least value
     * that there is, which may be an echo. */
    bool is_unsigned = v->type == TL_U8 || v->type == TL_U16;
    return is_unsigned && p.offset <= 0 ? p.offset : NAN;
}

static void read_packing(tl_composite *c)
{
    cf_file *cf = c->state;
    const tl_array *v = cf->variable;
    packing p = {.gain = tl_array_number(v, "scale_factor", 0, 1),
                 .offset = tl_array_number(v, "add_offset", 0, 0),
                 .integer = v->type != TL_F32 && v->type != TL_F64};

    /* Packing turns no rain into the nearest step. */
    c->tolerance = p.integer ? 0.501 * fabs(p.gain) : 0;
    c->no_echo = no_echo_value(v, c->measure, p);
    read_valid_range(cf, p, c->tolerance);
}

/* Zarr's writers leave out a chunk that holds only the fill value. That is plausible if the value masks a
 * pixel, or is no echo. */
static void settle_absence(const tl_composite *c)
{
    tl_array *variable = ((cf_file *)c->state)->variable;
    if (!variable->zarr)
        return;
    double fill = variable->zarr->fill;
    tl_array_unpack(variable, &fill, 1);
    bool plausible = isnan(fill) || fabs(fill - c->no_echo) <= c->tolerance;
    variable->absence = variable->zarr->has_fill && plausible ? TL_ABSENT_IS_FILL : TL_ABSENT_IS_LOST;
}

static void read_energy(tl_ctx *ctx, tl_composite *c)
{
    const cf_file *cf = c->state;
    const tl_array *array = tl_store_array(cf->store, "energy");
    if (!tl_require(ctx, array && array->rank == 1 && array->shape[0] == c->n_frames,
                    "it has no energy for each time; make it again with tl-dataset nbody"))
        return;

    const double *values = tl_store_read_all(ctx, cf->store, array);
    float *energy = TL_NEW(ctx, float, c->n_frames);
    for (size_t f = 0; values && f < c->n_frames; f++)
        energy[f] = (float)values[f];
    c->energy = energy;
}

static void read_quantity(tl_ctx *ctx, tl_composite *c, const tl_radar_options *options)
{
    const cf_file *cf = c->state;
    c->variable = cf->variable->name;
    c->units = tl_array_text(cf->variable, "units");
    if (!*c->units && tl_among(tl_lower(ctx, c->variable), decibel_names))
        c->units = "dBZ";
    if (c->echo == TL_RAIN_RATE)
        tl_composite_settle_units(ctx, c, options);

    const tl_array *global = &(tl_array){.attributes = cf->store->attributes};
    c->zr_a = tl_array_number(cf->variable, "zr_a", 0, tl_array_number(global, "zr_a", 0, NAN));
    c->zr_b = tl_array_number(cf->variable, "zr_b", 0, tl_array_number(global, "zr_b", 0, NAN));
}

void tl_radar_cf_open(tl_ctx *ctx, tl_composite *c, tl_store *store, const tl_radar_options *options,
                      tl_composite_sources sources)
{
    cf_file *cf = TL_NEW(ctx, cf_file, 1);
    c->state = cf;
    cf->store = store;
    if (!cf->store)
        return;
    if (tl_marks_in_attributes(cf->store->attributes) && sources == TL_OBSERVATIONS_ONLY) {
        c->foreign = "it is one of tlkit's own nowcasts or forecasts, which are no observations; to read it "
                     "on purpose, name the file itself";
        return;
    }

    bool simulated = tl_equal(tl_json_string(cf->store->attributes, "simulation", ""), "nbody");
    if (simulated)
        c->format = "N-body simulation";
    c->echo = simulated ? TL_BRIGHTNESS : TL_RAIN_RATE;
    const char *wanted = simulated && !options->variable ? tl_echoes[TL_BRIGHTNESS].name : options->variable;
    const char *setting = tl_radar_options_name(ctx, options, "variable");
    cf->variable = choose_variable(ctx, c, cf->store, wanted, setting);
    if (!cf->variable)
        return;

    const tl_array *time = tl_cf_axes_find_time(cf->store, cf->variable);
    c->foreign = find_axes(ctx, cf, time);
    if (c->foreign)
        return;

    read_quantity(ctx, c, options);
    read_packing(c);
    settle_absence(c);
    keep_chunks(c);
    read_times(ctx, c, time);
    if (simulated)
        read_energy(ctx, c);
    if (tl_ok(ctx))
        tl_radar_cf_grid_read(ctx, &cf->grid, c);

    c->read = read_frame;
    c->read_places = cf->grid.north ? read_places : NULL;
}
