#include "catalog/cf.h"

#include "base/text.h"
#include "catalog/cf_habits.h"
#include "catalog/cf_period.h"
#include "catalog/cf_space.h"
#include "catalog/grids/cf_mend.h"
#include "catalog/grids/icon.h"
#include "catalog/grids/wrf_coordinates.h"
#include "catalog/wrf.h"
#include "formats/marks.h"
#include "producers/spellings.h"

#include <math.h>

enum { MAX_KEPT_BYTES = 256 << 20, MAX_KEPT_CHUNKS = 4096 };

typedef struct {
    tl_catalog *catalog;
    tl_store *store;
    const double **decoded; /* [array]: the values of the coordinates that have been read */
    json_t *owners;         /* from names to the indices of the arrays of this file that have them */
    size_t kept_bytes;

    /* Variables that follow each other mostly share their lattice. */
    tl_cf_space last_space;
    const char *last_slow; /* the name of the first dimension in space */

    /* Of the variable that is being scanned. */
    const tl_array *variable;
    tl_origin origin;
    tl_cf_axes axes;
    tl_cf_period period;
} scanner;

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
static void find_component(tl_ctx *ctx, const tl_store *store, const tl_array *variable,
                           tl_field_identity *identity)
{
    char axis = grid_axis(variable);
    if (!axis)
        axis = tl_wrf_coordinates_component(ctx, store, variable);
    if (!axis)
        return;

    char *shared = tl_lower(ctx, variable->name);
    for (char *letter = shared; *letter; letter++)
        if (strchr("uvxy", *letter))
            *letter = '?';
    identity->vector = shared;
    identity->along_y = axis == 'y';
}

/* The parameter of a variable whose name is not known, by its attributes. */
static const char *described_parameter(tl_ctx *ctx, const scanner *s)
{
    const char *grib = tl_array_text(s->variable, "GRIB_shortName"),
               *standard =
                   tl_spellings_standard(s->catalog->tables, tl_array_text(s->variable, "standard_name"));
    bool leveled = s->axes.roles[TL_CF_PRESSURE].present || s->axes.roles[TL_CF_HEIGHT].present ||
                   s->axes.roles[TL_CF_MODEL_LEVEL].present;
    if (*grib && !tl_among(grib, "unknown ~"))
        return grib;
    if (standard && (leveled || !tl_is_upper_air(standard) || grid_axis(s->variable)))
        return standard;
    return tl_format(ctx, "%s", s->variable->name);
}

/* The level of the field at `index`. xarray gives a scalar coordinate to all variables of a file, whichever
 * it came with, so one counts only for a variable that needs a level. */
static tl_level level_at(const scanner *s, const tl_field_identity *identity, const size_t *index)
{
    static const tl_level_kind kinds[] = {[TL_CF_PRESSURE] = TL_PRESSURE_LEVEL,
                                          [TL_CF_HEIGHT] = TL_HEIGHT_LEVEL,
                                          [TL_CF_MODEL_LEVEL] = TL_MODEL_LEVEL};
    bool needs_level = identity->level.kind == TL_SINGLE_LEVEL && tl_is_upper_air(identity->parameter) &&
                       !tl_equal(tl_array_text(s->variable, "GRIB_typeOfLevel"), "surface");

    tl_level level = identity->level;
    for (tl_cf_role r = TL_CF_MODEL_LEVEL; r >= TL_CF_PRESSURE; r--) {
        const tl_cf_coordinate *coordinate = &s->axes.roles[r];
        if (!coordinate->present)
            continue;
        tl_level stated = {.kind = kinds[r], .value = tl_cf_axes_value(coordinate, index, 0)};
        if (coordinate->array->rank > 0)
            return stated;

        /* A name such as t_100 does not say which kind of level it has. */
        bool is_in_name = identity->level.kind == TL_PRESSURE_LEVEL && r == TL_CF_MODEL_LEVEL &&
                          stated.value == identity->level.value;
        if (needs_level || is_in_name)
            level = stated;
    }
    return level;
}

