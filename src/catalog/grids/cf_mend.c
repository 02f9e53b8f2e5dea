#include "catalog/grids/cf_mend.h"

#include "base/date.h"
#include "base/text.h"
#include "catalog/cf_space.h"
#include "catalog/grids/wrf_coordinates.h"
#include "formats/overlay.h"

/* Whether the first row of an array of places, [time, row, column], is the same at all times. */
static bool stays_in_place(tl_ctx *ctx, tl_store *store, const tl_array *array)
{
    const double tolerance = 1e-4; /* degrees */
    size_t columns = array->shape[2];
    tl_scope scope = tl_scope_open(ctx);
    double *first = TL_NEW(ctx, double, columns), *later = TL_NEW(ctx, double, columns);
    tl_slab row = {.count = {1, 1, columns}};
    tl_store_read(ctx, store, array, &row, first);

    /* Reading a row unpacks its whole chunk, so a long file is sampled, from its last time back. */
    enum { MOST_SAMPLES = 8 };
    size_t last = array->shape[0] - 1, n_samples = TL_MIN(last, MOST_SAMPLES);
    bool stays = true;
    for (size_t sample = 0; tl_ok(ctx) && sample < n_samples; sample++) {
        row.start[0] = last - sample * last / n_samples;
        tl_store_read(ctx, store, array, &row, later);
        for (size_t i = 0; i < columns; i++)
            stays &= !(fabs(later[i] - first[i]) > tolerance);
    }
    tl_scope_close(ctx, scope);
    return stays;
}

static bool is_bounds(const tl_store *store, const tl_array *array)
{
    for (const tl_array *other = store->arrays; other < store->arrays + store->count; other++)
        if (tl_equal(tl_array_text(other, "bounds"), array->name))
            return true;
    return false;
}

/* WRF repeats its places for each time, and so does xarray when it joins files. */
static void drop_time_of_places(tl_ctx *ctx, tl_store *store, const tl_array *array, bool is_wrf)
{
    bool is_place = tl_cf_space_is_geographic(array, TL_NORTH) || tl_cf_space_is_geographic(array, TL_EAST);
    if (array->rank != 3 || !is_place || is_bounds(store, array) ||
        (double)array->shape[1] * (double)array->shape[2] > TL_MAX_LENGTH)
        return;
    if (!stays_in_place(ctx, store, array)) {
        tl_check(
            ctx, !is_wrf,
            "%s changes with time, as that of a moving nest does; give the output of a domain that stays "
            "in place",
            array->name);
        return;
    }

    double *values = TL_NEW(ctx, double, array->shape[1] * array->shape[2]);
    tl_store_read(ctx, store, array, &(tl_slab){.count = {1, array->shape[1], array->shape[2]}}, values);
    json_t *attributes = json_pack("{ss ss}", "units", tl_array_text(array, "units"), "standard_name",
                                   tl_cf_space_is_geographic(array, TL_NORTH) ? "latitude" : "longitude");
    tl_array plane = {.name = array->name,
                      .rank = 2,
                      .dimensions = {array->dimensions[1], array->dimensions[2]},
                      .shape = {array->shape[1], array->shape[2]},
                      .attributes = tl_json_own(ctx, attributes)};
    tl_overlay_set(store, plane, values);
}

/* ICON and CDO may write a time as 20240301.25. Its bounds then have that form too. */
static void decode_absolute_times(tl_ctx *ctx, tl_store *store, const tl_array *array)
{
    enum { DAY = 86400 };
    double *times = tl_store_read_all(ctx, store, array);
    size_t count = times ? 1 : 0;
    for (int d = 0; d < array->rank; d++)
        count *= array->shape[d];

    for (size_t i = 0; i < count; i++) {
        char text[16];
        tl_period day;
        snprintf(text, sizeof text, "%08.0f", fmin(fabs(floor(times[i])), 1e9));
        bool is_date = times[i] > 0 && strlen(text) == 8 && tl_date_parse(text, &day);
        times[i] = is_date ? (double)day.first + round((times[i] - floor(times[i])) * DAY) : NAN;
    }

    tl_array decoded = {.name = array->name, .rank = array->rank};
    memcpy(decoded.dimensions, array->dimensions, sizeof decoded.dimensions);
    memcpy(decoded.shape, array->shape, sizeof decoded.shape);
    decoded.attributes = tl_json_own(ctx, json_pack("{ss ss}", "units", "seconds since 1970-01-01", "bounds",
                                                    tl_array_text(array, "bounds")));
    if (times)
        tl_overlay_set(store, decoded, times);
}

static void mend_times(tl_ctx *ctx, tl_store *store, const tl_array *array)
{
    if (!tl_equal(tl_array_text(array, "units"), "day as %Y%m%d.%f"))
        return;
    const tl_array *bounds = tl_store_array(store, tl_array_text(array, "bounds"));
    if (bounds && bounds != array && !strstr(tl_array_text(bounds, "units"), " since "))
        decode_absolute_times(ctx, store, bounds);
    decode_absolute_times(ctx, store, array);
}

tl_store *tl_cf_mend(tl_ctx *ctx, tl_store *file)
{
    tl_store *store = tl_overlay_new(ctx, file, TL_WRF_ADDED_ARRAYS);
    bool is_wrf = tl_wrf_coordinates_apply(store);
    if (is_wrf)
        tl_wrf_coordinates_label(ctx, store);

    for (size_t i = 0; tl_ok(ctx) && i < file->count; i++) {
        drop_time_of_places(ctx, store, &store->arrays[i], is_wrf);
        mend_times(ctx, store, &store->arrays[i]);
    }

    if (is_wrf && tl_ok(ctx))
        tl_wrf_coordinates_complete(ctx, store);
    return store;
}
