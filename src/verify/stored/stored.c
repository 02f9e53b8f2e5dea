#include "verify/stored/stored.h"

#include "base/lists.h"
#include "dataset/derived/derivation.h"
#include "dataset/from_files.h"
#include "dataset/plausible.h"
#include "dataset/statistics.h"
#include "dataset/wind_axes.h"
#include "verify/stored/periods.h"
#include "verify/stored/records.h"

#include <stdlib.h>

/* The fields on one grid. The catalog's series show the records of the selected start alone, so that the
 * dataset reads that forecast and no other. */
struct tl_stored_part {
    tl_catalog catalog;
    tl_field_series *whole; /* [series], with the records of all starts */
    const tl_dataset *dataset;
    const tl_part *points;
    int *fields; /* [variable]: the dataset's field, or the first that it is derived from; or -1 */
    const tl_derivation **derivations; /* [variable]; NULL for one that is stored */
    float *values;                     /* [point of the dataset] */
    char *scratch;
};

/* Selecting a start */

/* Lists the numbers of the members that the selected records have, and returns how many there are. */
static int list_members(const tl_stored_part *part, int *numbers)
{
    const tl_from_files *files = tl_from_files_of(part->dataset);
    uint64_t seen[(UINT16_MAX + 1) / 64] = {0};
    for (const tl_file_field *f = files->fields; f < files->fields + part->dataset->n_fields; f++)
        for (size_t i = 0; f->series && !f->constant && f->only_member < 0 && i < f->series->count; i++)
            seen[f->series->records[i].member / 64] |= (uint64_t)1 << f->series->records[i].member % 64;

    int count = 0;
    for (int word = 0; word < (int)TL_COUNT(seen); word++)
        for (int bit = 0; seen[word] && bit < 64 && count < TL_MAX_MEMBERS; bit++)
            if (seen[word] >> bit & 1)
                numbers[count++] = word * 64 + bit;
    return TL_MAX(count, 1);
}

/* Each start has members of its own, since a lagged ensemble numbers them through the day. */
static void select_start(tl_stored *stored, int64_t start)
{
    if (stored->selected == start)
        return;
    stored->selected = start;
    stored->members_of_selected = TL_MAX_MEMBERS;

    for (tl_stored_part *part = stored->parts; part < stored->parts + stored->n_parts; part++) {
        for (size_t s = 0; s < part->catalog.n_series; s++) {
            const tl_field_series *whole = &part->whole[s];
            if (tl_stored_records_are_static(whole))
                continue;
            size_t first = tl_stored_records_find(whole, start);
            part->catalog.series[s].records = whole->records + first;
            part->catalog.series[s].count = tl_stored_records_find(whole, start + 1) - first;
        }
        int members = list_members(part, tl_from_files_of(part->dataset)->members);
        stored->members_of_selected = TL_MIN(stored->members_of_selected, members);
    }
}

/* Reading */

static bool part_has(const tl_stored_part *part, tl_stored_field field, size_t member)
{
    const tl_derivation *derivation = part->derivations[field.variable];
    for (size_t s = 0; s < (derivation ? derivation->n_sources : 1); s++) {
        int index = derivation ? derivation->sources[s].field : part->fields[field.variable];
        if (index >= 0 && !tl_from_files_has_field(part->dataset, (size_t)index, field.start + field.lead,
                                                   member, field.period))
            return false;
    }
    return true;
}

bool tl_stored_has(tl_stored *stored, tl_stored_field field)
{
    select_start(stored, field.start);
    if (stored->members_of_selected < stored->members)
        return false;

    for (const tl_stored_part *part = stored->parts; part < stored->parts + stored->n_parts; part++)
        for (size_t m = 0; m < (size_t)stored->members; m++)
            if (!part_has(part, field, m))
                return false;
    return true;
}

/* `index` is that of the dataset's field. values: [point of the part's dataset] */
static void read_field(tl_ctx *ctx, const tl_stored_part *part, int index, tl_stored_field field, int member,
                       float *values)
{
    tl_from_files_read_field(ctx, part->dataset, (size_t)index, field.start + field.lead, (size_t)member,
                             field.period, values, part->scratch);
}

static void read_derived(tl_ctx *ctx, const tl_stored_part *part, tl_stored_field field, int member,
                         float *values)
{
    const tl_derivation *derivation = part->derivations[field.variable];
    const float *sources[TL_MAX_SOURCES] = {0};
    tl_scope scope = tl_scope_open(ctx);
    for (size_t s = 0; s < derivation->n_sources; s++) {
        if (derivation->sources[s].field < 0)
            continue;
        float *source = TL_NEW(ctx, float, part->dataset->n_points);
        read_field(ctx, part, derivation->sources[s].field, field, member, source);
        sources[s] = source;
    }
    tl_derivation_compute(derivation, sources, part->dataset->n_points, values);
    tl_scope_close(ctx, scope);
}

