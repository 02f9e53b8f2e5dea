/* The index, and the files that are open. */
#include "catalog/scan.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "catalog/fractions.h"

#include <stdlib.h>
#include <strings.h>

enum { MAX_RECORDS = 1 << 27, MAX_LATTICES = 64, MAX_OPEN = 256 };
enum { INPUTS, LATTICES, ORIGINS, SERIES };

struct tl_open_file {
    tl_ctx *ctx; /* owns what is open; NULL in a free slot */
    tl_open_input opened;
    int input;
    bool used;
};

static void close_file(tl_open_file *file)
{
    if (file->ctx)
        tl_ctx_close(file->ctx);
    free(file->ctx);
    file->ctx = NULL;
}

static void release(void *object)
{
    tl_catalog *catalog = object;
    for (size_t i = 0; i < MAX_OPEN; i++)
        close_file(&catalog->open[i]);
    for (size_t s = 0; s < catalog->n_series; s++)
        free(catalog->series[s].records);
    free(catalog->inputs);
    free(catalog->lattices);
    free(catalog->origins);
    free(catalog->series);
    tl_ctx_close(&catalog->own);
}

static const char *keep_text(tl_catalog *catalog, const char *text)
{
    return text ? tl_format(&catalog->own, "%s", text) : NULL;
}

static double *keep_numbers(tl_catalog *catalog, const double *numbers, size_t count)
{
    return numbers ? memcpy(TL_NEW(&catalog->own, double, count), numbers, count * sizeof *numbers)
                   : NULL;
}

static bool same_lattice(const tl_lattice *a, const tl_lattice *b)
{
    size_t bytes = a->count * sizeof(double);
    if (a->count != b->count || a->rows != b->rows || a->x_is_slow != b->x_is_slow ||
        a->x_falls != b->x_falls)
        return false;
    if (!a->latitudes || !b->latitudes)
        return a->latitudes == b->latitudes;
    return memcmp(a->latitudes, b->latitudes, bytes) == 0 && memcmp(a->longitudes, b->longitudes, bytes) == 0;
}

int tl_add_lattice(tl_ctx *ctx, tl_catalog *catalog, const tl_lattice *lattice)
{
    for (size_t i = 0; tl_ok(ctx) && i < catalog->n_lattices; i++)
        if (same_lattice(&catalog->lattices[i], lattice))
            return (int)i;
    if (!tl_require(ctx, catalog->n_lattices < MAX_LATTICES,
                    "the files have over %d grids; give those of one", MAX_LATTICES))
        return -1;
    catalog->lattices =
        tl_grow(catalog->lattices, &catalog->capacities[LATTICES], catalog->n_lattices + 1, sizeof *lattice);
    tl_lattice *kept = &catalog->lattices[catalog->n_lattices];
    *kept = *lattice;
    kept->latitudes = keep_numbers(catalog, lattice->latitudes, lattice->count);
    kept->longitudes = keep_numbers(catalog, lattice->longitudes, lattice->count);
    kept->problem = keep_text(catalog, lattice->problem);
    return (int)catalog->n_lattices++;
}

static void add_alias(tl_field_series *series, const char *alias)
{
    if (alias && *alias && !tl_equal(alias, series->name) && !tl_json_has(series->aliases, alias))
        json_array_append_new(series->aliases, json_string(alias));
}

static int new_series(tl_catalog *catalog, const tl_identity *identity, const char *name, const char *detail)
{
    catalog->series = tl_grow(catalog->series, &catalog->capacities[SERIES], catalog->n_series + 1,
                              sizeof(tl_field_series));
    tl_field_series *series = &catalog->series[catalog->n_series];
    *series = (tl_field_series){keep_text(catalog, name), keep_text(catalog, detail), *identity,
                                .aliases = tl_json_own(&catalog->own, json_array())};
    series->identity.parameter = keep_text(catalog, identity->parameter);
    series->identity.units = keep_text(catalog, identity->units);
    series->identity.vector = series->identity.problem = NULL;
    series->identity.originals[0] = series->identity.originals[1] = series->identity.level.label = NULL;
    return (int)catalog->n_series++;
}

