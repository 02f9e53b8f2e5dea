/* The fields and members of a dataset from files, and its statistics. */
#include "dataset/from_files.h"

#include "base/text.h"
#include "dataset/estimate.h"
#include "dataset/name_list.h"
#include "dataset/wind_axes.h"
#include "dataset/writer.h"

#include <stdlib.h>
#include <zlib.h>

/* The names that options give */

static void check_name(tl_ctx *ctx, const tl_catalog *catalog, const char *option, const char *name)
{
    char names[600] = "";
    for (size_t s = 0; s < catalog->n_series; s++) {
        if (tl_series_answers(&catalog->series[s], name))
            return;
        tl_name_list_add(names, sizeof names, catalog->series[s].name);
    }
    tl_fail(ctx, "--%s names %s, which the files do not have; they have %s", option, name, names);
}

static void check_names(tl_ctx *ctx, const tl_catalog *catalog, const tl_from_files_options *choices)
{
    size_t index;
    const char *old_name;
    json_t *name;
    json_array_foreach (choices->variables, index, name)
        check_name(ctx, catalog, "variables", json_string_value(name));
    json_array_foreach (choices->statics, index, name)
        check_name(ctx, catalog, "static", json_string_value(name));
    json_object_foreach ((json_t *)choices->rename, old_name, name)
        check_name(ctx, catalog, "rename", old_name);
}

/* The name of a series means that one alone: z does not mean z_500 too, if the files have a z. So does a
 * former name. */
static bool is_meant(const tl_catalog *catalog, const tl_field_series *series, const char *name)
{
    if (!tl_series_answers(series, name))
        return false;
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        if (s != series && !tl_equal(series->name, name) &&
            (tl_equal(s->name, name) || tl_json_has(s->former_names, name)))
            return false;
    return true;
}

bool tl_from_files_lists(const tl_catalog *catalog, const tl_field_series *series, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (is_meant(catalog, series, json_string_value(json_array_get(names, i))))
            return true;
    return false;
}

static bool is_chosen(const tl_from_files *files, const tl_field_series *series)
{
    return !files->choices.variables || tl_from_files_lists(files->catalog, series, files->choices.variables);
}

const char *tl_from_files_name(tl_ctx *ctx, const tl_catalog *catalog, const tl_from_files_options *choices,
                               const tl_field_series *series)
{
    const char *level_suffix = series->name + strlen(tl_parameter_of(ctx, series->name, NULL));
    const char *old_name;
    json_t *value;
    json_object_foreach ((json_t *)choices->rename, old_name, value) {
        if (!is_meant(catalog, series, old_name))
            continue;
        const char *new_name = json_string_value(value);
        bool names_a_level = strpbrk(old_name, "0123456789") || strchr(new_name, '_');
        return tl_format(ctx, "%s%s", new_name, names_a_level ? "" : level_suffix);
    }
    return series->name;
}

/* Vectors. Each of these functions finds whether the field is a vector's component. If it is, the function
 * sets its direction, and the other component if the files have that. */

static bool is_component_by_name(tl_ctx *ctx, const tl_catalog *catalog, tl_file_field *field)
{
    const char *other = tl_other_component(ctx, field->series->name, &field->northward);
    if (!other)
        return false;
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        if (tl_equal(s->name, other))
            field->other = s;
    return true;
}

static bool is_component_by_metadata(const tl_catalog *catalog, tl_file_field *field)
{
    const tl_field_identity *own = &field->series->identity;
    if (!own->vector)
        return false;
    field->northward = own->along_y;
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        const tl_field_identity *other = &s->identity;
        if (other->vector && tl_equal(other->vector, own->vector) && other->along_y != own->along_y)
            field->other = s;
    }
    return true;
}

static bool is_component_by_new_name(tl_ctx *ctx, const tl_from_files *files, tl_file_field *field)
{
    const tl_catalog *catalog = files->catalog;
    const char *other = tl_other_component(ctx, field->name, &field->northward);
    if (!other)
        return false;
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        if (tl_equal(tl_from_files_name(ctx, files->catalog, &files->choices, s), other))
            field->other = s;
    return true;
}