/* What the axes without a role add to a name, such as "_depth2". `except` is a dimension, or "". */
static const char *suffix_at(tl_ctx *ctx, const scanner *s, const size_t *index, const char *except)
{
    const char *suffix = "";
    for (int d = 0; d < s->variable->rank; d++)
        if (s->axes.others[d].present && !tl_equal(s->variable->dimensions[d], except))
            suffix = tl_format(ctx, "%s_%s%g", suffix, s->variable->dimensions[d],
                               tl_cf_axes_value(&s->axes.others[d], index, 0));
    return suffix;
}

/* Makes the name that the identity has without the tables the present variable's. Returns false if another
 * variable of this file has it. */
static bool claim(tl_ctx *ctx, scanner *s, const tl_field_identity *identity)
{
    const char *key = tl_index_key(ctx, identity);
    const json_t *owner = json_object_get(s->owners, key);
    if (!owner)
        json_object_set_new_nocheck(s->owners, key, json_integer(s->origin.array));
    return !owner || json_integer_value(owner) == s->origin.array;
}

/* The level of the field at `index` along an axis that a table says to count metres above the ground. NULL if
 * the variable has no such axis. */
static const tl_level *height_at(tl_ctx *ctx, const scanner *s, const char *dimension, const size_t *index)
{
    int axis = dimension ? tl_array_axis(s->variable, dimension) : -1;
    const tl_array *heights = axis >= 0 ? tl_store_array(s->store, dimension) : NULL;
    if (!heights || heights->rank != 1 || heights->shape[0] != s->variable->shape[axis])
        return NULL;
    const double *metres = tl_store_read_all(ctx, s->store, heights);
    return metres ? tl_duplicate(ctx, &(tl_level){.kind = TL_HEIGHT_LEVEL, .value = metres[index[axis]]}, 1,
                                 sizeof(tl_level))
                  : NULL;
}

/* What the tables say of the field at `index`. The identity's parameter is still without any suffix, and the
 * result's has it. */
static tl_habit habit_at(tl_ctx *ctx, const scanner *s, tl_field_identity identity, const size_t *index)
{
    tl_habit habit = tl_cf_habits_of(ctx, s->catalog->tables, s->store, &s->axes, &identity);
    const tl_level *height = height_at(ctx, s, habit.height_axis, index);
    if (height) {
        identity.level = *height;
        habit = tl_cf_habits_of(ctx, s->catalog->tables, s->store, &s->axes, &identity);
        habit.level = habit.level ? habit.level : height;
        habit.parameter = habit.parameter ? habit.parameter : identity.parameter;
    }
    if (habit.parameter)
        habit.parameter =
            tl_format(ctx, "%s%s", habit.parameter,
                      suffix_at(ctx, s, index, height && habit.height_axis ? habit.height_axis : ""));
    return habit;
}

/* What the field at `index` is. Two variables of a file are never one series: the later keeps its own name.
 */
static tl_field_identity identity_at(tl_ctx *ctx, scanner *s, tl_field_identity identity, const size_t *index)
{
    identity.level = level_at(s, &identity, index);
    identity.originals[0] = s->variable->name;
    tl_habit habit = habit_at(ctx, s, identity, index);

    const char *suffix = suffix_at(ctx, s, index, "");
    identity.parameter = tl_format(ctx, "%s%s", identity.parameter, suffix);
    if (identity.vector)
        identity.vector = tl_format(ctx, "%s%s", identity.vector, suffix);

    if (!claim(ctx, s, &identity)) {
        identity.parameter = tl_format(ctx, "%s%s", s->variable->name, suffix);
        /* A level that came from the name is still in it. */
        if (identity.level.kind == TL_PRESSURE_LEVEL && !s->axes.roles[TL_CF_PRESSURE].present)
            identity.level.kind = TL_SINGLE_LEVEL;
        claim(ctx, s, &identity);
    }
    tl_series_apply_habit(ctx, &identity, &habit);
    return identity;
}

/* Sets index[axis] for the field with the flat index `where`. The axes in space get 0. */
static void index_of(const tl_array *variable, const tl_origin *origin, size_t where, size_t *index)
{
    for (int d = variable->rank - 1; d >= 0; d--) {
        size_t length = tl_cf_axes_in_space(origin->axes, d) ? 1 : variable->shape[d];
        index[d] = where % length;
        where /= length;
    }
}

