#include "catalog/index.h"

#include "base/text.h"
#include "catalog/fractions.h"

#include <stdlib.h>

enum { MAX_INPUTS = 1 << 22, MAX_RECORDS = 1 << 27, MAX_LATTICES = 64 };

static const char *keep_text(tl_catalog *catalog, const char *text)
{
    return text ? tl_format(&catalog->own, "%s", text) : NULL;
}

static double *keep_numbers(tl_catalog *catalog, const double *numbers, size_t count)
{
    return numbers ? memcpy(TL_NEW(&catalog->own, double, count), numbers, count * sizeof *numbers)
                   : NULL;
}

void tl_index_add_input(tl_ctx *ctx, tl_catalog *catalog, tl_input input)
{
    if (!tl_require(ctx, catalog->n_inputs < MAX_INPUTS, "there are over %d files", MAX_INPUTS))
        return;

    input.path = keep_text(catalog, input.path);
    input.name = tl_equal(input.name, input.path) ? input.path : keep_text(catalog, input.name);
    input.group = *input.group ? keep_text(catalog, input.group) : "";
    catalog->inputs =
        tl_grow(catalog->inputs, &catalog->capacity.inputs, catalog->n_inputs + 1, sizeof input);
    catalog->inputs[catalog->n_inputs++] = input;
}

static bool same_map(const tl_lattice *a, const tl_lattice *b)
{
    bool same_mapping = a->mapping == b->mapping || json_equal(a->mapping, b->mapping);
    return same_mapping && a->first.x == b->first.x && a->first.y == b->first.y && a->step.x == b->step.x &&
           a->step.y == b->step.y;
}

static bool same_lattice(const tl_lattice *a, const tl_lattice *b)
{
    if (a->count != b->count || a->rows != b->rows || a->x_is_slow != b->x_is_slow ||
        a->x_falls != b->x_falls)
        return false;
    if (a->uuid || b->uuid)
        return a->uuid && b->uuid && tl_equal(a->uuid, b->uuid);
    if (!a->latitudes || !b->latitudes)
        return a->latitudes == b->latitudes && same_map(a, b);

    size_t bytes = a->count * sizeof(double);
    return memcmp(a->latitudes, b->latitudes, bytes) == 0 && memcmp(a->longitudes, b->longitudes, bytes) == 0;
}

int tl_index_add_lattice(tl_ctx *ctx, tl_catalog *catalog, const tl_lattice *lattice)
{
    for (size_t i = 0; tl_ok(ctx) && i < catalog->n_lattices; i++)
        if (same_lattice(&catalog->lattices[i], lattice))
            return (int)i;
    if (!tl_require(ctx, catalog->n_lattices < MAX_LATTICES,
                    "the files have over %d grids; give those of one", MAX_LATTICES))
        return -1;

    tl_lattice kept = *lattice;
    kept.latitudes = keep_numbers(catalog, lattice->latitudes, lattice->count);
    kept.longitudes = keep_numbers(catalog, lattice->longitudes, lattice->count);
    kept.problem = keep_text(catalog, lattice->problem);
    kept.uuid = keep_text(catalog, lattice->uuid);
    kept.mapping = tl_json_own(&catalog->own, json_deep_copy(lattice->mapping));

    catalog->lattices =
        tl_grow(catalog->lattices, &catalog->capacity.lattices, catalog->n_lattices + 1, sizeof kept);
    catalog->lattices[catalog->n_lattices] = kept;
    return (int)catalog->n_lattices++;
}

typedef struct {
    const char *name, *detail;
} series_name;

static series_name name_of(tl_ctx *ctx, const tl_field_identity *identity)
{
    const char *detail, *name = tl_short_name(ctx, identity->parameter, identity->level, &detail);
    if (!identity->processed || (identity->process == TL_SUM && tl_is_accumulation(name)))
        return (series_name){name, detail};

    /* The highest temperature of an hour never stands in for the temperature of an instant. */
    const char *process = tl_process_names[identity->process];
    if (identity->process > TL_MEAN && tl_is_state(identity->parameter))
        return (series_name){tl_format(ctx, "%s_%s", name, process), detail};
    return (series_name){name, tl_format(ctx, "%s%s%s", detail, *detail ? "_" : "", process)};
}

