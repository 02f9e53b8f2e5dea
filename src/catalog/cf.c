/* The fields of a store that follows the CF conventions, or the habits of the Climate Data Store and of
 * cfgrib. Declared in scan.h. */
#include "catalog/cf.h"

#include "base/text.h"
#include "catalog/wrf.h"
#include "formats/marks.h"

#include <math.h>

enum { MAX_KEPT_BYTES = 256 << 20, MAX_KEPT = 4096 };

/* 'x' or 'y' if the variable calls itself a vector's component along that axis of the grid; else 0. */
static char grid_axis(const tl_array *variable)
{
    const char *standard = tl_array_text(variable, "standard_name"),
               *name = *standard ? standard : variable->name;
    if (tl_after(name, "x_wind") || tl_after(name, "grid_eastward_") || strstr(standard, "_x_velocity") ||
        strstr(standard, "_x_stress"))
        return 'x';
    if (tl_after(name, "y_wind") || tl_after(name, "grid_northward_") || strstr(standard, "_y_velocity") ||
        strstr(standard, "_y_stress"))
        return 'y';
    return 0;
}

/* The names of two components differ only in u and v, or in x and y. */
static void find_component(tl_ctx *ctx, const tl_array *variable, tl_identity *q)
{
    if (!grid_axis(variable))
        return;
    char *shared = tl_lower(ctx, variable->name);
    for (char *letter = shared; (letter = strpbrk(letter, "uvxy"));)
        *letter = '?';
    q->vector = shared;
    q->along_y = grid_axis(variable) == 'y';
}

