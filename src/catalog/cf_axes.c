#include "catalog/cf_axes.h"

#include "base/text.h"
#include "formats/units.h"

#include <math.h>
#include <strings.h>

enum { MINUTE = 60, HALF_MINUTE = 30 };

bool tl_cf_axes_vary(const tl_cf_axes *axes, tl_cf_role first, tl_cf_role last, int axis)
{
    for (tl_cf_role role = first; role <= last; role++)
        if (axes->roles[role].present && axes->roles[role].strides[axis])
            return true;
    return false;
}

size_t tl_cf_axes_position(const tl_cf_coordinate *coordinate, const size_t *index)
{
    size_t position = 0;
    for (int d = 0; d < TL_MAX_RANK; d++)
        position += index[d] * coordinate->strides[d];
    return position;
}

double tl_cf_axes_value(const tl_cf_coordinate *coordinate, const size_t *index, double otherwise)
{
    if (!coordinate->present)
        return otherwise;
    size_t position = tl_cf_axes_position(coordinate, index);
    return coordinate->values ? coordinate->values[position] : (double)position;
}

/* A double, since the shape comes from a file and its product could overflow. */
static double size_of(const tl_array *array)
{
    double size = 1;
    for (int d = 0; d < array->rank; d++)
        size *= (double)array->shape[d];
    return size;
}

static bool is_time(const tl_array *array)
{
    return strcasestr(tl_array_text(array, "units"), " since ");
}

static bool is_reference_time(const tl_array *array)
{
    return tl_equal(tl_array_text(array, "standard_name"), "forecast_reference_time") ||
           tl_among(array->name, "forecast_reference_time reftime init_time");
}

/* The roles that a name gives even to a dimension without a variable. */
static tl_cf_role role_of_dimension(const char *name)
{
    if (tl_among(name, "number member realization ensemble_member ensemble ens"))
        return TL_CF_MEMBER;
    return tl_equal(name, "expver") ? TL_CF_VERSION : TL_CF_NO_ROLE;
}

static tl_cf_role role_of_level(tl_ctx *ctx, const tl_array *array)
{
    const char *name = array->name, *units = tl_array_text(array, "units");
    const char *standard_name = tl_array_text(array, "standard_name");
    if (tl_among(name, "hybrid model_level") || tl_after(standard_name, "atmosphere_hybrid") ||
        tl_equal(standard_name, "model_level_number") ||
        tl_equal(tl_array_text(array, "long_name"), "model_level_number"))
        return TL_CF_MODEL_LEVEL;

    tl_conversion unused;
    bool is_pressure = *units ? tl_units_convert(ctx, units, "hPa", "", &unused)
                              : tl_among(name, "level plev pressure pressure_level isobaricInhPa");
    if (is_pressure)
        return TL_CF_PRESSURE;

    bool above_ground = tl_equal(standard_name, "height") ||
                        (tl_after(name, "height") && !strcasestr(name, "sea") && !strstr(name, "msl"));
    return above_ground && tl_units_convert(ctx, units, "m", "", &unused) ? TL_CF_HEIGHT : TL_CF_NO_ROLE;
}

static tl_cf_role role_of(tl_ctx *ctx, const tl_array *array)
{
    const char *standard_name = tl_array_text(array, "standard_name");
    if (is_time(array))
        return is_reference_time(array) ? TL_CF_REFERENCE_TIME : TL_CF_VALID_TIME;
    if (tl_equal(standard_name, "realization"))
        return TL_CF_MEMBER;
    if (role_of_dimension(array->name) != TL_CF_NO_ROLE)
        return role_of_dimension(array->name);
    if (tl_equal(standard_name, "forecast_period") ||
        tl_among(array->name, "step lead_time leadtime forecast_period prediction_timedelta"))
        return TL_CF_STEP;
    return role_of_level(ctx, array);
}

/* Single precision cannot hold most times to the second. They are taken to be whole minutes, or half minutes
 * where the precision can tell those apart. `next` has the times of the next floats up. */
static void round_single_times(double *times, const double *next, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double unit = next[i] - times[i] < HALF_MINUTE ? HALF_MINUTE : MINUTE;
        times[i] = round(times[i] / unit) * unit;
    }
}

double *tl_cf_axes_read_times(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_array *like)
{
    double *times = tl_store_read_all(ctx, store, array);
    if (!times)
        return NULL;

    size_t count = (size_t)size_of(array), n_single = array->type == TL_F32 ? count : 0;
    double *next = TL_NEW(ctx, double, n_single);
    for (size_t i = 0; i < n_single; i++)
        next[i] = nextafterf((float)times[i], INFINITY);

    const tl_array *described = *tl_array_text(array, "units") ? array : like;
    const char *units = tl_array_text(described, "units"), *calendar = tl_array_text(described, "calendar");
    tl_units_decode_times(ctx, units, calendar, times, count);
    if (n_single > 0) {
        tl_units_decode_times(ctx, units, calendar, next, count);
        round_single_times(times, next, count);
    }
    return tl_ok(ctx) ? times : NULL;
}