/* Where chunks hold several fields, those of one date are kept, so that the next fields find them. */
static void keep_chunks(scanner *s)
{
    const tl_array *variable = s->variable;
    double per_date = 1, chunk_bytes = (double)tl_dtype_size(variable->type);
    bool shared = false;
    for (int d = 0; d < variable->rank && variable->chunks[d]; d++) {
        shared |= !tl_cf_axes_in_space(s->origin.axes, d) && variable->chunks[d] > 1;
        chunk_bytes *= (double)variable->chunks[d];
        if (!tl_cf_axes_vary(&s->axes, TL_CF_VALID_TIME, TL_CF_STEP, d))
            per_date *= ceil((double)variable->shape[d] / (double)variable->chunks[d]);
    }

    double affordable = fmin(MAX_KEPT_CHUNKS, floor(MAX_KEPT_BYTES / chunk_bytes));
    s->origin.n_kept = shared ? (size_t)fmax(fmin(per_date, affordable), 1) : 0;
    s->kept_bytes += (size_t)fmin((double)s->origin.n_kept * chunk_bytes, 0x1p40);
}

static tl_slab slab_at(const tl_array *variable, const tl_origin *origin, size_t where)
{
    tl_slab slab = {0};
    index_of(variable, origin, where, slab.start);
    for (int d = 0; d < variable->rank; d++)
        slab.count[d] = tl_cf_axes_in_space(origin->axes, d) ? variable->shape[d] : 1;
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
    bool known, is_lost;
} losses;

static bool is_lost(tl_ctx *ctx, const scanner *s, size_t where, losses *lost)
{
    const tl_array *variable = s->variable;
    tl_slab slab = slab_at(variable, &s->origin, where);
    for (int d = 0; d < variable->rank; d++) {
        lost->known &= lost->chunk[d] == slab.start[d] / variable->chunks[d];
        lost->chunk[d] = slab.start[d] / variable->chunks[d];
    }

    if (!lost->known) {
        tl_scope scope = tl_scope_open(ctx);
        const char *absent = tl_zarr_find_absent(ctx, variable->zarr, &slab);
        lost->known = true;
        lost->is_lost = absent;
        if (absent && !lost->first)
            lost->first = tl_format(&s->catalog->own, "%s", absent);
        tl_scope_close(ctx, scope);
    }
    lost->count += lost->is_lost;
    return lost->is_lost;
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

/* The fields of a variable that share a name: those of one level, and of one entry of each other axis. */
typedef struct {
    bool known;
    int series, origin;
    bool may_be_lost; /* a field in an absent chunk is left out */
} field_group;

/* The number of the present variable's fields. It is a double, since the product could overflow. */
static double count_fields(const scanner *s)
{
    double count = 1;
    for (int d = 0; d < s->variable->rank; d++)
        if (!tl_cf_axes_in_space(s->origin.axes, d))
            count *= (double)s->variable->shape[d];
    return count;
}

/* Returns the number of groups, and gives `numbering` the strides that lead from a field to its group. */
static double count_groups(const scanner *s, tl_cf_coordinate *numbering)
{
    double count = 1;
    for (int d = 0; d < s->variable->rank; d++) {
        if (s->axes.others[d].present || tl_cf_axes_vary(&s->axes, TL_CF_PRESSURE, TL_CF_MODEL_LEVEL, d)) {
            numbering->strides[d] = (size_t)fmin(count, TL_MAX_VARIABLES);
            count *= (double)s->variable->shape[d];
        }
    }
    return count;
}

/* Enters the group of the field at `index` into the catalog. */
static field_group add_group(tl_ctx *ctx, scanner *s, const tl_field_identity *identity, const size_t *index)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_field_identity own = identity_at(ctx, s, *identity, index);
    field_group group = {.known = true, .series = tl_index_add_series(ctx, s->catalog, &own)};
    s->origin.absence = absence_of(ctx, s, group.series);

    /* A variable without dates, or without a whole field, keeps all its fields, and reading them fails. */
    bool dated = s->axes.roles[TL_CF_VALID_TIME].present || s->axes.roles[TL_CF_REFERENCE_TIME].present;
    group.may_be_lost =
        s->origin.absence == TL_ABSENT_IS_LOST && dated && has_whole_field(ctx, s, (size_t)count_fields(s));
    group.origin = tl_index_add_origin(ctx, s->catalog, s->origin, group.series, own.units);
    tl_scope_close(ctx, scope);
    return group;
}

