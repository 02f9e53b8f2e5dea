/* CF's time series of stations: orthogonal, incomplete and ragged arrays, a single station, and points.
 * Declared in read.h. */
#include "base/path.h"
#include "formats/netcdf_lock.h"
#include "formats/store.h"
#include "stations/read.h"

#include <netcdf.h>

enum { BLOCK_VALUES = 1 << 18, MOST_VALUES = 1 << 30, MOST_NAME_BYTES = 1 << 28 };

/* The one or two dimensions along which a variable's reports lie, without those of length 1. */
typedef struct {
    const char *names[2]; /* "" if it is not there */
    size_t shape[2];
} axes;

typedef struct {
    tl_reports *reports;
    tl_store *store;
    tl_heading *headings; /* [array] */
    const tl_array *latitude, *longitude, *elevation;
    double metres; /* of one unit of the elevation */

    const char **names; /* along the dimension below; NULL if the stations have none */
    const char *names_dimension;

    /* Of ragged arrays: the station of each report, and the dimensions of both. */
    const int32_t *station_of;
    const char *report_dimension, *station_dimension;
    size_t n_reports, n_stations;
} reader;

/* Some consecutive indices along the first axis, with all along the second. */
typedef struct {
    axes axes;
    size_t first, count;
} block;

/* Returns false if the array has over two. */
static bool find_axes(const tl_array *array, axes *found)
{
    *found = (axes){.names = {"", ""}, .shape = {1, 1}};
    int count = 0;
    for (int d = 0; d < array->rank; d++) {
        if (array->shape[d] == 1)
            continue;
        if (count == 2)
            return false;
        found->names[count] = array->dimensions[d];
        found->shape[count++] = array->shape[d];
    }
    return true;
}

static bool is_ragged(const reader *r, const char *dimension, axes of_reports)
{
    return r->station_of && tl_equal(dimension, r->station_dimension) &&
           tl_equal(of_reports.names[0], r->report_dimension) && of_reports.shape[0] == r->n_reports;
}

/* Whether the array has one value for each report on these axes. */
static bool fits(const reader *r, const tl_array *array, axes of_reports)
{
    axes own;
    if (!find_axes(array, &own) || (*own.names[1] && tl_equal(own.names[0], own.names[1])))
        return false;
    if (!*own.names[1] && is_ragged(r, own.names[0], of_reports))
        return own.shape[0] == r->n_stations;
    for (int a = 0; a < 2; a++) {
        bool is_shared = !*own.names[a];
        for (int b = 0; b < 2; b++)
            is_shared |= tl_equal(own.names[a], of_reports.names[b]) && own.shape[a] == of_reports.shape[b];
        if (!is_shared)
            return false;
    }
    return true;
}

/* Reads an array that fits, and repeats its values as needed: [index in the block, index on the second axis].
 */
static double *read_block(tl_ctx *ctx, const reader *r, const tl_array *array, block b)
{
    size_t width = b.axes.shape[1], strides[2] = {0}, size = 1;
    double *values = TL_NEW(ctx, double, b.count * width);
    tl_slab slab = {0};
    bool by_station = false;
    for (int d = array->rank - 1; d >= 0; d--) {
        bool is_long = array->shape[d] > 1,
             is_first = is_long && tl_equal(array->dimensions[d], b.axes.names[0]);
        slab.start[d] = is_first ? b.first : 0;
        slab.count[d] = is_first ? b.count : array->shape[d];
        by_station |= is_long && is_ragged(r, array->dimensions[d], b.axes);
        if (is_long)
            strides[is_first ? 0 : 1] = size;
        size *= slab.count[d];
    }

    tl_scope scope = tl_scope_open(ctx);
    double *stored = TL_NEW(ctx, double, size);
    tl_store_read(ctx, r->store, array, &slab, stored);
    for (size_t i = 0; i < b.count; i++) {
        int32_t station = by_station ? r->station_of[b.first + i] : 0;
        for (size_t j = 0; j < width; j++) {
            size_t index = by_station ? (size_t)station : i * strides[0] + j * strides[1];
            values[i * width + j] = station < 0 ? NAN : stored[index];
        }
    }
    tl_scope_close(ctx, scope);
    return values;
}

