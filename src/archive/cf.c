/* The fields of a store that follows the CF conventions, or the habits of the Climate Data Store and of
 * cfgrib. Declared in scan.h. */
#include "archive/cf.h"

#include "base/text.h"

#include <math.h>

enum { DAY = 86400, MAX_KEPT_BYTES = 256 << 20, MAX_KEPT = 4096 };

static void find_process(const scanner *s, tl_identity *q)
{
    static const char *const methods[] = {"time: sum", "time: mean", "time: maximum", "time: minimum"};
    static const char *const step_types[] = {"accum", "avg", "max", "min"};
    const char *step_type = tl_array_text(s->variable, "GRIB_stepType");
    for (tl_process p = TL_SUM; !q->processed && p < TL_OTHER_PROCESS; p++) {
        q->processed = strstr(tl_array_text(s->variable, "cell_methods"), methods[p]) ||
                       tl_equal(step_type, step_types[p]);
        q->process = q->processed ? p : TL_SUM;
    }
    q->processed |= tl_is_accumulation(q->parameter) ||
                    tl_after(tl_array_text(s->variable, "standard_name"), "integral_of_");
    /* ERA5 sums over an hour however far apart the dates are, ERA5-Land since midnight, and most forecasts
     * since their start. */
    const json_t *global = s->store->attributes;
    bool from_grib = *step_type || strstr(tl_json_string(global, "history", ""), "grib_to_netcdf");
    bool forecast = (s->roles[REFERENCE].present || s->roles[STEP].present) &&
                    !tl_after(tl_json_string(global, "source", ""), "tlkit");
    q->unstated = q->processed && q->process == TL_SUM && !s->bounds && (from_grib || forecast);
}

/* What is assumed of sums without bounds. */
static int64_t assumed_period(const scanner *s, const tl_identity *q)
{
    const char *last = strrchr(s->variable->name, '_');
    if (!q->processed || q->process != TL_SUM || s->bounds)
        return 0;
    return last && tl_equal(last, "_acc") && s->roles[REFERENCE].present ? TL_SINCE_START
                                                                         : s->catalog->accumulated_over;
}

/* By its attributes, where its name says nothing. */
static const char *described_parameter(tl_ctx *ctx, const scanner *s)
{
    const char *grib = tl_array_text(s->variable, "GRIB_shortName"),
               *standard = tl_parameter_standard(tl_array_text(s->variable, "standard_name"));
    bool leveled = s->roles[PRESSURE].present || s->roles[HEIGHT].present || s->roles[MODEL_LEVEL].present;
    if (*grib && !tl_among(grib, "unknown ~"))
        return grib;
    if (standard && (leveled || !tl_is_upper_air(standard) || s->origin.along_grid))
        return standard;
    return tl_format(ctx, "%s", s->variable->name);
}

/* xarray gives a scalar coordinate to all variables of a file, whichever it came with. */
static tl_level level_at(const scanner *s, const tl_identity *q, const size_t *index)
{
    static const tl_level_kind kinds[] = {
        [PRESSURE] = TL_PRESSURE_LEVEL, [HEIGHT] = TL_HEIGHT_LEVEL, [MODEL_LEVEL] = TL_MODEL_LEVEL};
    bool open = q->level.kind == TL_SINGLE_LEVEL && tl_is_upper_air(q->parameter) &&
                !tl_equal(tl_array_text(s->variable, "GRIB_typeOfLevel"), "surface");
    tl_level level = q->level;
    for (role r = MODEL_LEVEL; r >= PRESSURE; r--) {
        const coordinate *c = &s->roles[r];
        if (c->present && (open || c->array->rank > 0))
            level = (tl_level){kinds[r], value_at(c, index, 0), NULL};
        if (c->present && c->array->rank > 0)
            break;
    }
    return level;
}

/* Two variables of a file are never one series: the later keeps its own name. */
static int series_at(tl_ctx *ctx, scanner *s, tl_identity q, const size_t *index)
{
    tl_scope scope = tl_scope_open(ctx);
    q.level = level_at(s, &q, index);
    const char *suffix = "", *own = s->variable->name;
    for (int d = 0; d < s->variable->rank; d++)
        if (s->others[d].present)
            suffix = tl_format(ctx, "%s_%s%g", suffix, s->variable->dimensions[d],
                               value_at(&s->others[d], index, 0));
    /* NCEP's name for both. */
    if (tl_equal(q.parameter, "gh") && q.level.kind == TL_SINGLE_LEVEL &&
        tl_equal(tl_array_text(s->variable, "level_desc"), "Surface"))
        q.parameter = "orog";
    q.parameter = tl_format(ctx, "%s%s", q.parameter, suffix);
    q.originals[0] = NULL;
    int series = tl_add_series(ctx, s->catalog, &q), owner = 1 + s->origin.array;
    if (series >= 0 && s->owners[series] && s->owners[series] != owner) {
        q.parameter = tl_format(ctx, "%s%s", own, suffix);
        q.level.kind =
            q.level.kind == TL_PRESSURE_LEVEL && !s->roles[PRESSURE].present ? TL_SINGLE_LEVEL : q.level.kind;
    }
    q.originals[0] = own;
    if ((series = tl_add_series(ctx, s->catalog, &q)) >= 0)
        s->owners[series] = owner;
    tl_scope_close(ctx, scope);
    return series;
}