/* Adds what this field says of its series to what the earlier ones did. */
static void merge_identity(tl_catalog *catalog, tl_identity *known, const tl_identity *q)
{
    known->unstated |= q->unstated;
    if (q->problem && !known->problem)
        known->problem = keep_text(catalog, q->problem);

    /* The two components also share their level and their process. */
    if (q->vector && !known->vector) {
        known->vector =
            tl_format(&catalog->own, "%s/%d/%g/%s/%d", q->vector, (int)q->level.kind, q->level.value,
                      q->level.label ? q->level.label : "", q->processed ? (int)q->process : -1);
        known->along_y = q->along_y;
    }
}

int tl_add_series(tl_ctx *ctx, tl_catalog *catalog, const tl_identity *identity)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *detail, *name = tl_short_name(ctx, identity->parameter, identity->level, &detail);
    /* The highest temperature of an hour is no temperature of an instant, even where there is none. */
    bool other_quantity =
        identity->processed && identity->process > TL_MEAN && tl_is_state(identity->parameter);
    if (other_quantity)
        name = tl_format(ctx, "%s_%s", name, tl_process_names[identity->process]);
    else if (identity->processed && !(identity->process == TL_SUM && tl_is_accumulation(name)))
        detail = tl_format(ctx, "%s%s%s", detail, *detail ? "_" : "", tl_process_names[identity->process]);
    const char *key = tl_format(ctx, "%s/%s", name, detail);
    const json_t *known = json_object_get(catalog->keys, key);
    int index = known ? (int)json_integer_value(known) : -1;
    if (!known && tl_require(ctx, catalog->n_series < TL_MAX_VARIABLES, "there are over %d variables",
                             TL_MAX_VARIABLES)) {
        index = new_series(catalog, identity, name, detail);
        tl_check(ctx, json_object_set_new(catalog->keys, key, json_integer(index)) == 0,
                 "the name of a variable is not valid UTF-8; rename it");
    }
    bool numbered = identity->level.kind == TL_PRESSURE_LEVEL || identity->level.kind == TL_MODEL_LEVEL;
    for (size_t i = 0; index >= 0 && i < TL_COUNT(identity->originals) && identity->originals[i]; i++) {
        const char *original = identity->originals[i];
        add_alias(&catalog->series[index], original);
        if (numbered && !strpbrk(original, "0123456789"))
            add_alias(&catalog->series[index], tl_format(ctx, "%s_%g", original, identity->level.value));
    }
    if (index >= 0)
        merge_identity(catalog, &catalog->series[index].identity, identity);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? index : -1;
}

int tl_add_origin(tl_ctx *ctx, tl_catalog *catalog, tl_origin origin, int series, const char *units)
{
    if (!tl_ok(ctx))
        return -1;
    tl_field_series *s = &catalog->series[series];
    origin.conversion = (tl_conversion){1, 0};
    origin.percent_of = tl_is_percent(units) ? series : -1;
    if (*units && !*s->identity.units)
        s->identity.units = keep_text(catalog, units);
    if (*units && !tl_equal(units, s->identity.units) &&
        !tl_require(ctx, tl_units_convert(ctx, units, s->identity.units, s->name, &origin.conversion),
                    "it has %s in %s, and an earlier file has it in %s; leave out one of them", s->name,
                    units, s->identity.units))
        return -1;
    for (size_t i = catalog->n_origins; i > 0 && catalog->origins[i - 1].input == origin.input; i--) {
        const tl_origin *o = &catalog->origins[i - 1];
        if (o->array == origin.array && o->lattice == origin.lattice && o->along_grid == origin.along_grid &&
            o->percent_of == origin.percent_of && o->absence == origin.absence &&
            o->conversion.scale == origin.conversion.scale &&
            o->conversion.offset == origin.conversion.offset)
            return (int)i - 1;
    }
    catalog->origins =
        tl_grow(catalog->origins, &catalog->capacities[ORIGINS], catalog->n_origins + 1, sizeof origin);
    catalog->origins[catalog->n_origins] = origin;
    return (int)catalog->n_origins++;
}