/* Reads the counts of a contiguous ragged array, or the indices of an indexed one. */
static void read_ragged(tl_ctx *ctx, reader *r, const tl_array *array)
{
    const char *sample = tl_array_text(array, "sample_dimension");
    const char *instance = tl_array_text(array, "instance_dimension");
    const double *numbers =
        array->rank == 1 && (*sample || *instance) ? tl_store_read_all(ctx, r->store, array) : NULL;
    if (!numbers)
        return;
    r->report_dimension = *sample ? sample : array->dimensions[0];
    r->station_dimension = *sample ? array->dimensions[0] : instance;
    for (const tl_array *a = r->store->arrays; a < r->store->arrays + r->store->count; a++) {
        if (tl_array_axis(a, r->report_dimension) >= 0)
            r->n_reports = a->shape[tl_array_axis(a, r->report_dimension)];
        if (tl_array_axis(a, r->station_dimension) >= 0)
            r->n_stations = a->shape[tl_array_axis(a, r->station_dimension)];
    }
    if (!tl_require(ctx, r->n_reports <= TL_MAX_LENGTH && r->n_stations <= TL_MAX_LENGTH,
                    "it has over %d reports; split it", TL_MAX_LENGTH))
        return;

    int32_t *station_of = memset(TL_NEW(ctx, int32_t, r->n_reports), -1, r->n_reports * sizeof(int32_t));
    size_t report = 0;
    for (size_t i = 0; tl_ok(ctx) && i < array->shape[0]; i++) {
        double limit = *sample ? (double)(r->n_reports - report) : (double)r->n_stations - 1;
        if (isnan(numbers[i]) ||
            !tl_require(ctx, numbers[i] >= 0 && numbers[i] <= limit,
                        "%s has %g, which does not fit its dimension", array->name, numbers[i]))
            continue;
        if (!*sample)
            station_of[i] = (int32_t)numbers[i];
        for (size_t n = 0; *sample && n < (size_t)numbers[i]; n++)
            station_of[report++] = (int32_t)i;
    }
    r->station_of = station_of;
}

/* Reads a variable of characters, strings or numbers as the stations' names. */
static void read_names(tl_ctx *ctx, reader *r, int file, int variable)
{
    nc_type type = NC_NAT;
    int rank = 0, dimensions[NC_MAX_VAR_DIMS] = {0};
    nc_inq_var(file, variable, NULL, &type, &rank, dimensions, NULL);
    size_t count = 1, width = 1;
    char dimension[NC_MAX_NAME + 1] = "";
    if (type == NC_CHAR && rank > 0)
        nc_inq_dimlen(file, dimensions[--rank], &width);
    if (rank == 1)
        nc_inq_dim(file, dimensions[0], dimension, &count);
    if (rank > 1 || type > NC_STRING ||
        !tl_require(ctx, (double)count * (double)TL_MAX(width, 8) <= MOST_NAME_BYTES,
                    "the names of its stations take over 256 MiB; split it"))
        return;

    char *characters = TL_NEW(ctx, char, count * width + 1), **strings = TL_NEW(ctx, char *, count);
    double *numbers = TL_NEW(ctx, double, count);
    int status = type == NC_CHAR     ? nc_get_var_text(file, variable, characters)
                 : type == NC_STRING ? nc_get_var_string(file, variable, strings)
                                     : nc_get_var_double(file, variable, numbers);
    tl_check(ctx, status == NC_NOERR, "cannot read the names of its stations: %s", nc_strerror(status));

    r->names = TL_NEW(ctx, const char *, count + 1);
    r->names_dimension = tl_format(ctx, "%s", count > 1 ? dimension : "");
    for (size_t s = 0; tl_ok(ctx) && s < count; s++) {
        if (type == NC_CHAR)
            r->names[s] = tl_trim(ctx, tl_format(ctx, "%.*s", (int)width, characters + s * width));
        else if (type == NC_STRING)
            r->names[s] = tl_trim(ctx, strings[s] ? strings[s] : "");
        else
            r->names[s] = tl_format(ctx, "%.15g", numbers[s]);
    }
    nc_free_string(count, strings);
}