static bool is_component(tl_ctx *ctx, const tl_from_files *files, tl_file_field *field)
{
    bool by_name = is_component_by_name(ctx, files->catalog, field);
    if (field->other)
        return true;
    bool by_metadata = is_component_by_metadata(files->catalog, field);
    return by_name || by_metadata || is_component_by_new_name(ctx, files, field);
}

/* Fields and members */

/* The records are sorted by time. Those without a time do not count. */
static size_t count_times(const tl_field_series *series)
{
    size_t count = 0;
    int64_t previous = TL_TIMELESS;
    for (size_t i = 0; i < series->count; i++) {
        count += series->records[i].time != previous;
        previous = series->records[i].time;
    }
    return count;
}

/* -1 if the series has several members. */
static int only_member_of(const tl_field_series *series)
{
    for (size_t i = 1; i < series->count; i++)
        if (series->records[i].member != series->records[0].member)
            return -1;
    return series->records[0].member;
}

/* `most_times` is the largest number of times that any chosen series has. */
static tl_file_field field_of(tl_ctx *ctx, const tl_from_files *files, const tl_field_series *series,
                              size_t most_times)
{
    tl_file_field field = {.name = tl_from_files_name(ctx, files->catalog, &files->choices, series),
                           .series = series,
                           .only_member = only_member_of(series)};
    bool component = series->identity.is_grid_direction || is_component(ctx, files, &field);
    field.is_component = component && !files->choices.grid_winds;

    if (files->choices.without_dates) {
        field.constant = tl_is_static(field.name);
        return field;
    }

    size_t times = count_times(series);
    bool declared_static = tl_from_files_lists(files->catalog, series, files->choices.statics);
    bool usually_static = tl_is_static(field.name);
    bool has_few_times = times == 1 || 2 * times < most_times;
    field.constant = times == 0 || declared_static || (usually_static && has_few_times);

    tl_check(ctx, !series->identity.problem || usually_static || declared_static,
             "%s cannot be read, since %s; with tl-dataset create, choose the others with --variables",
             series->name, series->identity.problem);
    tl_check(ctx, field.constant || times > 1 || most_times == 1 || series->identity.processed,
             "%s has only the date %s, and other variables have more; with tl-dataset create, name it under "
             "--static if it never changes, or choose the others with --variables",
             series->name, tl_date_label(series->records[series->count - 1].time).text);
    return field;
}

static void add_stored_fields(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_from_files *files = tl_from_files_of(dataset);
    const tl_field_series *all = files->catalog->series, *end = all + files->catalog->n_series;
    size_t most_times = 0;
    for (const tl_field_series *s = all; s < end; s++)
        if (is_chosen(files, s))
            most_times = TL_MAX(most_times, count_times(s));

    for (const tl_field_series *s = all; s < end; s++)
        if (is_chosen(files, s))
            files->fields[dataset->n_fields++] = field_of(ctx, files, s, most_times);
}

/* Unless the files have it. */
static void add_forcing(tl_dataset *dataset, const char *name)
{
    tl_file_field *fields = tl_from_files_of(dataset)->fields;
    for (size_t f = 0; f < dataset->n_fields; f++)
        if (tl_equal(fields[f].name, name))
            return;
    fields[dataset->n_fields++] = (tl_file_field){.name = name};
}

static int by_name(const void *one, const void *other)
{
    return strcmp(((const tl_file_field *)one)->name, ((const tl_file_field *)other)->name);
}

/* They are sorted by name, so that the order of the files makes no difference. */
static void choose_fields(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_from_files *files = tl_from_files_of(dataset);
    files->fields = TL_NEW(ctx, tl_file_field, files->catalog->n_series + TL_USUAL_FORCINGS);
    add_stored_fields(ctx, dataset);
    if (files->choices.forcings)
        for (int i = 0; i < TL_USUAL_FORCINGS; i++)
            add_forcing(dataset, tl_forcing_usual_name(i));
    qsort(files->fields, dataset->n_fields, sizeof *files->fields, by_name);

    dataset->lacks_forcings = true;
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const char *name = files->fields[f].name;
        if (tl_forcing_named(name))
            dataset->lacks_forcings = false;
        tl_check(
            ctx, f == 0 || !tl_equal(name, files->fields[f - 1].name),
            "two variables would be named %s; with tl-dataset create, give one another name with --rename",
            name);
    }
    tl_check(ctx, dataset->n_fields <= TL_MAX_VARIABLES, "there are over %d variables", TL_MAX_VARIABLES);
}

