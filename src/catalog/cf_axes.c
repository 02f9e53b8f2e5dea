/* What the axes of a CF variable mean, other than those in space. Declared in cf.h. */
#include "catalog/cf.h"

#include "base/text.h"

#include <math.h>

static role role_of(tl_ctx *ctx, const char *name, const tl_array *array)
{
    const char *standard = array ? tl_array_text(array, "standard_name") : "",
               *units = array ? tl_array_text(array, "units") : "";
    tl_conversion unused;
    if (strcasestr(units, " since "))
        return tl_equal(standard, "forecast_reference_time") ||
                       tl_among(name, "forecast_reference_time reftime init_time")
                   ? REFERENCE
                   : VALID;
    if (tl_equal(standard, "realization") ||
        tl_among(name, "number member realization ensemble_member ensemble ens"))
        return MEMBER;
    if (tl_equal(name, "expver"))
        return VERSION;
    if (!array)
        return ROLES;
    if (tl_equal(standard, "forecast_period") ||
        tl_among(name, "step lead_time leadtime forecast_period prediction_timedelta"))
        return STEP;
    if (tl_among(name, "hybrid model_level") || tl_after(standard, "atmosphere_hybrid") ||
        tl_equal(standard, "model_level_number") ||
        tl_equal(tl_array_text(array, "long_name"), "model_level_number"))
        return MODEL_LEVEL;
    if (*units ? tl_units_convert(ctx, units, "hPa", "", &unused)
               : tl_among(name, "level plev pressure pressure_level isobaricInhPa"))
        return PRESSURE;
    bool high = tl_equal(standard, "height") ||
                (tl_after(name, "height") && !strcasestr(name, "sea") && !strstr(name, "msl"));
    return high && tl_units_convert(ctx, units, "m", "", &unused) ? HEIGHT : ROLES;
}

/* `like` has the units: the array itself, or that of which it holds the bounds. */
static const double *decode(tl_ctx *ctx, scanner *s, const tl_array *array, const tl_array *like, role r)
{
    const double **known = &s->decoded[array - s->store->arrays];
    double *values = *known ? NULL : tl_store_read_all(ctx, s->store, array);
    if (!values)
        return *known;
    size_t count = 1;
    for (int d = 0; d < array->rank; d++)
        count *= array->shape[d];
    const char *units = tl_array_text(like, "units");
    tl_conversion to = {1, 0};
    if (r == VALID || r == REFERENCE)
        tl_times_decode(ctx, units, tl_array_text(like, "calendar"), values, count);
    else if (r == STEP)
        tl_check(ctx, tl_units_convert(ctx, units, "s", "", &to),
                 "%s is in '%s'; give it units such as hours", array->name, units);
    else if (r == PRESSURE || r == HEIGHT)
        tl_units_convert(ctx, units, r == PRESSURE ? "hPa" : "m", "", &to);
    for (size_t i = 0; i < count; i++) {
        values[i] *= to.scale;
        /* Single precision cannot hold most times to the second. */
        if (r <= STEP && array->type == TL_F32)
            values[i] = round(values[i] / 60) * 60;
        if (r == MODEL_LEVEL && values[i] != floor(values[i]))
            r = ROLES;
    }
    /* Hybrid coefficients are no numbers of levels. */
    for (size_t i = 0; r == ROLES && role_of(ctx, array->name, array) == MODEL_LEVEL && i < count; i++)
        values[i] = (double)i + 1;
    return *known = values;
}

/* Not present unless all its axes are the variable's, and none of them lies in space. */
static coordinate bind(const scanner *s, const tl_array *array)
{
    coordinate c = {array, .present = array != s->variable};
    size_t stride = 1;
    for (int d = array->rank; c.present && d-- > 0; stride *= array->shape[d]) {
        int axis = tl_array_axis(s->variable, array->dimensions[d]);
        c.present = axis >= 0 && !in_space(&s->origin, axis) && s->variable->shape[axis] == array->shape[d];
        if (c.present)
            c.strides[axis] += stride;
    }
    return c;
}