/* A store has only the arrays of numbers, so the file is opened once more for the names. */
static void find_names(tl_ctx *ctx, reader *r, const char *path)
{
    int file = -1, count = 0, best = -1, best_rank = INT32_MAX;
    tl_netcdf_lock();
    if (nc_open(tl_path_resolve(ctx, path), NC_NOWRITE, &file) == NC_NOERR)
        nc_inq_nvars(file, &count);
    for (int v = 0; v < count; v++) {
        char name[NC_MAX_NAME + 1] = "";
        nc_inq_varname(file, v, name);
        tl_heading heading = tl_heading_read(ctx, &r->reports->rules, name, name);
        if (nc_inq_attid(file, v, "cf_role", NULL) == NC_NOERR)
            heading = (tl_heading){.role = TL_COLUMN_STATION, .rank = -1};
        if (heading.role == TL_COLUMN_STATION && heading.rank < best_rank) {
            best = v;
            best_rank = heading.rank;
        }
    }
    if (best >= 0)
        read_names(ctx, r, file, best);
    if (file >= 0)
        nc_close(file);
    tl_netcdf_unlock();
}

static const char *name_at(const reader *r, axes of_reports, size_t i, size_t j)
{
    if (!r->names)
        return "";
    size_t index = 0;
    if (is_ragged(r, r->names_dimension, of_reports))
        index = (size_t)TL_MAX(r->station_of[i], 0);
    else if (*r->names_dimension && tl_equal(r->names_dimension, of_reports.names[0]))
        index = i;
    else if (*r->names_dimension && tl_equal(r->names_dimension, of_reports.names[1]))
        index = j;
    else if (*r->names_dimension)
        return "";
    return r->names[index] ? r->names[index] : "";
}

/* An array is known by its name, or else by its standard name. */
static tl_heading heading_of(tl_ctx *ctx, const reader *r, const tl_array *array)
{
    const char *standard = tl_array_text(array, "standard_name"), *units = tl_array_text(array, "units");
    const tl_heading_rules *rules = &r->reports->rules;
    if (strstr(units, " since "))
        return (tl_heading){.text = array->name, .role = TL_COLUMN_TIME};

    const char *methods = tl_array_text(array, "cell_methods");
    if (tl_equal(standard, "air_temperature") && (strstr(methods, "maximum") || strstr(methods, "minimum")))
        standard = strstr(methods, "maximum") ? "mx2t" : "mn2t";
    else if (tl_equal(standard, "air_pressure"))
        standard = "sp";
    else if (tl_among(standard, "surface_altitude height_above_mean_sea_level"))
        standard = "elevation";

    tl_heading named =
        tl_heading_read(ctx, rules, array->name, tl_format(ctx, "%s (%s)", array->name, units));
    tl_heading by_standard =
        tl_heading_read(ctx, rules, array->name, tl_format(ctx, "%s (%s)", standard, units));
    bool is_extreme = tl_among(standard, "mx2t mn2t");
    if (*standard && (named.fault || is_extreme || (named.role == TL_COLUMN_UNUSED && !named.parameter)))
        named = by_standard;

    /* CF's height is that of the sensor above the ground. */
    bool is_sensor_height = tl_equal(standard, "height") && array->rank == 0;
    if (named.role == TL_COLUMN_ELEVATION && is_sensor_height)
        named.role = TL_COLUMN_UNUSED;
    if (named.role == TL_COLUMN_VARIABLE && !*named.units)
        named.units = units;
    return named;
}

static const tl_array *find_time(const reader *r, const tl_array *variable, axes of_reports)
{
    const tl_array *best = NULL;
    int best_merit = -1;
    for (size_t a = 0; a < r->store->count; a++) {
        const tl_array *array = &r->store->arrays[a];
        if (r->headings[a].role != TL_COLUMN_TIME || !strstr(tl_array_text(array, "units"), " since ") ||
            !fits(r, array, of_reports))
            continue;
        bool is_named =
            tl_equal(array->name, "time") || tl_equal(tl_array_text(array, "standard_name"), "time");
        int merit = 4 * (array->rank > 0) +
                    2 * tl_among(array->name, tl_array_text(variable, "coordinates")) + is_named;
        if (merit > best_merit) {
            best = array;
            best_merit = merit;
        }
    }
    return best;
}

/* Turns the values of a time into seconds since 1970, and keeps NaN. */
static void decode_times(tl_ctx *ctx, const tl_array *time, double *values, size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    double *known = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++)
        known[i] = isnan(values[i]) ? 0 : values[i];
    tl_units_decode_times(ctx, tl_array_text(time, "units"), tl_array_text(time, "calendar"), known, count);
    for (size_t i = 0; i < count; i++)
        values[i] = isnan(values[i]) || !tl_ok(ctx) ? NAN : known[i];
    tl_scope_close(ctx, scope);
}

/* What the bounds of a time say, in seconds. Both are 0 without bounds. */
typedef struct {
    int64_t period, until_end;
} interval;

