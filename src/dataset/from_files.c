/* The fields and members of a direct dataset, and its statistics. */
#include "dataset/from_files.h"

#include "base/random.h"
#include "base/text.h"
#include "dataset/wind_axes.h"
#include "dataset/writer.h"

#include <stdlib.h>

static const char *series_names(tl_ctx *ctx, const tl_catalog *catalog)
{
    char *names = TL_NEW(ctx, char, 600);
    for (size_t s = 0; s < catalog->n_series; s++)
        snprintf(names + strlen(names), 600 - strlen(names), "%s%s", s ? ", " : "", catalog->series[s].name);
    return names;
}

static void check_name(tl_ctx *ctx, const tl_catalog *catalog, const char *option, const char *name)
{
    bool known = false;
    for (size_t s = 0; s < catalog->n_series; s++)
        known |= tl_series_answers(&catalog->series[s], name);
    tl_check(ctx, known, "--%s names %s, which the files do not have; they have %s", option, name,
             series_names(ctx, catalog));
}

static void check_names(tl_ctx *ctx, const tl_catalog *catalog, const tl_choices *choices)
{
    size_t index;
    const char *old;
    json_t *name;
    json_array_foreach (choices->variables, index, name)
        check_name(ctx, catalog, "variables", json_string_value(name));
    json_array_foreach (choices->statics, index, name)
        check_name(ctx, catalog, "static", json_string_value(name));
    json_object_foreach ((json_t *)choices->rename, old, name)
        check_name(ctx, catalog, "rename", old);
}

/* A name that a series has stands for that one alone: z is not z_500 too, if there is a z. */
static bool is_meant(const tl_catalog *catalog, const tl_field_series *series, const char *name)
{
    bool meant = tl_series_answers(series, name);
    for (const tl_field_series *s = catalog->series; meant && s < catalog->series + catalog->n_series; s++)
        meant = s == series || !tl_equal(s->name, name);
    return meant;
}

static bool is_chosen(const tl_catalog *catalog, const tl_field_series *series, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (is_meant(catalog, series, json_string_value(json_array_get(names, i))))
            return true;
    return false;
}

/* A new name for a parameter keeps the levels. */
static const char *name_of(tl_ctx *ctx, const tl_from_files *direct, const tl_field_series *series)
{
    const char *old, *level = series->name + strlen(tl_parameter_of(ctx, series->name, NULL));
    json_t *name;
    json_object_foreach ((json_t *)direct->choices.rename, old, name) {
        bool whole = strpbrk(old, "0123456789") || strchr(json_string_value(name), '_');
        if (is_meant(direct->catalog, series, old))
            return tl_format(ctx, "%s%s", json_string_value(name), whole ? "" : level);
    }
    return series->name;
}

static size_t count_times(const tl_field_series *series)
{
    size_t count = 0;
    for (size_t i = 0; i < series->count; i++)
        count += series->records[i].time != (i > 0 ? series->records[i - 1].time : TL_TIMELESS);
    return count;
}

/* Whether the column is a vector's component: by its name in the files, by what they say of it, or by its new
 * name. Sets its direction, and the other component if the files have it. */
static bool find_other_component(tl_ctx *ctx, const tl_from_files *direct, tl_column *column)
{
    const tl_field_series *all = direct->catalog->series, *end = all + direct->catalog->n_series;
    const tl_identity *q = &column->series->identity;
    const char *by_name = tl_other_component(ctx, column->series->name, &column->northward);
    for (const tl_field_series *s = all; by_name && s < end; s++)
        if (tl_equal(s->name, by_name))
            column->other = s;

    if (q->vector && !column->other) {
        column->northward = q->along_y;
        for (const tl_field_series *s = all; s < end; s++)
            if (s->identity.vector && tl_equal(s->identity.vector, q->vector) &&
                s->identity.along_y != q->along_y)
                column->other = s;
    }
    if (by_name || q->vector)
        return true;

    const char *by_new_name = tl_other_component(ctx, column->name, &column->northward);
    for (const tl_field_series *s = all; by_new_name && s < end; s++)
        if (tl_equal(name_of(ctx, direct, s), by_new_name))
            column->other = s;
    return by_new_name;
}