/* By its attributes, where its name says nothing. */
static const char *described_parameter(tl_ctx *ctx, const scanner *s)
{
    const char *grib = tl_array_text(s->variable, "GRIB_shortName"),
               *standard = tl_parameter_standard(tl_array_text(s->variable, "standard_name"));
    bool leveled = s->roles[PRESSURE].present || s->roles[HEIGHT].present || s->roles[MODEL_LEVEL].present;
    if (*grib && !tl_among(grib, "unknown ~"))
        return grib;
    if (standard && (leveled || !tl_is_upper_air(standard) || grid_axis(s->variable)))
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
        /* A name such as t_100 does not say which kind of level it has. */
        bool named = c->present && q->level.kind == TL_PRESSURE_LEVEL && r == MODEL_LEVEL &&
                     value_at(c, index, 0) == q->level.value;
        if (c->present && (open || named || c->array->rank > 0))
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
    q.vector = q.vector ? tl_format(ctx, "%s%s", q.vector, suffix) : NULL;

    /* Only to see whose it is, so this adds nothing to a series that is another's. */
    tl_identity probe = {q.parameter, q.units, .level = q.level, .processed = q.processed,
                         .process = q.process};
    int series = tl_add_series(ctx, s->catalog, &probe), owner = 1 + s->origin.array;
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
    double count = 1, bytes = (double)tl_dtype_size(variable->type);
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

static tl_slab slab_at(const tl_array *variable, const tl_origin *origin, size_t where)
{
    tl_slab slab = {0};
    index_of(variable, origin, where, slab.start);
    for (int d = 0; d < variable->rank; d++)
        slab.count[d] = in_space(origin, d) ? variable->shape[d] : 1;
    return slab;
}

/* Zarr's writers leave out a chunk that holds only the fill value, so that an absent one may be either that
 * or lost. It is the former if the fill value marks what is missing, or is a zero that weather can have. */
static tl_absence absence_of(tl_ctx *ctx, const scanner *s, int series)
{
    const tl_zarr *zarr = s->variable->zarr;
    if (!zarr || series < 0)
        return TL_ABSENT_IS_FILL;
    double value = zarr->fill;
    tl_array_unpack(s->variable, &value, 1);
    if (zarr->has_fill && isnan(value))
        return TL_ABSENT_IS_FILL;

    /* A mask or an orography that has no chunk at all is more likely lost than all sea. */
    const char *name = s->catalog->series[series].name;
    bool plausible = zarr->has_fill && value == 0 &&
                     tl_may_vanish(ctx, name, tl_array_text(s->variable, "units")) &&
                     (!tl_is_static(name) || tl_zarr_has_chunks(ctx, zarr));
    return plausible ? TL_ABSENT_IS_FILL : TL_ABSENT_IS_LOST;
}

/* The fields of the present variable that lie in lost chunks. */
typedef struct {
    size_t count;
    const char *first; /* the file of such a chunk */
    /* The latest field that was looked for, which answers for the next ones in the same chunks. */
    size_t chunk[TL_MAX_RANK];
    bool known, lost;
} losses;

static bool is_lost(tl_ctx *ctx, const scanner *s, size_t where, losses *l)
{
    const tl_array *variable = s->variable;
    tl_slab slab = slab_at(variable, &s->origin, where);
    for (int d = 0; d < variable->rank; d++) {
        l->known &= l->chunk[d] == slab.start[d] / variable->chunks[d];
        l->chunk[d] = slab.start[d] / variable->chunks[d];
    }

    if (!l->known) {
        tl_scope scope = tl_scope_open(ctx);
        const char *absent = tl_zarr_find_absent(ctx, variable->zarr, &slab);
        l->known = true;
        l->lost = absent;
        if (absent && !l->first)
            l->first = tl_format(&s->catalog->own, "%s", absent);
        tl_scope_close(ctx, scope);
    }
    l->count += l->lost;
    return l->lost;
}

/* Whether any of the present variable's `count` fields has all its chunks. */
static bool has_whole_field(tl_ctx *ctx, const scanner *s, size_t count)
{
    losses lost = {0};
    for (size_t where = 0; tl_ok(ctx) && where < count; where++)
        if (!is_lost(ctx, s, where, &lost))
            return true;
    return false;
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
        bool known, may_be_lost;
    } *named = tl_alloc(ctx, (size_t)n_names, sizeof *named);
    losses lost = {0};
    bool dated = s->roles[VALID].present || s->roles[REFERENCE].present;
    for (size_t where = 0; tl_ok(ctx) && where < (size_t)count; where++) {
        size_t index[TL_MAX_RANK] = {0};
        index_of(variable, &s->origin, where, index);
        size_t n = position(&naming, index);
        if (!named[n].known) {
            named[n].series = series_at(ctx, s, *q, index);
            s->origin.absence = absence_of(ctx, s, named[n].series);
            /* A variable without dates, or without a whole field, keeps them all: reading them fails. */
            named[n].may_be_lost =
                s->origin.absence == TL_ABSENT_IS_LOST && dated && has_whole_field(ctx, s, (size_t)count);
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
        if (tl_cf_date(s, q, index, &record) && !(named[n].may_be_lost && is_lost(ctx, s, where, &lost)))
            tl_add_record(ctx, s->catalog, named[n].series, record);
    }

    if (lost.count > 0)
        tl_note(ctx,
                "warning     %zu fields of %s lie in absent chunks, such as %s, so their dates are missing",
                lost.count, variable->name, lost.first);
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
    s->origin.along_grid = grid_axis(variable) ||
                           tl_array_number(variable, "GRIB_uvRelativeToGrid", 0, 0) == 1 ||
                           (tl_is_wrf(s->store, variable) && tl_wrf_along_grid(ctx, variable));
    find_lattice(ctx, s, &space);
    tl_cf_find_coordinates(ctx, s);
    keep_chunks(s);
    const char *units = tl_array_text(variable, "units");
    tl_identity q = {parameter ? parameter : described_parameter(ctx, s),
                     tl_equal(units, "unknown") ? "" : units, .level = level};
    find_component(ctx, variable, &q);
    tl_cf_find_period(ctx, s, &q);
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

/* Iris gives the variables of a file that share a name the endings _0, _1 and so on, which are no levels. */
static const char *without_number(tl_ctx *ctx, const tl_store *store, const tl_array *array)
{
    int number;
    const char *stem = tl_parameter_of(ctx, array->name, &number);
    bool has_predecessor = number > 0 && tl_store_array(store, tl_format(ctx, "%s_%d", stem, number - 1));
    bool numbered = number >= 0 && tl_equal(stem, tl_array_text(array, "standard_name")) &&
                    (number < 10 || has_predecessor);
    return numbered ? stem : array->name;
}

void tl_cf_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_store *store)
{
    if (tl_marks_in_attributes(store->attributes) && tl_passes_over_forecast(catalog))
        return;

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
            const char *detail, *parameter = tl_parameter_named(ctx, without_number(ctx, store, array),
                                                                tl_array_text(array, "long_name"), &level);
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
    tl_slab slab = slab_at(variable, origin, (size_t)where);
    variable->absence = origin->absence;
    variable->n_kept = origin->n_kept;
    tl_store_read(ctx, store, variable, &slab, values);
}