static void set_member_and_version(tl_ctx *ctx, const scanner *s, const size_t *index,
                                   tl_field_record *record)
{
    double member = tl_cf_axes_value(&s->axes.roles[TL_CF_MEMBER], index, 0);
    if (tl_require(ctx, member >= 0 && member <= UINT16_MAX, "%s has a member numbered %g", s->variable->name,
                   member))
        record->member = (uint16_t)member;
    record->rank =
        (uint8_t)fmin(fmax(tl_cf_axes_value(&s->axes.roles[TL_CF_VERSION], index, 0), 0), UINT8_MAX);
}

static void add_records(tl_ctx *ctx, scanner *s, const tl_field_identity *identity)
{
    const tl_array *variable = s->variable;
    tl_cf_coordinate numbering = {0};
    double n_fields = count_fields(s), n_groups = count_groups(s, &numbering);
    if (!tl_require(ctx, n_fields <= TL_MAX_LENGTH && n_groups <= TL_MAX_VARIABLES,
                    "%s has over %d fields, or over %d levels", variable->name, TL_MAX_LENGTH,
                    TL_MAX_VARIABLES))
        return;

    field_group *groups = TL_NEW(ctx, field_group, (size_t)n_groups);
    losses lost = {0};
    for (size_t where = 0; tl_ok(ctx) && where < (size_t)n_fields; where++) {
        size_t index[TL_MAX_RANK] = {0};
        index_of(variable, &s->origin, where, index);
        field_group *group = &groups[tl_cf_axes_position(&numbering, index)];
        if (!group->known)
            *group = add_group(ctx, s, identity, index);

        tl_field_record record = {.where = (int64_t)where, .origin = group->origin};
        set_member_and_version(ctx, s, index, &record);
        if (!tl_cf_period_date(&s->axes, s->period, identity, index, &record))
            continue;
        if (!group->may_be_lost || !is_lost(ctx, s, where, &lost))
            tl_index_add_record(ctx, s->catalog, group->series, record);
    }

    if (lost.count > 0)
        tl_note(ctx,
                "warning     %zu fields of %s lie in absent chunks, such as %s, so their dates are missing",
                lost.count, variable->name, lost.first);
}

/* Returns its index in the catalog. A map is projected only once, however many files have it. */
static int add_lattice(tl_ctx *ctx, const scanner *s, const tl_cf_space *space)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *key = space->projected
                          ? tl_format(ctx, "/%s", tl_cf_space_map_hash(ctx, s->store, s->variable, space))
                          : NULL;
    const json_t *known = key ? json_object_get(s->catalog->keys, key) : NULL;
    int index = (int)json_integer_value(known);
    if (!known) {
        tl_lattice lattice = tl_cf_space_lattice(ctx, s->store, s->variable, space);
        index = tl_index_add_lattice(ctx, s->catalog, &lattice);
    }
    if (key && !known)
        json_object_set_new(s->catalog->keys, key, json_integer(index));
    tl_scope_close(ctx, scope);
    return index;
}

static void find_lattice(tl_ctx *ctx, scanner *s, const tl_cf_space *space)
{
    const char *slow = space->axes[0] >= 0 ? s->variable->dimensions[space->axes[0]] : "";
    const tl_cf_space *last = &s->last_space;
    bool same = space->north == last->north && space->east == last->east && space->mapping == last->mapping &&
                tl_equal(slow, s->last_slow);
    if (!same)
        s->origin.lattice = add_lattice(ctx, s, space);

    s->last_space = *space;
    s->last_slow = slow;
    memcpy(s->origin.axes, space->axes, sizeof space->axes);
}