void tl_add_record(tl_ctx *ctx, tl_catalog *catalog, int series, tl_listing record)
{
    if (!tl_require(ctx, catalog->n_records++ < MAX_RECORDS, "there are over %d fields; give fewer files",
                    MAX_RECORDS))
        return;
    tl_field_series *s = &catalog->series[series];
    s->records = tl_grow(s->records, &s->capacity, s->count + 1, sizeof record);
    s->records[s->count++] = record;
}

int32_t tl_assumed_span(int64_t accumulated_over, const tl_listing *record)
{
    enum { DAY = 86400 };
    if (record->time == TL_TIMELESS)
        return 0;
    if (accumulated_over == TL_SINCE_START)
        return record->lead;
    if (accumulated_over == TL_SINCE_MIDNIGHT)
        return (int32_t)(((record->time - 1) % DAY + DAY) % DAY + 1);
    return (int32_t)accumulated_over;
}

bool tl_passes_over_forecast(tl_catalog *catalog)
{
    catalog->met_forecast = true;
    return !catalog->takes_forecasts;
}

static int compare_records(const void *one, const void *other)
{
    const tl_listing *a = one, *b = other;
    int64_t keys[][2] = {{a->time, b->time},   {a->member, b->member}, {a->lead, b->lead},
                         {a->span, b->span},   {a->rank, b->rank},     {a->origin, b->origin},
                         {a->where, b->where}, {a->part, b->part}};
    for (size_t i = 0; i < TL_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1])
            return TL_COMPARE(keys[i][0], keys[i][1]);
    return 0;
}

/* Drops series without records, and gives namesakes their details. */
static void finish(tl_ctx *ctx, tl_catalog *catalog)
{
    json_t *uses = tl_json_own(ctx, json_object());
    size_t kept = 0;
    for (tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        if (s->count == 0)
            continue;
        qsort(s->records, s->count, sizeof *s->records, compare_records);
        json_object_set_new(uses, s->name, json_boolean(json_object_get(uses, s->name)));
        catalog->series[kept++] = *s;
    }
    catalog->n_series = kept;
    for (tl_field_series *s = catalog->series; s < catalog->series + kept; s++) {
        const char *name = s->name;
        if (*s->detail && json_is_true(json_object_get(uses, name)))
            s->name = tl_format(&catalog->own, "%s_%s", name, s->detail);
        add_alias(s, name);
    }
}

/* Whether the file gave any field. */
static bool scan_input(tl_ctx *ctx, tl_catalog *catalog, int input)
{
    tl_scope scope = tl_scope_labelled(ctx, catalog->inputs[input].name);
    size_t before = catalog->n_records;
    catalog->met_forecast = false;
    tl_open_input file = tl_input_open(ctx, &catalog->inputs[input]);
    if (tl_ok(ctx) && file.store)
        tl_cf_scan(ctx, catalog, input, file.store);
    else if (tl_ok(ctx))
        tl_grib_scan(ctx, catalog, input, file);

    tl_check(ctx, catalog->n_records > before || (catalog->met_forecast && !catalog->takes_forecasts),
             "it has no field with dates and places that can be read; give variables with latitudes and "
             "longitudes, as the CF conventions have them");
    tl_scope_close(ctx, scope);
    return catalog->n_records > before;
}

/* Keeps the inputs that give fields. If none does, it leaves their list as it was, with a count of 0. */
static void scan_inputs(tl_ctx *ctx, tl_catalog *catalog)
{
    size_t kept = 0, n_forecasts = 0;
    const char *first_forecast = NULL;
    double noted = tl_clock();
    for (size_t i = 0; tl_ok(ctx) && i < catalog->n_inputs; i++) {
        tl_input input = catalog->inputs[i], displaced = catalog->inputs[kept];
        catalog->inputs[kept] = input;
        if (scan_input(ctx, catalog, (int)kept))
            kept++;
        else
            catalog->inputs[kept] = displaced;

        if (catalog->met_forecast && n_forecasts++ == 0)
            first_forecast = input.name;
        if (tl_clock() > noted + 5) {
            tl_note(ctx, "indexed     %zu of %zu files", i + 1, catalog->n_inputs);
            noted = tl_clock();
        }
    }
    catalog->n_inputs = kept;

    if (first_forecast && catalog->takes_forecasts)
        tl_note(ctx, "warning     %s holds tlkit's own forecasts, which are no analyses", first_forecast);
    else if (first_forecast && kept > 0)
        tl_note(ctx,
                "passed over tlkit's own forecasts, which are no analyses, in %zu of the files, such as %s",
                n_forecasts, first_forecast);
}