/* The members are those of the fields that have several, in the order of their numbers. */
static void choose_members(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_from_files *files = tl_from_files_of(dataset);
    bool *seen = TL_NEW(ctx, bool, UINT16_MAX + 1);
    for (const tl_file_field *field = files->fields; field < files->fields + dataset->n_fields; field++) {
        if (!field->series || field->only_member >= 0)
            continue;
        for (size_t i = 0; i < field->series->count; i++)
            seen[field->series->records[i].member] = true;
    }

    files->members = TL_NEW(ctx, int, TL_MAX_MEMBERS);
    for (int number = 0; number <= UINT16_MAX; number++)
        if (seen[number] &&
            tl_require(ctx, dataset->n_members < TL_MAX_MEMBERS, "there are over %d members", TL_MAX_MEMBERS))
            files->members[dataset->n_members++] = number;
    dataset->n_members = TL_MAX(dataset->n_members, 1);
}

/* Metadata */

/* Whether the field's files say that vectors lie along axes which do not point east and north. */
static bool lies_along_a_map(const tl_from_files *files, const tl_file_field *field)
{
    const tl_origin *origin = &files->catalog->origins[field->series->records->origin];
    return origin->along_grid && !files->grid_maps[origin->lattice].regular;
}

/* Whether the field could be a wind along the axes of a map, under a name that does not show it. */
static bool may_be_unrotated_wind(tl_ctx *ctx, const tl_from_files *files, const tl_file_field *field)
{
    if (!field->series || field->is_component || files->choices.grid_winds)
        return false;
    const tl_field_identity *identity = &field->series->identity;
    bool known_parameter = *tl_usual_units(identity->parameter);
    if (known_parameter)
        return false;

    tl_conversion unused;
    bool may_be_speed = !*identity->units || tl_units_convert(ctx, identity->units, "m s-1", "", &unused);
    return may_be_speed && lies_along_a_map(files, field);
}

static tl_mars_keys mars_keys_of(tl_ctx *ctx, const tl_file_field *field)
{
    const tl_field_identity *identity = &field->series->identity;
    tl_level level = identity->level;
    bool renamed = !tl_equal(field->name, field->series->name);
    if (level.kind == TL_PRESSURE_LEVEL || level.kind == TL_MODEL_LEVEL)
        return (tl_mars_keys){.parameter =
                                  renamed ? tl_parameter_of(ctx, field->name, NULL) : identity->parameter,
                              .level_type = level.kind == TL_PRESSURE_LEVEL ? "pl" : "ml",
                              .level = level.value};

    /* A new name may give a level to a field that had none. */
    if (renamed)
        return tl_writer_mars_keys(ctx, field->name);
    return (tl_mars_keys){.parameter = field->name, .level_type = "sfc"};
}

/* Returns a new reference to the field's entry of variables_metadata. */
static json_t *metadata_of(tl_ctx *ctx, const tl_file_field *field)
{
    const tl_field_series *series = field->series;
    if (!series)
        return tl_writer_field_metadata(ctx, &(tl_field){.name = field->name}, (tl_mars_keys){0});

    json_t *aliases = tl_json_own(ctx, json_copy(series->aliases));
    if (!tl_equal(field->name, series->name))
        json_array_append_new(aliases, json_string(series->name));

    const tl_field_identity *identity = &series->identity;
    tl_field described = {
        .name = field->name,
        .meaning = {.units = identity->units, .period = field->period, .process = identity->process},
        .forcing = field->constant,
        .period_unknown = identity->unstated && field->period == 0,
        .aliases = aliases,
        .former_names = series->former_names,
        .former_units = identity->former.units,
        .saturation = identity->saturation};
    return tl_writer_field_metadata(ctx, &described, mars_keys_of(ctx, field));
}