/* values: [point of the part's dataset] */
static void read_part(tl_ctx *ctx, const tl_stored_part *part, tl_stored_field field, int member,
                      float *values)
{
    if (part->derivations[field.variable]) {
        read_derived(ctx, part, field, member, values);
    } else if (part->fields[field.variable] >= 0) {
        read_field(ctx, part, part->fields[field.variable], field, member, values);
    } else {
        for (size_t i = 0; i < part->dataset->n_points; i++)
            values[i] = NAN;
    }
}

void tl_stored_read(tl_ctx *ctx, tl_stored *stored, tl_stored_field field, int member, float *values)
{
    select_start(stored, field.start);
    for (const tl_stored_part *part = stored->parts; part < stored->parts + stored->n_parts; part++) {
        const tl_part *points = part->points;
        bool has_all = points->count == part->dataset->n_points;
        read_part(ctx, part, field, member, has_all ? values : part->values);
        for (size_t i = 0; !has_all && i < points->count; i++)
            values[i] = part->values[points->index[i]];
        values += points->count;
    }
}

void tl_stored_rest(const tl_stored *stored)
{
    tl_catalog_rest(&stored->parts->catalog);
}

static bool read_static(tl_ctx *ctx, const tl_dataset *dataset, int field, float *values)
{
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
    return tl_from_files_read_field(ctx, dataset, (size_t)field, 0, 0, 0, values, scratch);
}

tl_terrain tl_stored_terrain(tl_ctx *ctx, const tl_stored *stored)
{
    return tl_terrain_read(ctx, stored->grid, read_static);
}

/* Variables */

/* The records of all starts that a field of the part's dataset has. */
static const tl_field_series *series_of(const tl_stored_part *part, int field)
{
    return &part->whole[tl_from_files_of(part->dataset)->fields[field].series - part->catalog.series];
}

static const tl_field_series *series_of_variable(const tl_stored *stored, int variable)
{
    const tl_stored_part *part = stored->parts;
    if (part->fields[variable] < 0)
        part++;
    return series_of(part, part->fields[variable]);
}

/* 0 if no record has a period. */
static int64_t shortest_period(const tl_field_series *series)
{
    int64_t shortest = INT64_MAX;
    for (size_t i = 0; i < series->count; i++)
        if (series->records[i].span > 0)
            shortest = TL_MIN(shortest, series->records[i].span);
    return shortest == INT64_MAX ? 0 : shortest;
}

bool tl_stored_period_is_unknown(const tl_stored *stored, int variable)
{
    return series_of_variable(stored, variable)->identity.processed &&
           stored->variables.items[variable].meaning.period == 0;
}

/* Returns its index, which another part may have given it already; or -1 after an error. */
static int add_variable(tl_ctx *ctx, tl_stored *stored, const tl_field *described)
{
    tl_variables *variables = &stored->variables;
    int index = tl_variables_find(variables, described->name);
    if (index >= 0 || !tl_require(ctx, variables->count < TL_MAX_VARIABLES, "there are over %d variables",
                                  TL_MAX_VARIABLES))
        return index;

    variables->items[variables->count] = (tl_variable){.name = described->name,
                                                       .role = TL_DIAGNOSTIC,
                                                       .mul = 1,
                                                       .mean = NAN,
                                                       .stdev = NAN,
                                                       .fill = NAN,
                                                       .meaning = described->meaning};
    variables->n_outputs++;
    return variables->count++;
}

static void add_stored(tl_ctx *ctx, tl_stored *stored, tl_stored_part *part, int field)
{
    const tl_field_series *series = series_of(part, field);
    tl_field *described = &part->dataset->fields[field];
    described->meaning.period = shortest_period(series);
    described->meaning.process = series->identity.process;
    described->period_unknown = series->identity.processed && described->meaning.period == 0;

    int index = add_variable(ctx, stored, described);
    if (index < 0)
        return;
    part->fields[index] = field;
    tl_wind_axes_check(ctx, part->dataset, described, &stored->variables.items[index]);
}

static void list_variables(tl_ctx *ctx, tl_stored *stored)
{
    stored->variables.items = TL_NEW(ctx, tl_variable, TL_MAX_VARIABLES);
    for (tl_stored_part *part = stored->parts; part < stored->parts + stored->n_parts; part++) {
        part->fields = memset(TL_NEW(ctx, int, TL_MAX_VARIABLES), -1, TL_MAX_VARIABLES * sizeof(int));
        part->derivations = TL_NEW(ctx, const tl_derivation *, TL_MAX_VARIABLES);
        for (size_t f = 0; f < part->dataset->n_fields; f++)
            if (!tl_from_files_of(part->dataset)->fields[f].constant)
                add_stored(ctx, stored, part, (int)f);
    }
}