const tl_array *tl_cf_axes_find_bounds(const tl_store *store, const tl_array *time)
{
    const tl_array *bounds = tl_store_array(store, tl_array_text(time, "bounds"));
    if (!bounds || bounds->rank == 0 || bounds->shape[bounds->rank - 1] != 2)
        return NULL;

    /* The bounds of a lone time may or may not have an axis for it. */
    if (size_of(time) == 1)
        return size_of(bounds) == 2 ? bounds : NULL;
    bool same_axes = bounds->rank == time->rank + 1 &&
                     memcmp(bounds->shape, time->shape, (size_t)time->rank * sizeof *time->shape) == 0;
    return same_axes ? bounds : NULL;
}

static bool is_in_coordinates(const tl_array *array, const tl_array *variable)
{
    return tl_among(array->name, tl_array_text(variable, "coordinates"));
}

/* Whether the variable has the array as a dimension, or lists it as a coordinate. */
static bool is_own(const tl_array *array, const tl_array *variable)
{
    return tl_array_axis(variable, array->name) >= 0 || is_in_coordinates(array, variable);
}

/* 1 for the time at which a period ends, -1 for that at which a period or a forecast starts, and else 0. */
static int lateness(const tl_array *time)
{
    if (tl_among(time->name, "valid_time end_time"))
        return 1;
    return is_reference_time(time) || strstr(time->name, "start") ? -1 : 0;
}

/* How surely a time that nothing lists is the time of the data. */
static int plainness(const tl_array *time)
{
    if (tl_equal(tl_array_text(time, "standard_name"), "time"))
        return 2;
    return strcasecmp(time->name, "time") == 0;
}

/* Whether `time` dates the variable's fields better than `held`, which was found earlier. */
static bool is_better_time(const tl_array *time, const tl_array *held, const tl_array *variable)
{
    bool several = size_of(time) > 1, own = is_own(time, variable);
    if (several != (size_of(held) > 1))
        return several;
    if (lateness(time) != lateness(held))
        return lateness(time) > lateness(held);
    if (time->rank != held->rank)
        return time->rank > held->rank;
    if (own != is_own(held, variable))
        return own;
    if (!own)
        return plainness(time) > plainness(held);

    /* Variables with different periods may each list a time of their own, for its bounds. */
    return is_in_coordinates(time, variable) && *tl_array_text(time, "bounds") &&
           !*tl_array_text(held, "bounds");
}

const tl_array *tl_cf_axes_find_time(const tl_store *store, const tl_array *variable)
{
    const tl_array *found = NULL;
    for (const tl_array *array = store->arrays; array < store->arrays + store->count; array++) {
        if (array->rank > 1 || !is_time(array))
            continue;
        bool fits = size_of(array) <= 1 || tl_array_axis(variable, array->dimensions[0]) >= 0;
        if (fits && (!found || is_better_time(array, found, variable)))
            found = array;
    }
    return found;
}

/* The result is not present unless all the array's axes are the variable's, and none of them
 * lies in space. */
static tl_cf_coordinate bind(const tl_cf_axes *axes, const tl_array *array)
{
    const tl_array *variable = axes->variable;
    tl_cf_coordinate coordinate = {.array = array, .present = array != variable};
    size_t stride = 1;
    for (int d = array->rank - 1; d >= 0; d--) {
        int axis = tl_array_axis(variable, array->dimensions[d]);
        if (axis < 0 || tl_cf_axes_in_space(axes->space, axis) || variable->shape[axis] != array->shape[d])
            return (tl_cf_coordinate){0};
        coordinate.strides[axis] += stride;
        stride *= array->shape[d];
    }
    return coordinate;
}

/* Gives the array its role, unless a better one has that already. */
static void offer(tl_ctx *ctx, tl_cf_axes *axes, const tl_array *array)
{
    tl_cf_coordinate coordinate = bind(axes, array);
    tl_cf_role role = coordinate.present ? role_of(ctx, array) : TL_CF_NO_ROLE;
    if (role == TL_CF_NO_ROLE)
        return;

    const tl_array *held = axes->roles[role].array;
    bool better = !held;
    if (held)
        better =
            role == TL_CF_VALID_TIME ? is_better_time(array, held, axes->variable) : array->rank > held->rank;
    if (better)
        axes->roles[role] = coordinate;
}

/* The variable's own coordinates come before the times that the file has for any variable. */
static void assign_roles(tl_ctx *ctx, const tl_store *store, tl_cf_axes *axes)
{
    const tl_array *end = store->arrays + store->count;
    for (const tl_array *array = store->arrays; array < end; array++)
        if (is_own(array, axes->variable))
            offer(ctx, axes, array);
    for (const tl_array *array = store->arrays; array < end; array++)
        if (tl_among(array->name, "time valid_time forecast_reference_time"))
            offer(ctx, axes, array);
}