static int32_t seconds(double duration)
{
    return duration > 0 && duration < INT32_MAX ? (int32_t)lround(duration) : 0;
}

/* False if its date is missing. */
static bool date_record(tl_ctx *ctx, const scanner *s, const tl_identity *q, const size_t *index,
                        tl_listing *record)
{
    double step = value_at(&s->roles[STEP], index, 0), start = value_at(&s->roles[REFERENCE], index, NAN),
           time = value_at(&s->roles[VALID], index, start + step);
    record->time = TL_TIMELESS;
    if (!(fabs(time) < 5e10))
        return !s->roles[VALID].present && !s->roles[REFERENCE].present;
    if (s->bounds && q->processed) {
        const double *ends = s->bounds + 2 * position(&s->roles[VALID], index);
        /* Months differ in length, and are no period to add or subtract. */
        record->span = ends[1] - ends[0] < 28 * DAY ? seconds(ends[1] - ends[0]) : 0;
        time = q->process == TL_SUM && record->span > 0 ? ends[1] : time;
    }
    record->time = llround(time);
    record->lead = seconds(isnan(start) ? step : time - start);
    int64_t period = assumed_period(s, q);
    tl_check(ctx, period != TL_SINCE_START || s->roles[REFERENCE].present || s->roles[STEP].present,
             "it does not say when the forecast of %s starts; add a variable forecast_reference_time",
             s->variable->name);
    if (period != 0)
        record->span = period == TL_SINCE_START      ? record->lead
                       : period == TL_SINCE_MIDNIGHT ? (int32_t)(((record->time - 1) % DAY + DAY) % DAY + 1)
                                                     : (int32_t)period;
    return true;
}

static void index_of(const tl_array *variable, const tl_origin *origin, size_t where, size_t *index)
{
    for (int d = variable->rank; d-- > 0;) {
        size_t length = in_space(origin, d) ? 1 : variable->shape[d];
        index[d] = where % length;
        where /= length;
    }
}

/* Where chunks hold several fields, those of one date are kept, so that the next fields find them. */
static void keep_chunks(scanner *s)
{
    const tl_array *variable = s->variable;
    double count = 1, bytes = (double)tl_number_size(variable->type);
    bool shared = false;
    for (int d = 0; d < variable->rank && variable->chunks[d]; d++) {
        shared |= !in_space(&s->origin, d) && variable->chunks[d] > 1;
        bytes *= (double)variable->chunks[d];
        if (!varies_along(s, VALID, STEP, d))
            count *= ceil((double)variable->shape[d] / (double)variable->chunks[d]);
    }
    s->origin.n_kept =
        shared ? (size_t)fmax(fmin(fmin(count, MAX_KEPT), floor(MAX_KEPT_BYTES / bytes)), 1) : 0;
    s->kept_bytes += (size_t)fmin((double)s->origin.n_kept * bytes, 0x1p40);
}

static void add_records(tl_ctx *ctx, scanner *s, const tl_identity *q)
{
    const tl_array *variable = s->variable;
    coordinate naming = {0}; /* counts the levels, and whatever else gives a field another name */
    double count = 1, n_names = 1;
    for (int d = 0; d < variable->rank; d++) {
        count *= in_space(&s->origin, d) ? 1 : (double)variable->shape[d];
        if (s->others[d].present || varies_along(s, PRESSURE, MODEL_LEVEL, d)) {
            naming.strides[d] = (size_t)fmin(n_names, TL_MAX_VARIABLES);
            n_names *= (double)variable->shape[d];
        }
    }
    if (!tl_require(ctx, count <= TL_MAX_LENGTH && n_names <= TL_MAX_VARIABLES,
                    "%s has over %d fields, or over %d levels", variable->name, TL_MAX_LENGTH,
                    TL_MAX_VARIABLES))
        return;
    struct {
        int series, origin;
        bool known;
    } *named = tl_alloc(ctx, (size_t)n_names, sizeof *named);
    for (size_t where = 0; tl_ok(ctx) && where < (size_t)count; where++) {
        size_t index[TL_MAX_RANK] = {0};
        index_of(variable, &s->origin, where, index);
        size_t n = position(&naming, index);
        if (!named[n].known) {
            named[n].series = series_at(ctx, s, *q, index);
            named[n].origin = tl_add_origin(ctx, s->catalog, s->origin, named[n].series, q->units);
            named[n].known = true;
        }
        double member = value_at(&s->roles[MEMBER], index, 0),
               version = value_at(&s->roles[VERSION], index, 0);
        tl_listing record = {
            .where = (int64_t)where, .origin = named[n].origin, .rank = (uint8_t)fmin(fmax(version, 0), 255)};
        if (tl_require(ctx, member >= 0 && member <= UINT16_MAX, "%s has a member numbered %g",
                       variable->name, member))
            record.member = (uint16_t)member;
        if (date_record(ctx, s, q, index, &record))
            tl_add_record(ctx, s->catalog, named[n].series, record);
    }
}