/* The field of one of the variable's records, which are numbered from 0 to `count` - 1 over all of them. */
static tl_stored_field sampled_field(const tl_stored *stored, int variable, size_t number, size_t count)
{
    const tl_field_series *series = series_of_variable(stored, variable);
    const tl_field_record *record = &series->records[(2 * number + 1) * series->count / (2 * count)];
    return (tl_stored_field){.variable = variable, .start = tl_start_of(record), .lead = record->lead};
}

void tl_stored_measure(tl_ctx *ctx, tl_stored *stored, int variable)
{
    enum { MOST_FIELDS = 8, ENOUGH_VALUES = 100000 };
    tl_variable *own = &stored->variables.items[variable];
    if (!isnan(own->mean))
        return;

    tl_scope scope = tl_scope_open(ctx);
    size_t points = stored->grid->count;
    float *values = TL_NEW(ctx, float, points);
    tl_running_statistics total = {0};
    for (size_t f = 0; tl_ok(ctx) && f < MOST_FIELDS && !(total.count > ENOUGH_VALUES && total.squares > 0);
         f++) {
        tl_stored_field field = sampled_field(stored, variable, f, MOST_FIELDS);
        field.period = own->meaning.period;
        if (!tl_stored_has(stored, field))
            field.period = 0;
        tl_stored_read(ctx, stored, field, 0, values);
        tl_statistics_add(&total, tl_statistics_of(values, points));
    }
    tl_scope_close(ctx, scope);

    tl_statistics statistics = tl_statistics_finish(total);
    own->mean = statistics.mean;
    own->stdev = statistics.stdev;
    if (!*own->meaning.units)
        own->meaning.units = tl_plausible_for(ctx, own).units;
    for (const tl_stored_part *part = stored->parts; part < stored->parts + stored->n_parts; part++)
        if (part->fields[variable] >= 0 && !part->derivations[variable])
            part->dataset->fields[part->fields[variable]].statistics = statistics;
}

/* The statistics of a source tell its units, if the files state none. */
static const tl_derivation *find_derivation(tl_ctx *ctx, tl_stored *stored, const tl_dataset *dataset,
                                            const char *name)
{
    const tl_derivation *found = tl_derivation_find(ctx, dataset, name);
    for (size_t s = 0; found && s < found->n_sources; s++) {
        const tl_field *source =
            found->sources[s].field >= 0 ? &dataset->fields[found->sources[s].field] : NULL;
        int variable = source ? tl_variables_find(&stored->variables, source->name) : -1;
        if (variable >= 0 && !*source->meaning.units)
            tl_stored_measure(ctx, stored, variable);
    }
    return found ? tl_derivation_find(ctx, dataset, name) : NULL;
}

static void derive(tl_ctx *ctx, tl_stored *stored, const char *name)
{
    for (tl_stored_part *part = stored->parts; part < stored->parts + stored->n_parts; part++) {
        const tl_derivation *derivation = find_derivation(ctx, stored, part->dataset, name);
        int index =
            derivation && !derivation->field.forcing ? add_variable(ctx, stored, &derivation->field) : -1;
        if (index < 0)
            continue;
        part->derivations[index] = derivation;
        part->fields[index] = derivation->sources[0].field;
        if (part == stored->parts)
            tl_note(ctx, "derived     %s from %s, for %s", name, derivation->field.derivation,
                    part->dataset->path);
    }
}

void tl_stored_derive(tl_ctx *ctx, tl_stored *stored, const tl_variables *wanted)
{
    for (int v = wanted->n_forcings; tl_ok(ctx) && v < wanted->count; v++)
        if (tl_variables_find(&stored->variables, wanted->items[v].name) < 0)
            derive(ctx, stored, wanted->items[v].name);
}

/* Starts, leads and members */

/* Adds a time to a rising list that has room for it, unless it is there. */
static void insert_time(int64_t *times, size_t *count, int64_t time)
{
    if (bsearch(&time, times, *count, sizeof time, tl_compare_times))
        return;
    size_t at = (*count)++;
    for (; at > 0 && times[at - 1] > time; at--)
        times[at] = times[at - 1];
    times[at] = time;
}

static void list_times(tl_ctx *ctx, tl_stored *stored)
{
    const tl_stored_part *part = stored->parts;
    size_t start_capacity = 0, lead_capacity = 0;
    for (const tl_field_series *s = part->whole; s < part->whole + part->catalog.n_series; s++) {
        for (size_t i = 0; !tl_stored_records_are_static(s) && i < s->count; i++) {
            stored->starts =
                tl_make_room(ctx, stored->starts, &start_capacity, stored->n_starts, sizeof(int64_t));
            stored->leads =
                tl_make_room(ctx, stored->leads, &lead_capacity, stored->n_leads, sizeof(int64_t));
            insert_time(stored->starts, &stored->n_starts, tl_start_of(&s->records[i]));
            insert_time(stored->leads, &stored->n_leads, s->records[i].lead);
        }
    }
}