/* An axis along which no role varies may count members or versions by its name alone, or else is another. */
static void assign_remaining_axis(tl_ctx *ctx, const tl_store *store, tl_cf_axes *axes, int axis)
{
    const tl_array *variable = axes->variable;
    const char *name = variable->dimensions[axis];
    bool several = variable->shape[axis] != 1;
    tl_check(ctx, !several || !tl_among(tl_lower(ctx, name), "time times valid_time date t step lead_time"),
             "the axis %s of %s has no dates; give it values in units such as 'hours since 2000-01-01'", name,
             variable->name);

    const tl_array *array = tl_store_array(store, name);
    tl_cf_coordinate coordinate = array ? bind(axes, array) : (tl_cf_coordinate){0};
    if (!coordinate.present) {
        coordinate = (tl_cf_coordinate){.present = true};
        coordinate.strides[axis] = 1;
    }

    tl_cf_role role = role_of_dimension(name);
    if (role != TL_CF_NO_ROLE)
        axes->roles[role] = coordinate;
    else if (variable->shape[axis] > 1)
        axes->others[axis] = coordinate;
}

/* The factor to seconds, hPa or metres. */
static double scale_of(tl_ctx *ctx, const tl_array *array, tl_cf_role role)
{
    const char *units = tl_array_text(array, "units");
    tl_conversion to = {.scale = 1};
    if (role == TL_CF_STEP)
        tl_check(ctx, tl_units_convert(ctx, units, "s", "", &to),
                 "%s is in '%s'; give it units such as hours", array->name, units);
    else if (role == TL_CF_PRESSURE || role == TL_CF_HEIGHT)
        tl_units_convert(ctx, units, role == TL_CF_PRESSURE ? "hPa" : "m", "", &to);
    return to.scale;
}

/* Of a coordinate that is no date. */
static double *read_numbers(tl_ctx *ctx, tl_store *store, const tl_array *array, tl_cf_role role)
{
    double *values = tl_store_read_all(ctx, store, array);
    if (!values)
        return NULL;

    size_t count = (size_t)size_of(array);
    double scale = scale_of(ctx, array, role);
    bool whole = true;
    for (size_t i = 0; i < count; i++) {
        values[i] *= scale;
        if (role == TL_CF_STEP && array->type == TL_F32)
            values[i] = round(values[i] / MINUTE) * MINUTE;
        whole &= values[i] == floor(values[i]);
    }

    /* Hybrid coefficients are no numbers of levels, so such levels are counted from 1. */
    bool counted = role == TL_CF_MODEL_LEVEL
                       ? !whole
                       : role == TL_CF_NO_ROLE && role_of(ctx, array) == TL_CF_MODEL_LEVEL;
    for (size_t i = 0; counted && i < count; i++)
        values[i] = (double)i + 1;
    return values;
}

static void decode(tl_ctx *ctx, tl_store *store, tl_cf_coordinate *coordinate, tl_cf_role role,
                   const double **decoded)
{
    const tl_array *array = coordinate->array;
    if (!array)
        return;

    const double **known = &decoded[array - store->arrays];
    bool is_date = role == TL_CF_VALID_TIME || role == TL_CF_REFERENCE_TIME;
    if (!*known)
        *known =
            is_date ? tl_cf_axes_read_times(ctx, store, array, array) : read_numbers(ctx, store, array, role);
    coordinate->values = *known;
}

/* A time that does not change along the steps is that of their start. */
static void find_reference_time(tl_cf_axes *axes)
{
    tl_cf_coordinate *valid = &axes->roles[TL_CF_VALID_TIME];
    for (int d = 0; valid->present && d < axes->variable->rank; d++) {
        if (tl_cf_axes_vary(axes, TL_CF_STEP, TL_CF_STEP, d) && valid->strides[d] == 0) {
            axes->roles[TL_CF_REFERENCE_TIME] = *valid;
            *valid = (tl_cf_coordinate){0};
        }
    }
}

static const double *read_bounds(tl_ctx *ctx, tl_store *store, const tl_array *time, const double **decoded)
{
    const tl_array *bounds = time ? tl_cf_axes_find_bounds(store, time) : NULL;
    if (!bounds)
        return NULL;

    const double **known = &decoded[bounds - store->arrays];
    if (!*known)
        *known = tl_cf_axes_read_times(ctx, store, bounds, time);
    return *known;
}

tl_cf_axes tl_cf_axes_read(tl_ctx *ctx, tl_store *store, const tl_array *variable, const int space[2],
                           const double **decoded)
{
    tl_cf_axes axes = {.variable = variable, .space = {space[0], space[1]}};
    assign_roles(ctx, store, &axes);
    for (int d = 0; d < variable->rank; d++)
        if (!tl_cf_axes_in_space(space, d) && !tl_cf_axes_vary(&axes, TL_CF_VALID_TIME, TL_CF_MODEL_LEVEL, d))
            assign_remaining_axis(ctx, store, &axes, d);

    for (tl_cf_role role = 0; role < TL_CF_ROLES; role++)
        decode(ctx, store, &axes.roles[role], role, decoded);
    for (int d = 0; d < variable->rank; d++)
        decode(ctx, store, &axes.others[d], TL_CF_NO_ROLE, decoded);

    find_reference_time(&axes);
    axes.bounds = read_bounds(ctx, store, axes.roles[TL_CF_VALID_TIME].array, decoded);
    return axes;
}