/* parameter: NULL if the variable's name does not give it. */
static void scan_variable(tl_ctx *ctx, scanner *s, const tl_array *variable, const char *parameter,
                          tl_level level)
{
    tl_cf_space space = tl_cf_space_find(s->store, variable);
    if (!tl_cf_space_is_field(&space))
        return;

    s->variable = variable;
    s->origin.array = (int)(variable - s->store->arrays);
    s->origin.along_grid = grid_axis(variable) ||
                           tl_array_number(variable, "GRIB_uvRelativeToGrid", 0, 0) == 1 ||
                           (tl_wrf_is_output(s->store, variable) && tl_wrf_along_grid(ctx, variable));
    find_lattice(ctx, s, &space);
    s->axes = tl_cf_axes_read(ctx, s->store, variable, space.axes, s->decoded);
    keep_chunks(s);

    const char *units = tl_array_text(variable, "units");
    tl_field_identity identity = {.parameter = parameter ? parameter : described_parameter(ctx, s),
                                  .units = tl_equal(units, "unknown") ? "" : units,
                                  .level = level};
    find_component(ctx, s->store, variable, &identity);

    /* The period and the axes of vectors are those of the whole variable, so its first field tells them. */
    const size_t first[TL_MAX_RANK] = {0};
    tl_field_identity of_first = identity;
    if (!tl_ok(ctx) || count_fields(s) == 0)
        return;
    of_first.level = level_at(s, &identity, first);
    tl_habit habit = habit_at(ctx, s, of_first, first);
    if (habit.axes)
        s->origin.along_grid = habit.axes == TL_AXES_OF_GRID;
    s->period = tl_cf_period_find(ctx, s->store, &s->axes, &habit, s->catalog->accumulated_over, &identity);
    add_records(ctx, s, &identity);
}

/* Coordinates and bounds are no fields. */
static bool describes_another(const tl_store *store, const tl_array *array)
{
    for (const tl_array *other = store->arrays; other < store->arrays + store->count; other++)
        if (tl_among(array->name, tl_array_text(other, "coordinates")) ||
            tl_equal(array->name, tl_array_text(other, "bounds")))
            return true;
    return array->borrowed || array->rank == 0 || tl_array_axis(array, array->name) >= 0;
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

/* Variables are scanned in this order, since the first that leads to a short name gets it. */
typedef enum { HAS_SHORT_NAME, HAS_KNOWN_NAME, HAS_OTHER_NAME, NAME_KINDS } name_kind;

static void scan_variables(tl_ctx *ctx, scanner *s, name_kind wanted)
{
    const tl_store *store = s->store;
    for (const tl_array *array = store->arrays; tl_ok(ctx) && array < store->arrays + store->count; array++) {
        tl_level level = {0};
        const char *parameter =
            tl_spellings_parameter(ctx, s->catalog->tables, without_number(ctx, store, array),
                                   tl_array_text(array, "long_name"), &level);

        name_kind kind = HAS_OTHER_NAME;
        const char *detail;
        if (parameter)
            kind = tl_equal(tl_short_name(ctx, parameter, level, &detail), array->name) ? HAS_SHORT_NAME
                                                                                        : HAS_KNOWN_NAME;
        if (kind == wanted && !describes_another(store, array))
            scan_variable(ctx, s, array, parameter, level);
    }
}

void tl_cf_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_store *store)
{
    if (tl_marks_in_attributes(store->attributes) && tl_index_passes_over_forecast(catalog))
        return;

    if (tl_icon_offer_store(ctx, catalog, store))
        return;
    store = tl_cf_mend(ctx, store);

    scanner s = {.catalog = catalog,
                 .store = store,
                 .decoded = TL_NEW(ctx, const double *, store->count),
                 .owners = tl_json_own(ctx, json_object()),
                 .last_slow = "",
                 .origin.input = input};
    for (name_kind kind = 0; kind < NAME_KINDS; kind++)
        scan_variables(ctx, &s, kind);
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

    size_t count = tl_ok(ctx) ? 1 : 0;
    for (int d = 0; d < variable->rank; d++)
        count *= slab.count[d];
    tl_wrf_coordinates_mask(store, variable, values, count);
}

void tl_cf_ahead(tl_ctx *ctx, const tl_store *store, const tl_origin *origin, int64_t where)
{
    const tl_array *variable = (size_t)origin->array < store->count ? &store->arrays[origin->array] : NULL;
    if (variable && variable->zarr) {
        tl_slab slab = slab_at(variable, origin, (size_t)where);
        tl_zarr_ahead(ctx, variable->zarr, &slab, NULL);
    }
}