static tl_column column_of(tl_ctx *ctx, const tl_from_files *direct, const tl_field_series *series,
                           size_t most_times)
{
    const tl_catalog *catalog = direct->catalog;
    tl_column column = {name_of(ctx, direct, series), series, .only_member = series->records->member};
    column.is_component = find_other_component(ctx, direct, &column) && !direct->choices.grid_winds;
    for (size_t i = 0; i < series->count; i++)
        column.only_member = series->records[i].member == column.only_member ? column.only_member : -1;
    size_t times = count_times(series);
    column.constant = times == 0 || is_chosen(catalog, series, direct->choices.statics) ||
                      (tl_is_static(column.name) && (times == 1 || 2 * times < most_times));
    bool needs_no_date = tl_is_static(column.name) || is_chosen(catalog, series, direct->choices.statics);
    tl_check(ctx, !series->identity.problem || needs_no_date,
             "%s cannot be read, since %s; with tl-dataset create, choose the others with --variables",
             series->name, series->identity.problem);
    tl_check(ctx, column.constant || times > 1 || most_times == 1 || series->identity.processed,
             "%s has only the date %s, and other variables have more; with tl-dataset create, name it under "
             "--static "
             "if it never changes, or choose the others with --variables",
             series->name, tl_date_label(series->records[series->count - 1].time).text);
    return column;
}

static int compare_columns(const void *a, const void *b)
{
    return strcmp(((const tl_column *)a)->name, ((const tl_column *)b)->name);
}

/* By name, so that the order of the files makes no difference. */
static void choose_columns(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_from_files *direct = dataset->direct;
    const tl_catalog *catalog = direct->catalog;
    const json_t *names = direct->choices.variables;
    const tl_field_series *end = catalog->series + catalog->n_series;
    tl_column *columns = direct->columns = TL_NEW(ctx, tl_column, catalog->n_series + TL_USUAL_FORCINGS);
    size_t most_times = 0, count = 0;
    for (const tl_field_series *s = catalog->series; s < end; s++)
        if (!names || is_chosen(catalog, s, names))
            most_times = TL_MAX(most_times, count_times(s));
    dataset->lacks_forcings = !direct->choices.forcings;
    for (const tl_field_series *s = catalog->series; s < end; s++)
        if (!names || is_chosen(catalog, s, names))
            columns[count++] = column_of(ctx, direct, s, most_times);
    for (int i = 0; direct->choices.forcings && i < TL_USUAL_FORCINGS; i++) {
        size_t f = 0;
        while (f < count && !tl_equal(columns[f].name, tl_usual_forcing(i)))
            f++;
        if (f == count)
            columns[count++] = (tl_column){.name = tl_usual_forcing(i)};
    }
    qsort(columns, count, sizeof *columns, compare_columns);
    for (size_t f = 0; f < count; f++) {
        dataset->lacks_forcings &= !tl_forcing_named(columns[f].name);
        tl_check(
            ctx, f == 0 || !tl_equal(columns[f].name, columns[f - 1].name),
            "two variables would be named %s; with tl-dataset create, give one another name with --rename",
            columns[f].name);
    }
    tl_check(ctx, count <= TL_MAX_VARIABLES, "there are over %d variables", TL_MAX_VARIABLES);
    dataset->n_fields = count;
}

static void find_members(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_from_files *direct = dataset->direct;
    bool *seen = TL_NEW(ctx, bool, UINT16_MAX + 1);
    for (const tl_column *c = direct->columns; c < direct->columns + dataset->n_fields; c++)
        for (size_t i = 0; c->series && c->only_member < 0 && i < c->series->count; i++)
            seen[c->series->records[i].member] = true;
    direct->members = TL_NEW(ctx, int, TL_MAX_MEMBERS);
    for (int number = 0; number <= UINT16_MAX; number++)
        if (seen[number] &&
            tl_require(ctx, dataset->n_members < TL_MAX_MEMBERS, "there are over %d members", TL_MAX_MEMBERS))
            direct->members[dataset->n_members++] = number;
    dataset->n_members = TL_MAX(dataset->n_members, 1);
}

/* Whether the column could be a wind along the axes of a map, under a name that does not show it. */
static bool may_be_unturned(tl_ctx *ctx, const tl_from_files *direct, const tl_column *column)
{
    const tl_field_series *series = column->series;
    if (!series || column->is_component || direct->choices.grid_winds ||
        *tl_usual_units(series->identity.parameter))
        return false;
    tl_conversion unused;
    if (*series->identity.units && !tl_units_convert(ctx, series->identity.units, "m s-1", "", &unused))
        return false;

    const tl_origin *origin = &direct->catalog->origins[series->records->origin];
    return origin->along_grid && !direct->placings[origin->lattice].upright;
}