tl_catalog *tl_catalog_open(tl_ctx *ctx, const char *const *paths, size_t count, int64_t accumulated_over)
{
    tl_catalog *catalog = TL_NEW(ctx, tl_catalog, 1);
    catalog->open = TL_NEW(ctx, tl_open_file, MAX_OPEN);
    catalog->keys = tl_json_own(&catalog->own, json_object());
    catalog->accumulated_over = accumulated_over;
    tl_own(ctx, catalog, release);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        tl_add_inputs(ctx, catalog, paths[i]);
    size_t n_found = catalog->n_inputs;
    scan_inputs(ctx, catalog);

    if (tl_ok(ctx) && catalog->n_inputs == 0) {
        catalog->n_inputs = n_found;
        catalog->takes_forecasts = true;
        for (size_t i = 0; i < count; i++)
            catalog->stray_forecasts |=
                !tl_path_exists(paths[i]) || (tl_is_folder(paths[i]) && !tl_is_zarr(paths[i]));
        scan_inputs(ctx, catalog);
    }

    if (tl_ok(ctx) && catalog->series) {
        finish(ctx, catalog);
        tl_settle_percentages(ctx, catalog);
    }
    return tl_ok(ctx) ? catalog : NULL;
}

/* Where all slots are taken, the last one serves whatever else is read. */
static tl_open_file *open_file(tl_ctx *ctx, tl_catalog *catalog, int input)
{
    tl_open_file *slot = &catalog->open[MAX_OPEN - 1];
    for (tl_open_file *file = catalog->open + MAX_OPEN; file-- > catalog->open;) {
        if (file->ctx && file->input == input)
            return file;
        slot = file->ctx ? slot : file;
    }
    close_file(slot);
    *slot = (tl_open_file){tl_calloc(1, sizeof(tl_ctx)), .input = input};
    slot->opened = tl_input_open(slot->ctx, &catalog->inputs[input]);
    if (slot->opened.temporary)
        remove(slot->opened.temporary);
    if (tl_require(ctx, tl_ok(slot->ctx), "%s", slot->ctx->message))
        return slot;
    close_file(slot);
    return NULL;
}

void tl_catalog_read(tl_ctx *ctx, tl_catalog *catalog, const tl_listing *record, double *values)
{
    const tl_origin *origin = &catalog->origins[record->origin];
    size_t count = catalog->lattices[origin->lattice].count;
    tl_scope scope = tl_scope_labelled(ctx, catalog->inputs[origin->input].name);
    tl_open_file *file = tl_ok(ctx) ? open_file(ctx, catalog, origin->input) : NULL;
    if (file && file->opened.store)
        tl_cf_read(ctx, file->opened.store, origin, record->where, values);
    else if (file)
        tl_grib_read(ctx, file->opened.stream, record, count, values);
    if (file)
        file->used = true;
    for (size_t i = 0; tl_converts(origin->conversion) && i < count; i++)
        values[i] = values[i] * origin->conversion.scale + origin->conversion.offset;
    tl_scope_close(ctx, scope);
}

void tl_catalog_keep(tl_catalog *catalog, const tl_listing *record)
{
    for (tl_open_file *file = catalog->open; file < catalog->open + MAX_OPEN; file++)
        file->used |= file->ctx && file->input == catalog->origins[record->origin].input;
}

void tl_catalog_rest(tl_catalog *catalog)
{
    for (tl_open_file *file = catalog->open; file < catalog->open + MAX_OPEN; file++) {
        if (!file->used)
            close_file(file);
        file->used = false;
    }
}

bool tl_series_answers(const tl_field_series *series, const char *name)
{
    return strcasecmp(series->name, name) == 0 || tl_json_has(series->aliases, name) ||
           strcasecmp(series->identity.parameter, name) == 0;
}