/* Makes the attributes that an Anemoi dataset would have, and reads the dataset's fields from those. */
static void describe_fields(tl_ctx *ctx, tl_dataset *dataset)
{
    const tl_from_files *files = tl_from_files_of(dataset);
    json_t *metadata = json_object(), *names = json_array();
    dataset->attributes = tl_json_own(ctx, json_pack("{so so sb}", "variables", names, "variables_metadata",
                                                     metadata, "forcings_left_out", dataset->lacks_forcings));

    json_object_set((json_t *)dataset->attributes, TL_MAPPING_KEY,
                    tl_projection_for_netcdf(ctx, files->mapping));

    dataset->fields = TL_NEW(ctx, tl_field, dataset->n_fields);
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const tl_file_field *field = &files->fields[f];
        json_t *entry = metadata_of(ctx, field);
        if (may_be_unrotated_wind(ctx, files, field))
            json_object_set_new(entry, TL_UNROTATED_KEY, json_true());
        if (field->is_component && lies_along_a_map(files, field))
            json_object_set_new(entry, "turned_from_grid", json_true());

        json_array_append_new(names, json_string(field->name));
        json_object_set_new(metadata, field->name, entry);
        dataset->fields[f] = tl_field_named(dataset->attributes, field->name);
    }
}

tl_dataset *tl_from_files_new(tl_ctx *ctx, tl_catalog *catalog, const char *path,
                              const tl_from_files_options *choices)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_scope scope = tl_scope_labelled(ctx, path);
    tl_check(ctx, !catalog->stray_forecasts || choices->any_forecasts,
             "it holds only tlkit's own forecasts, such as %s, which are no analyses; give the analyses or, "
             "to use a forecast on purpose, name its file",
             catalog->inputs->name);
    check_names(ctx, catalog, choices);

    tl_from_files *files = TL_NEW(ctx, tl_from_files, 1);
    *files = (tl_from_files){.catalog = catalog, .choices = *choices, .mutex = PTHREAD_MUTEX_INITIALIZER};
    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    *dataset = (tl_dataset){
        .path = tl_format(ctx, "%s", path), .backend = &tl_from_files_backend, .backend_state = files};

    /* Each step needs those before it to have succeeded. */
    void (*const steps[])(tl_ctx *, tl_dataset *) = {choose_fields, choose_members,
                                                     tl_from_files_choose_points, tl_from_files_choose_dates,
                                                     describe_fields};
    for (size_t i = 0; tl_ok(ctx) && i < TL_COUNT(steps); i++)
        steps[i](ctx, dataset);

    tl_check(ctx, (double)dataset->n_fields * (double)dataset->n_points <= TL_MAX_DATE_VALUES,
             "a date has over 64 GiB; give fewer variables");
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? dataset : NULL;
}

void tl_from_files_estimate(tl_ctx *ctx, tl_dataset *dataset)
{
    if (!tl_ok(ctx))
        return;
    tl_estimate_statistics(ctx, dataset, 0);
    tl_catalog_rest(tl_from_files_of(dataset)->catalog);
}

tl_dataset *tl_from_files_open(tl_ctx *ctx, const char *path)
{
    tl_catalog *catalog = tl_catalog_open(ctx, &path, 1, 0);
    tl_dataset *dataset = tl_from_files_new(ctx, catalog, path, &(tl_from_files_options){0});
    tl_from_files_estimate(ctx, dataset);
    return tl_ok(ctx) ? dataset : NULL;
}

unsigned long tl_from_files_fingerprint(const tl_dataset *dataset, unsigned long crc)
{
    const tl_catalog *catalog = tl_from_files_of(dataset)->catalog;
    for (const tl_input *input = catalog->inputs; input < catalog->inputs + catalog->n_inputs; input++) {
        const char *slash = strrchr(input->path, '/');
        const char *name = slash ? slash + 1 : input->path;
        const int64_t version[] = {input->size, input->modified};
        crc = crc32_z(crc, (const Bytef *)name, strlen(name));
        crc = crc32_z(crc, (const Bytef *)version, sizeof version);
    }
    return crc ^ catalog->tables.site_crc;
}