static series_name former_name_of(tl_ctx *ctx, tl_field_identity identity)
{
    if (identity.former.parameter) {
        identity.parameter = identity.former.parameter;
        identity.level = identity.former.level;
    }
    return name_of(ctx, &identity);
}

const char *tl_index_key(tl_ctx *ctx, const tl_field_identity *identity)
{
    series_name name = name_of(ctx, identity), former = former_name_of(ctx, *identity);
    return tl_format(ctx, "%s/%s/%s/%s", name.name, name.detail, former.name, former.detail);
}

static int append_series(tl_catalog *catalog, const tl_field_identity *identity, series_name name,
                         series_name former)
{
    tl_field_series series = {.name = keep_text(catalog, name.name),
                              .detail = keep_text(catalog, name.detail),
                              .former_name = keep_text(catalog, former.name),
                              .former_detail = keep_text(catalog, former.detail),
                              .identity = *identity,
                              .aliases = tl_json_own(&catalog->own, json_array())};

    /* The identity's texts belong to the file's scope. */
    series.identity.parameter = keep_text(catalog, identity->parameter);
    series.identity.units = keep_text(catalog, identity->units);
    series.identity.former.parameter = keep_text(catalog, identity->former.parameter);
    series.identity.former.units = keep_text(catalog, identity->former.units);
    series.identity.former.level.label = NULL;
    series.identity.vector = series.identity.problem = series.identity.level.label = NULL;
    series.identity.originals[0] = series.identity.originals[1] = NULL;

    catalog->series =
        tl_grow(catalog->series, &catalog->capacity.series, catalog->n_series + 1, sizeof series);
    catalog->series[catalog->n_series] = series;
    return (int)catalog->n_series++;
}

static int find_or_append_series(tl_ctx *ctx, tl_catalog *catalog, const tl_field_identity *identity)
{
    const char *key = tl_index_key(ctx, identity);
    const json_t *known = json_object_get(catalog->keys, key);
    if (known)
        return (int)json_integer_value(known);
    if (!tl_require(ctx, catalog->n_series < TL_MAX_VARIABLES, "there are over %d variables",
                    TL_MAX_VARIABLES))
        return -1;

    int index = append_series(catalog, identity, name_of(ctx, identity), former_name_of(ctx, *identity));
    tl_check(ctx, json_object_set_new(catalog->keys, key, json_integer(index)) == 0,
             "the name of a variable is not valid UTF-8; rename it");
    return index;
}

static void add_original_names(tl_ctx *ctx, tl_field_series *series, const tl_field_identity *identity)
{
    bool numbered = identity->level.kind == TL_PRESSURE_LEVEL || identity->level.kind == TL_MODEL_LEVEL;
    for (size_t i = 0; i < TL_COUNT(identity->originals) && identity->originals[i]; i++) {
        const char *original = identity->originals[i];
        if (!tl_series_would_mislead(series, original))
            tl_series_add_alias(series, original);
        if (!numbered || strpbrk(original, "0123456789"))
            continue;
        const char *with_level = tl_format(ctx, "%s_%g", original, identity->level.value);
        if (!tl_series_would_mislead(series, with_level))
            tl_series_add_alias(series, with_level);
    }
}

/* Adds what a field says of its series to what the earlier ones did. */
static void merge_identity(tl_catalog *catalog, tl_field_identity *known, const tl_field_identity *field)
{
    known->unstated |= field->unstated;
    if (field->problem && !known->problem)
        known->problem = keep_text(catalog, field->problem);

    /* The two components also share their level and their process. */
    if (field->vector && !known->vector) {
        const tl_level *level = &field->level;
        known->vector =
            tl_format(&catalog->own, "%s/%d/%g/%s/%d", field->vector, (int)level->kind, level->value,
                      level->label ? level->label : "", field->processed ? (int)field->process : -1);
        known->along_y = field->along_y;
    }
}