static void assign(scanner *s, role r, coordinate c)
{
    bool is_valid_time = c.array && tl_equal(c.array->name, "valid_time");
    const coordinate *held = &s->roles[r];
    /* Variables with different periods may each list a time of their own, for its bounds. */
    bool has_bounds = r == VALID && c.array && held->array && c.array->rank == held->array->rank &&
                      *tl_array_text(c.array, "bounds") && !*tl_array_text(held->array, "bounds") &&
                      tl_among(c.array->name, tl_array_text(s->variable, "coordinates"));
    if (!held->present || is_valid_time || has_bounds ||
        (c.array && held->array && c.array->rank > held->array->rank &&
         !tl_equal(held->array->name, "valid_time")))
        s->roles[r] = c;
}

static void find_coordinates(tl_ctx *ctx, scanner *s)
{
    const tl_array *variable = s->variable;
    memset(s->roles, 0, sizeof s->roles);
    memset(s->others, 0, sizeof s->others);

    /* The variable's own coordinates come before the times that the file has for any. */
    for (int own = 1; own >= 0; own--) {
        for (const tl_array *array = s->store->arrays; array < s->store->arrays + s->store->count; array++) {
            bool listed = own ? tl_array_axis(variable, array->name) >= 0 ||
                                    tl_among(array->name, tl_array_text(variable, "coordinates"))
                              : tl_among(array->name, "time valid_time forecast_reference_time");
            coordinate c = listed ? bind(s, array) : (coordinate){0};
            role r = c.present ? role_of(ctx, array->name, array) : ROLES;
            if (r < ROLES)
                assign(s, r, c);
        }
    }

    for (int d = 0; d < variable->rank; d++) {
        const char *name = variable->dimensions[d];
        if (in_space(&s->origin, d) || varies_along(s, VALID, MODEL_LEVEL, d))
            continue;
        const tl_array *array = tl_store_array(s->store, name);
        coordinate c = array ? bind(s, array) : (coordinate){0};
        if (!c.present) {
            c = (coordinate){.present = true};
            c.strides[d] = 1;
        }
        role r = role_of(ctx, name, NULL);
        tl_check(ctx,
                 variable->shape[d] == 1 ||
                     !tl_among(tl_lower(ctx, name), "time times valid_time date t step lead_time"),
                 "the axis %s of %s has no dates; give it values in units such as 'hours since 2000-01-01'",
                 name, variable->name);
        if (r < ROLES)
            s->roles[r] = c;
        else if (variable->shape[d] > 1)
            s->others[d] = c;
    }
    for (role r = 0; r < ROLES; r++)
        if (s->roles[r].array)
            s->roles[r].values = decode(ctx, s, s->roles[r].array, s->roles[r].array, r);
    for (int d = 0; d < variable->rank; d++)
        if (s->others[d].array)
            s->others[d].values = decode(ctx, s, s->others[d].array, s->others[d].array, ROLES);
}

/* A time that does not change along the steps is that of their start. */
static void settle_times(tl_ctx *ctx, scanner *s)
{
    for (int d = 0; s->roles[VALID].present && d < s->variable->rank; d++) {
        if (varies_along(s, STEP, STEP, d) && !varies_along(s, VALID, VALID, d)) {
            s->roles[REFERENCE] = s->roles[VALID];
            s->roles[VALID] = (coordinate){0};
        }
    }
    const tl_array *time = s->roles[VALID].array,
                   *bounds = time ? tl_store_array(s->store, tl_array_text(time, "bounds")) : NULL;
    bool fits = bounds && bounds->rank == time->rank + 1 && bounds->shape[time->rank] == 2 &&
                memcmp(bounds->shape, time->shape, (size_t)time->rank * sizeof *time->shape) == 0;
    s->bounds = fits ? decode(ctx, s, bounds, *tl_array_text(bounds, "units") ? bounds : time, VALID) : NULL;
}

void tl_cf_find_coordinates(tl_ctx *ctx, scanner *s)
{
    find_coordinates(ctx, s);
    settle_times(ctx, s);
}