static interval read_interval(tl_ctx *ctx, const reader *r, const tl_array *time)
{
    const tl_array *bounds = tl_store_array(r->store, tl_array_text(time, "bounds"));
    if (!bounds || bounds->rank != time->rank + 1 || bounds->shape[time->rank] != 2 ||
        memcmp(bounds->shape, time->shape, (size_t)time->rank * sizeof(size_t)) != 0)
        return (interval){0};

    tl_scope scope = tl_scope_open(ctx);
    size_t count = 1;
    for (int d = 0; d < time->rank; d++)
        count *= time->shape[d];
    double *ends = tl_store_read_all(ctx, r->store, bounds), *times = tl_store_read_all(ctx, r->store, time);
    interval found = {0};
    if (ends && times) {
        decode_times(ctx, time, ends, 2 * count);
        decode_times(ctx, time, times, count);
    }
    for (size_t i = 0; tl_ok(ctx) && ends && times && i < count; i++) {
        if (isnan(ends[2 * i] + ends[2 * i + 1] + times[i]))
            continue;
        interval own = {.period = llround(fabs(ends[2 * i + 1] - ends[2 * i])),
                        .until_end = llround(fmax(ends[2 * i], ends[2 * i + 1]) - times[i])};
        tl_check(ctx, found.period == 0 || (own.period == found.period && own.until_end == found.until_end),
                 "the bounds of %s differ in length; give each period a file of its own", time->name);
        found = own;
    }
    tl_scope_close(ctx, scope);
    return found;
}

/* Variables with the same axes and times. */
typedef struct {
    axes axes;
    const tl_array *time; /* NULL if only the places are read */
    int64_t shift;        /* from the file's times to those of the reports */
    const int *columns;   /* the arrays, followed by -1 */
} group;

static void add_block(tl_ctx *ctx, const reader *r, const group *g, block b)
{
    size_t width = b.axes.shape[1], count = b.count * width, n_columns = 0;
    const double *latitudes = read_block(ctx, r, r->latitude, b),
                 *longitudes = read_block(ctx, r, r->longitude, b);
    const double *elevations =
        r->elevation && fits(r, r->elevation, b.axes) ? read_block(ctx, r, r->elevation, b) : NULL;
    double *times = g->time ? read_block(ctx, r, g->time, b) : TL_NEW(ctx, double, count);
    if (g->time)
        decode_times(ctx, g->time, times, count);

    const double **numbers = TL_NEW(ctx, const double *, r->store->count);
    for (; g->columns[n_columns] >= 0; n_columns++)
        numbers[n_columns] = read_block(ctx, r, &r->store->arrays[g->columns[n_columns]], b);

    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        bool has_number = n_columns == 0;
        for (size_t c = 0; c < n_columns; c++)
            has_number |= !isnan(numbers[c][i]);
        if (!has_number || isnan(times[i]))
            continue;

        tl_station_site site = {.name = name_at(r, b.axes, b.first + i / width, i % width),
                                .latitude = latitudes[i],
                                .longitude = longitudes[i],
                                .elevation = elevations ? elevations[i] * r->metres : NAN};
        float *values = tl_reports_add_row(ctx, r->reports, tl_sites_add(ctx, r->reports->sites, site),
                                           llround(times[i]) + g->shift);
        for (size_t c = 0; c < n_columns; c++)
            values[c] = tl_reports_number(numbers[c][i]);
    }
}

static void add_group(tl_ctx *ctx, const reader *r, group g, const tl_heading *headings)
{
    g.columns = tl_reports_begin_table(ctx, r->reports, headings, (int)r->store->count);
    tl_check(ctx,
             g.axes.shape[1] <= TL_MAX_LENGTH / 16 &&
                 (double)g.axes.shape[0] * (double)g.axes.shape[1] <= MOST_VALUES,
             "a variable has too many values; split the file");

    size_t step = BLOCK_VALUES / TL_MAX(g.axes.shape[1], 1) + 1;
    for (size_t first = 0; tl_ok(ctx) && first < g.axes.shape[0]; first += step) {
        tl_scope scope = tl_scope_open(ctx);
        add_block(ctx, r, &g,
                  (block){.axes = g.axes, .first = first, .count = TL_MIN(step, g.axes.shape[0] - first)});
        tl_scope_close(ctx, scope);
    }
    tl_reports_end_table(ctx, r->reports);
}