/* The largest number of members that at least half of the starts have. */
static int usual_members(tl_stored *stored)
{
    size_t starts_with[TL_MAX_MEMBERS + 1] = {0};
    for (size_t s = 0; s < stored->n_starts; s++) {
        select_start(stored, stored->starts[s]);
        starts_with[stored->members_of_selected]++;
    }

    int members = TL_MAX_MEMBERS;
    size_t enough = starts_with[members];
    while (members > 1 && 2 * enough < stored->n_starts)
        enough += starts_with[--members];
    return members;
}

/* Points */

/* Returns [point of the part's dataset]: whether any of a sample of fields has a value there. It is NULL if
 * all points have one. */
static const bool *find_present(tl_ctx *ctx, tl_stored *stored, const tl_stored_part *part)
{
    enum { MOST_FIELDS = 24 };
    size_t count = part->dataset->n_points, n_present = 0;
    bool *present = TL_NEW(ctx, bool, count);
    for (int f = 0; tl_ok(ctx) && n_present < count && f < MOST_FIELDS; f++) {
        int variable = f * stored->variables.count / MOST_FIELDS;
        tl_stored_field field = sampled_field(stored, variable, (size_t)f * 7 % MOST_FIELDS, MOST_FIELDS);
        select_start(stored, field.start);
        read_part(ctx, part, field, 0, part->values);
        for (size_t i = 0; i < count; i++) {
            n_present += !present[i] && !isnan(part->values[i]);
            present[i] |= !isnan(part->values[i]);
        }
    }
    tl_check(ctx, n_present > 0, "its fields have nothing but missing values; repair the files");
    return n_present < count ? present : NULL;
}

static tl_part whole_grid(tl_ctx *ctx, const tl_dataset *dataset)
{
    tl_part part = tl_cutout_select(ctx, dataset, NULL);
    part.rows = dataset->rows;
    part.columns = dataset->columns;
    return part;
}

static void make_grid(tl_ctx *ctx, tl_stored *stored)
{
    tl_stored_part *last = &stored->parts[stored->n_parts - 1];
    const bool *present = find_present(ctx, stored, last);
    bool is_stretched = stored->n_parts > 1;
    tl_part region = is_stretched ? whole_grid(ctx, stored->parts->dataset) : (tl_part){0};
    tl_cutout *grid = tl_cutout_new(ctx, last->dataset, is_stretched ? present : NULL, region);
    if (!grid)
        return;

    if (!is_stretched) {
        grid->parts[TL_GLOBE].rows = last->dataset->rows;
        grid->parts[TL_GLOBE].columns = last->dataset->columns;
        grid->output_mask = present;
    }
    stored->parts->points = &grid->parts[TL_REGION];
    last->points = &grid->parts[TL_GLOBE];
    stored->grid = grid;
}

static void open_part(tl_ctx *ctx, tl_stored_part *part, const tl_requested_files *files)
{
    tl_stored_periods_settle(ctx, &part->catalog, files);
    part->whole = tl_duplicate(ctx, part->catalog.series, part->catalog.n_series, sizeof *part->whole);
    part->dataset = tl_from_files_new(ctx, &part->catalog, files->paths[0],
                                      &(tl_from_files_options){.any_forecasts = true, .without_dates = true});
    if (!part->dataset)
        return;
    part->values = TL_NEW(ctx, float, part->dataset->n_points);
    part->scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(part->dataset));
}

tl_stored *tl_stored_open(tl_ctx *ctx, const tl_requested_files *files, int most_members)
{
    tl_scope scope = tl_scope_labelled(ctx, tl_format(ctx, "--forecasts %s", files->name));
    tl_stored *stored = TL_NEW(ctx, tl_stored, 1);
    *stored = (tl_stored){.parts = TL_NEW(ctx, tl_stored_part, TL_PARTS), .selected = TL_TIMELESS};

    const tl_catalog *catalog = tl_ok(ctx) ? tl_stored_records_open(ctx, files) : NULL;
    tl_catalog parts[TL_PARTS];
    stored->n_parts = catalog ? tl_stored_records_split(ctx, catalog, parts) : 0;
    for (int p = 0; p < stored->n_parts; p++) {
        stored->parts[p].catalog = parts[p];
        open_part(ctx, &stored->parts[p], files);
    }

    if (tl_ok(ctx)) {
        list_variables(ctx, stored);
        list_times(ctx, stored);
        int members = usual_members(stored);
        stored->members = TL_MIN(members, most_members);
        make_grid(ctx, stored);
    }
    /* Many models give precipitation only in parts. */
    if (tl_ok(ctx))
        derive(ctx, stored, "tp");
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? stored : NULL;
}