static void find_lattice(tl_ctx *ctx, scanner *s, const tl_cf_space *space)
{
    const char *slow = space->axes[0] >= 0 ? s->variable->dimensions[space->axes[0]] : "";
    const tl_cf_space *last = &s->last_space;
    if (space->north != last->north || space->east != last->east || space->mapping != last->mapping ||
        !tl_equal(slow, s->last_slow)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_lattice lattice = tl_cf_lattice(ctx, s->store, s->variable, space);
        s->origin.lattice = tl_add_lattice(ctx, s->catalog, &lattice);
        tl_scope_close(ctx, scope);
    }
    s->last_space = *space;
    s->last_slow = slow;
    memcpy(s->origin.axes, space->axes, sizeof space->axes);
}

/* parameter: NULL if the variable's name does not give it. */
static void scan_variable(tl_ctx *ctx, scanner *s, const tl_array *variable, const char *parameter,
                          tl_level level)
{
    tl_cf_space space = tl_cf_find_space(s->store, variable);
    if (!space.north)
        return;
    s->variable = variable;
    s->origin.array = (int)(variable - s->store->arrays);
    const char *standard = tl_array_text(variable, "standard_name");
    s->origin.along_grid =
        tl_among(standard, "x_wind y_wind grid_eastward_wind grid_northward_wind") ||
        tl_array_number(variable, "GRIB_uvRelativeToGrid", 0, 0) == 1 ||
        (!*standard && (tl_after(variable->name, "x_wind") || tl_after(variable->name, "y_wind")));
    find_lattice(ctx, s, &space);
    tl_cf_find_coordinates(ctx, s);
    keep_chunks(s);
    const char *units = tl_array_text(variable, "units");
    tl_identity q = {parameter ? parameter : described_parameter(ctx, s),
                     tl_equal(units, "unknown") ? "" : units, .level = level};
    find_process(s, &q);
    q.unstated &= assumed_period(s, &q) == 0;
    add_records(ctx, s, &q);
}

/* Coordinates and bounds are no fields. */
static bool describes_another(const tl_store *store, const tl_array *array)
{
    for (const tl_array *other = store->arrays; other < store->arrays + store->count; other++)
        if (tl_among(array->name, tl_array_text(other, "coordinates")) ||
            tl_equal(array->name, tl_array_text(other, "bounds")))
            return true;
    return array->rank == 0 || tl_array_axis(array, array->name) >= 0;
}

void tl_cf_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_store *store)
{
    scanner s = {catalog,
                 store,
                 TL_NEW(ctx, const double *, store->count),
                 TL_NEW(ctx, int, TL_MAX_VARIABLES),
                 .last_slow = "",
                 .origin.input = input};
    /* Who has a short name already comes first, and then who has a name that stands for one. */
    for (int turn = 0; turn < 3; turn++) {
        for (const tl_array *array = store->arrays; tl_ok(ctx) && array < store->arrays + store->count;
             array++) {
            tl_level level = {0};
            const char *detail,
                *parameter = tl_parameter_named(ctx, array->name, tl_array_text(array, "long_name"), &level);
            int own_turn =
                !parameter ? 2 : !tl_equal(tl_short_name(ctx, parameter, level, &detail), array->name);
            if (turn == own_turn && !describes_another(store, array))
                scan_variable(ctx, &s, array, parameter, level);
        }
    }
    catalog->kept_bytes = TL_MAX(catalog->kept_bytes, s.kept_bytes);
}

void tl_cf_read(tl_ctx *ctx, tl_store *store, const tl_origin *origin, int64_t where, double *values)
{
    if (!tl_require(ctx, (size_t)origin->array < store->count,
                    "it has changed since it was first read; start again"))
        return;
    tl_array *variable = &store->arrays[origin->array];
    tl_slab slab = {0};
    index_of(variable, origin, (size_t)where, slab.start);
    for (int d = 0; d < variable->rank; d++)
        slab.count[d] = in_space(origin, d) ? variable->shape[d] : 1;
    variable->n_kept = origin->n_kept;
    tl_store_read(ctx, store, variable, &slab, values);
}