/* The group of a variable, whose heading gets the period of its time's bounds. */
static group group_of(tl_ctx *ctx, const reader *r, const tl_array *array, tl_heading *heading)
{
    group g = {0};
    bool has_axes = find_axes(array, &g.axes) && fits(r, array, g.axes);
    g.time = has_axes ? find_time(r, array, g.axes) : NULL;
    if (!tl_require(ctx, g.time && fits(r, r->latitude, g.axes) && fits(r, r->longitude, g.axes),
                    "%s is no time series of stations; leave it out with %s", array->name,
                    tl_heading_option(ctx, heading, "unused")))
        return g;

    interval bounds = read_interval(ctx, r, g.time);
    if (tl_heading_has_period(heading)) {
        heading->period = heading->period > 0 ? heading->period : bounds.period;
        g.shift = bounds.until_end;
    }
    bool is_mean = strstr(tl_array_text(array, "cell_methods"), "time: mean") && bounds.period > 3600;
    tl_check(ctx, tl_heading_has_period(heading) || !is_mean,
             "%s is a mean over %s, but forecasts are of an instant; leave it out with %s", array->name,
             tl_duration_label((double)bounds.period).text, tl_heading_option(ctx, heading, "unused"));
    return g;
}

/* Returns whether there were any. */
static bool add_variables(tl_ctx *ctx, const reader *r)
{
    size_t count = r->store->count;
    group *groups = TL_NEW(ctx, group, count);
    for (size_t a = 0; tl_ok(ctx) && a < count; a++)
        if (r->headings[a].role == TL_COLUMN_VARIABLE)
            groups[a] = group_of(ctx, r, &r->store->arrays[a], &r->headings[a]);

    bool has_any = false;
    for (size_t a = 0; tl_ok(ctx) && a < count; a++) {
        group g = groups[a];
        if (!g.time)
            continue;
        tl_heading *headings = tl_duplicate(ctx, r->headings, count, sizeof *headings);
        for (size_t b = 0; b < count; b++) {
            if (groups[b].time == g.time && groups[b].shift == g.shift &&
                fits(r, &r->store->arrays[b], g.axes))
                groups[b].time = NULL;
            else if (headings[b].role == TL_COLUMN_VARIABLE)
                headings[b] = (tl_heading){.text = "", .role = TL_COLUMN_UNUSED};
        }
        add_group(ctx, r, g, headings);
        has_any = true;
    }
    return has_any;
}

void tl_reports_read_netcdf(tl_ctx *ctx, tl_reports *reports, const char *path)
{
    reader r = {.reports = reports, .store = tl_netcdf_open(ctx, path), .metres = 1};
    if (!r.store)
        return;
    r.headings = TL_NEW(ctx, tl_heading, r.store->count);
    tl_heading *of_places = TL_NEW(ctx, tl_heading, r.store->count);
    for (size_t a = 0; a < r.store->count; a++) {
        of_places[a] = r.headings[a] = heading_of(ctx, &r, &r.store->arrays[a]);
        if (of_places[a].role >= TL_COLUMN_TIME)
            of_places[a].role = TL_COLUMN_UNUSED;
        if (!r.station_of)
            read_ragged(ctx, &r, &r.store->arrays[a]);
    }

    int of_role[TL_COLUMN_VARIABLE];
    tl_heading_choose(ctx, of_places, (int)r.store->count, of_role);
    if (!tl_require(ctx, of_role[TL_COLUMN_LATITUDE] >= 0 && of_role[TL_COLUMN_LONGITUDE] >= 0,
                    "it has no latitude and longitude; name them as with --columns Y=latitude,X=longitude"))
        return;
    r.latitude = &r.store->arrays[of_role[TL_COLUMN_LATITUDE]];
    r.longitude = &r.store->arrays[of_role[TL_COLUMN_LONGITUDE]];
    if (of_role[TL_COLUMN_ELEVATION] >= 0) {
        r.elevation = &r.store->arrays[of_role[TL_COLUMN_ELEVATION]];
        r.metres = tl_heading_metres(ctx, &r.headings[of_role[TL_COLUMN_ELEVATION]]);
    }

    group places = {0};
    tl_check(ctx,
             find_axes(r.latitude, &places.axes) && fits(&r, r.latitude, places.axes) &&
                 fits(&r, r.longitude, places.axes),
             "it has a grid, and no stations");
    find_names(ctx, &r, path);
    if (tl_ok(ctx) && !add_variables(ctx, &r) && tl_ok(ctx))
        add_group(ctx, &r, places, r.headings);
}