static json_t *metadata_of(tl_ctx *ctx, const tl_column *column)
{
    const tl_field_series *series = column->series;
    if (!series)
        return tl_field_metadata(ctx, &(tl_field){.name = column->name}, NULL, NULL, 0);
    const tl_identity *q = &series->identity;
    json_t *aliases = tl_json_own(ctx, json_copy(series->aliases));
    bool renamed = !tl_equal(column->name, series->name), pressure = q->level.kind == TL_PRESSURE_LEVEL;
    if (renamed)
        json_array_append_new(aliases, json_string(series->name));
    tl_field field = {column->name,
                      {.units = q->units, .period = column->period, .process = q->process},
                      .forcing = column->constant,
                      .unstated = q->unstated && column->period == 0,
                      .aliases = aliases};
    if (pressure || q->level.kind == TL_MODEL_LEVEL)
        return tl_field_metadata(ctx, &field, renamed ? tl_parameter_of(ctx, field.name, NULL) : q->parameter,
                                 pressure ? "pl" : "ml", q->level.value);
    return tl_field_metadata(ctx, &field, field.name, renamed ? NULL : "sfc", 0);
}

/* In the attributes that an Anemoi dataset would have. */
static void describe_fields(tl_ctx *ctx, tl_dataset *dataset)
{
    json_t *metadata = json_object(), *names = json_array();
    dataset->attributes = tl_json_own(ctx, json_pack("{so so sb}", "variables", names, "variables_metadata",
                                                     metadata, "forcings_left_out", dataset->lacks_forcings));
    dataset->fields = TL_NEW(ctx, tl_field, dataset->n_fields);
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const tl_column *column = &dataset->direct->columns[f];
        json_array_append_new(names, json_string(column->name));
        json_t *entry = metadata_of(ctx, column);
        if (may_be_unturned(ctx, dataset->direct, column))
            json_object_set_new(entry, TL_UNTURNED_KEY, json_true());
        json_object_set_new(metadata, column->name, entry);
        dataset->fields[f] = tl_field_named(dataset->attributes, column->name);
    }
}

tl_dataset *tl_from_files_new(tl_ctx *ctx, tl_catalog *catalog, const char *path, const tl_choices *choices)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_scope scope = tl_scope_labelled(ctx, path);
    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    *dataset = (tl_dataset){.path = tl_format(ctx, "%s", path), .direct = TL_NEW(ctx, tl_from_files, 1)};
    *dataset->direct = (tl_from_files){catalog, *choices, .mutex = PTHREAD_MUTEX_INITIALIZER};
    tl_check(ctx, !catalog->stray_forecasts || choices->any_forecasts,
             "it holds only tlkit's own forecasts, such as %s, which are no analyses; give the analyses or, "
             "to use "
             "a forecast on purpose, name its file",
             catalog->inputs->name);
    check_names(ctx, catalog, choices);
    void (*const steps[])(tl_ctx *, tl_dataset *) = {choose_columns, find_members, tl_from_files_place,
                                                     tl_from_files_date, describe_fields};
    for (size_t i = 0; tl_ok(ctx) && i < TL_COUNT(steps); i++)
        steps[i](ctx, dataset);
    tl_check(ctx, (double)dataset->n_fields * (double)dataset->n_points <= TL_MAX_DATE_VALUES,
             "a date has over 64 GiB; give fewer variables");
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? dataset : NULL;
}

/* One date is drawn from each of several equal parts, since an even stride could meet one hour of the day. */
void tl_from_files_estimate(tl_ctx *ctx, tl_dataset *dataset)
{
    enum { VALUES = 1 << 26, FEWEST = 12, MOST = 512 };
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    size_t *present = TL_NEW(ctx, size_t, dataset->n_dates), n_present = 0, count = dataset->n_points;
    for (size_t d = 0; d < dataset->n_dates; d++)
        if (!dataset->missing[d])
            present[n_present++] = d;
    size_t affordable = VALUES / (dataset->n_fields * count),
           parts = TL_MIN(n_present, TL_MIN(TL_MAX(affordable, FEWEST), MOST));
    float *fields = TL_NEW(ctx, float, dataset->n_fields * count);
    char *room = TL_NEW(ctx, char, tl_from_files_room(dataset));
    tl_running_statistics *summaries = TL_NEW(ctx, tl_running_statistics, dataset->n_fields);
    tl_random random = tl_random_stream(0, 0);
    for (size_t part = 0; tl_ok(ctx) && part < parts; part++) {
        size_t first = part * n_present / parts, end = (part + 1) * n_present / parts;
        tl_from_files_read(ctx, dataset, present[first + tl_random_index(&random, end - first)], 0, NULL,
                           fields, count, room);
        for (size_t f = 0; f < dataset->n_fields; f++)
            tl_statistics_add(&summaries[f], tl_statistics_of(fields + f * count, NULL, count));
    }
    for (size_t f = 0; f < dataset->n_fields; f++)
        dataset->fields[f].statistics = tl_statistics_finish(summaries[f]);
    tl_catalog_rest(dataset->direct->catalog);
    tl_scope_close(ctx, scope);
}