int tl_index_add_series(tl_ctx *ctx, tl_catalog *catalog, const tl_field_identity *identity)
{
    tl_scope scope = tl_scope_open(ctx);
    int index = find_or_append_series(ctx, catalog, identity);
    if (index >= 0) {
        add_original_names(ctx, &catalog->series[index], identity);
        merge_identity(catalog, &catalog->series[index].identity, identity);
    }
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? index : -1;
}

/* Of two origins in one input. */
static bool same_origin(const tl_origin *a, const tl_origin *b)
{
    return a->array == b->array && a->lattice == b->lattice && a->along_grid == b->along_grid &&
           a->percent_of == b->percent_of && a->absence == b->absence &&
           a->conversion.scale == b->conversion.scale && a->conversion.offset == b->conversion.offset;
}

/* A series has the first units that any of its fields states. */
static tl_conversion conversion_to(tl_ctx *ctx, tl_catalog *catalog, tl_field_series *series,
                                   const char *units)
{
    if (*units && !*series->identity.units)
        series->identity.units = keep_text(catalog, units);

    tl_conversion conversion = {.scale = 1};
    if (*units && !tl_equal(units, series->identity.units))
        tl_check(ctx, tl_units_convert(ctx, units, series->identity.units, series->name, &conversion),
                 "it has %s in %s, and an earlier file has it in %s; leave out one of them", series->name,
                 units, series->identity.units);
    return conversion;
}

int tl_index_add_origin(tl_ctx *ctx, tl_catalog *catalog, tl_origin origin, int series, const char *units)
{
    if (!tl_ok(ctx))
        return -1;
    origin.percent_of = tl_fractions_is_percent(units) ? series : -1;
    origin.conversion = conversion_to(ctx, catalog, &catalog->series[series], units);
    if (!tl_ok(ctx))
        return -1;

    /* The origins of the present input are the last ones. */
    for (size_t i = catalog->n_origins; i > 0 && catalog->origins[i - 1].input == origin.input; i--)
        if (same_origin(&catalog->origins[i - 1], &origin))
            return (int)i - 1;
    return tl_index_append_origin(catalog, origin);
}

int tl_index_append_origin(tl_catalog *catalog, tl_origin origin)
{
    catalog->origins =
        tl_grow(catalog->origins, &catalog->capacity.origins, catalog->n_origins + 1, sizeof origin);
    catalog->origins[catalog->n_origins] = origin;
    return (int)catalog->n_origins++;
}

void tl_index_add_record(tl_ctx *ctx, tl_catalog *catalog, int series, tl_field_record record)
{
    if (!tl_require(ctx, catalog->n_records < MAX_RECORDS, "there are over %d fields; give fewer files",
                    MAX_RECORDS))
        return;

    tl_field_series *s = &catalog->series[series];
    s->records = tl_grow(s->records, &s->capacity, s->count + 1, sizeof record);
    s->records[s->count++] = record;
    catalog->n_records++;
}

bool tl_index_passes_over_forecast(tl_catalog *catalog)
{
    catalog->met_forecast = true;
    return !catalog->takes_forecasts;
}

void tl_index_finish(tl_catalog *catalog)
{
    size_t kept = 0;
    for (tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        if (s->count == 0)
            continue;
        tl_series_sort(s);
        catalog->series[kept++] = *s;
    }
    catalog->n_series = kept;
}

void tl_index_release(tl_catalog *catalog)
{
    for (size_t s = 0; s < catalog->n_series; s++)
        free(catalog->series[s].records);
    free(catalog->inputs);
    free(catalog->place_inputs);
    free(catalog->lattices);
    free(catalog->origins);
    free(catalog->series);
    tl_ctx_close(&catalog->own);
}
