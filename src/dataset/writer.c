#include "dataset/writer.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "dataset/forcings.h"
#include "dataset/stored_statistics.h"

tl_mars_keys tl_writer_mars_keys(tl_ctx *ctx, const char *name)
{
    int level;
    const char *parameter = tl_parameter_of(ctx, name, &level);
    return (tl_mars_keys){.parameter = parameter, .level_type = level < 0 ? "sfc" : "pl", .level = level};
}

/* NULL for a surface field. */
static json_t *level_json(tl_mars_keys mars)
{
    if (tl_equal(mars.level_type, "sfc"))
        return NULL;
    bool whole = mars.level == floor(mars.level) && fabs(mars.level) < 1e9;
    return whole ? json_integer((json_int_t)mars.level) : json_real(mars.level);
}

static json_t *period_json(tl_ctx *ctx, int64_t seconds)
{
    if (seconds % 3600 == 0)
        return json_pack("[iI]", 0, (json_int_t)(seconds / 3600));
    return json_pack("[ss]", "0h", tl_duration_for_anemoi(ctx, seconds));
}

json_t *tl_writer_field_metadata(tl_ctx *ctx, const tl_field *field, tl_mars_keys mars)
{
    if (tl_forcing_named(field->name)) {
        bool of_the_place = strstr(field->name, "latitude") || strstr(field->name, "longitude");
        return json_pack("{sb sb}", "computed_forcing", true, "constant_in_time", of_the_place);
    }

    tl_meaning meaning = field->meaning;
    json_t *entry = json_pack("{s{ss ss so*}}", "mars", "param", mars.parameter, "levtype", mars.level_type,
                              "levelist", level_json(mars));
    if (*meaning.units)
        json_object_set_new(entry, "units", json_string(meaning.units));
    if (meaning.period > 0 || field->period_unknown || meaning.process != TL_SUM)
        json_object_set_new(entry, "process", json_string(tl_process_names[meaning.process]));
    if (meaning.period > 0)
        json_object_set_new(entry, "period", period_json(ctx, meaning.period));
    if (field->period_unknown)
        json_object_set_new(entry, "period_unknown", json_true());
    if (field->forcing)
        json_object_set_new(entry, "constant_in_time", json_true());
    if (json_array_size(field->aliases) > 0)
        json_object_set_new(entry, "original_names", json_deep_copy(field->aliases));
    if (json_array_size(field->former_names) > 0)
        json_object_set_new(entry, "former_names", json_deep_copy(field->former_names));
    if (field->former_units && *field->former_units)
        json_object_set_new(entry, "former_units", json_string(field->former_units));
    if (field->saturation)
        json_object_set_new(entry, "saturation", json_string(tl_saturation_names[field->saturation]));
    return entry;
}

static void write_vector(tl_ctx *ctx, const char *folder, const char *name, const char *dtype,
                         const void *values, size_t count)
{
    const tl_zarr *array = tl_zarr_create(ctx, tl_format(ctx, "%s/%s", folder, name), dtype, &count, 1);
    tl_zarr_write_chunk(ctx, array, 0, values);
}

/* Each statistic is an array [field] of its own, whose name starts with the prefix. */
static void write_statistics(tl_ctx *ctx, const char *folder, const char *prefix,
                             const tl_running_statistics *of_fields, size_t n_fields)
{
    enum { MEAN, STDEV, MINIMUM, MAXIMUM, COUNT, SUMS, SQUARES, ARRAYS };
    static const char *const names[ARRAYS] = {[MEAN] = "mean",       [STDEV] = "stdev", [MINIMUM] = "minimum",
                                              [MAXIMUM] = "maximum", [COUNT] = "count", [SUMS] = "sums",
                                              [SQUARES] = "squares"};
    double *arrays[ARRAYS];
    for (int a = 0; a < ARRAYS; a++)
        arrays[a] = TL_NEW(ctx, double, n_fields);
    bool *has_nans = TL_NEW(ctx, bool, n_fields);

    for (size_t f = 0; f < n_fields; f++) {
        tl_running_statistics running = of_fields[f];
        tl_statistics finished = tl_statistics_finish(running);
        arrays[MEAN][f] = finished.mean;
        arrays[STDEV][f] = finished.stdev;
        arrays[MINIMUM][f] = finished.minimum;
        arrays[MAXIMUM][f] = finished.maximum;
        arrays[COUNT][f] = running.count;
        arrays[SUMS][f] = running.mean * running.count;
        arrays[SQUARES][f] = running.squares + running.mean * running.mean * running.count;
        has_nans[f] = running.nans > 0;
    }

    for (int a = 0; a < ARRAYS; a++)
        write_vector(ctx, folder, tl_format(ctx, "%s%s", prefix, names[a]), "<f8", arrays[a], n_fields);
    write_vector(ctx, folder, tl_format(ctx, "%shas_nans", prefix), "|b1", has_nans, n_fields);
}

/* The layout's own entry of variables_metadata, or else one that is made from the field. */
static json_t *metadata_of(tl_ctx *ctx, const tl_dataset *layout, const tl_field *field)
{
    json_t *own = json_object_get(tl_json_at(layout->attributes, "variables_metadata"), field->name);
    if (own)
        return own;
    return tl_json_own(ctx, tl_writer_field_metadata(ctx, field, tl_writer_mars_keys(ctx, field->name)));
}

static void add_field_attributes(tl_ctx *ctx, const tl_dataset *layout, const tl_running_statistics *values,
                                 json_t *attributes)
{
    json_t *names = json_array(), *metadata = json_object();
    json_t *constants = json_array(), *with_nans = json_array();
    for (size_t f = 0; f < layout->n_fields; f++) {
        const tl_field *field = &layout->fields[f];
        json_t *entry = metadata_of(ctx, layout, field);
        json_array_append_new(names, json_string(field->name));
        json_object_set(metadata, field->name, entry);
        if (json_is_true(tl_json_at(entry, "constant_in_time")) ||
            tl_json_has(tl_json_at(layout->attributes, "constant_fields"), field->name))
            json_array_append_new(constants, json_string(field->name));
        if (values[f].nans > 0)
            json_array_append_new(with_nans, json_string(field->name));
    }

    json_object_set_new(attributes, "variables", names);
    json_object_set_new(attributes, "variables_metadata", metadata);
    json_object_set_new(attributes, "constant_fields", constants);
    json_object_set_new(attributes, "variables_with_nans", with_nans);
    json_object_set_new(attributes, "allow_nans", json_boolean(json_array_size(with_nans) > 0));
}

static void add_date_attributes(tl_ctx *ctx, const tl_dataset *layout, json_t *attributes)
{
    /* Anemoi wants a frequency even of a single date. */
    int64_t frequency = layout->frequency > 0 ? layout->frequency : 3600;
    json_object_set_new(attributes, "frequency", json_string(tl_duration_for_anemoi(ctx, frequency)));

    tl_label first = tl_date_label(layout->dates[0]),
             last = tl_date_label(layout->dates[layout->n_dates - 1]);
    json_object_set_new(attributes, "start_date", json_string(first.text));
    json_object_set_new(attributes, "end_date", json_string(last.text));
    json_object_set_new(attributes, "statistics_start_date", json_string(first.text));
    json_object_set_new(attributes, "statistics_end_date", json_string(last.text));

    json_t *missing = json_array();
    for (size_t d = 0; layout->missing && d < layout->n_dates; d++)
        if (layout->missing[d])
            json_array_append_new(missing, json_string(tl_date_label(layout->dates[d]).text));
    json_object_set_new(attributes, "missing_dates", missing);
}

static json_t *attributes_of(tl_ctx *ctx, const tl_dataset *layout, const tl_running_statistics *values)
{
    json_t *attributes = tl_json_own(ctx, json_object());
    json_t *shape = layout->rows ? json_pack("[ii]", (int)layout->rows, (int)layout->columns)
                                 : json_pack("[i]", (int)layout->n_points);
    json_object_set_new(attributes, "field_shape", shape);
    add_date_attributes(ctx, layout, attributes);

    json_object_set_new(attributes, "resolution", json_string("unknown"));
    json_object_set_new(attributes, "ensemble_dimension", json_integer((json_int_t)layout->n_members));
    json_object_set_new(attributes, "flatten_grid", json_true());
    json_object_set_new(attributes, "order_by",
                        json_pack("[sss]", "valid_datetime", "param_level", "number"));
    json_object_set_new(attributes, "remapping", json_pack("{ss}", "param_level", "{param}_{levelist}"));
    json_object_set_new(attributes, "version", json_string("0.30"));

    json_object_update(attributes, (json_t *)layout->attributes);
    add_field_attributes(ctx, layout, values, attributes);
    return attributes;
}

tl_zarr *tl_writer_create_array(tl_ctx *ctx, const char *folder, const tl_dataset *layout)
{
    size_t shape[] = {layout->n_dates, layout->n_fields, layout->n_members, layout->n_points};
    return tl_zarr_create(ctx, tl_format(ctx, "%s/data", folder), "<f4", shape, TL_COUNT(shape));
}

void tl_writer_write_metadata(tl_ctx *ctx, const char *folder, const tl_dataset *layout,
                              const tl_running_statistics *values, const tl_running_statistics *changes)
{
    write_vector(ctx, folder, "dates", "<M8[s]", layout->dates, layout->n_dates);
    write_vector(ctx, folder, "latitudes", "<f8", layout->latitudes, layout->n_points);
    const double *longitudes = layout->stored_longitudes ? layout->stored_longitudes : layout->longitudes;
    write_vector(ctx, folder, "longitudes", "<f8", longitudes, layout->n_points);

    write_statistics(ctx, folder, "", values, layout->n_fields);
    if (changes) {
        const char *prefix = tl_stored_statistics_tendency_prefix(ctx, layout->frequency);
        write_statistics(ctx, folder, prefix, changes, layout->n_fields);
    }

    json_t *group = tl_json_own(ctx, json_pack("{si}", "zarr_format", 2));
    tl_json_write(ctx, tl_format(ctx, "%s/.zgroup", folder), group);
    tl_json_write(ctx, tl_format(ctx, "%s/.zattrs", folder), attributes_of(ctx, layout, values));
}

struct tl_writer {
    const tl_dataset *layout;
    tl_draft *draft;
    tl_zarr *data;
    tl_running_statistics *statistics; /* [field] */
    size_t n_written;
};

tl_writer *tl_writer_new(tl_ctx *ctx, const tl_dataset *layout)
{
    tl_writer *writer = TL_NEW(ctx, tl_writer, 1);
    *writer = (tl_writer){.layout = layout,
                          .draft = tl_draft_name(ctx, layout->path),
                          .statistics = TL_NEW(ctx, tl_running_statistics, layout->n_fields)};
    writer->data = tl_writer_create_array(ctx, writer->draft->temporary, layout);
    return writer;
}

void tl_writer_append(tl_ctx *ctx, tl_writer *writer, const float *values)
{
    tl_zarr_write_chunk(ctx, writer->data, writer->n_written, values);
    writer->n_written++;

    size_t n_points = writer->layout->n_points;
    for (size_t f = 0; f < writer->layout->n_fields; f++)
        tl_statistics_add(&writer->statistics[f], tl_statistics_of(values + f * n_points, n_points));
}

void tl_writer_publish(tl_ctx *ctx, tl_writer *writer, bool replace)
{
    tl_writer_write_metadata(ctx, writer->draft->temporary, writer->layout, writer->statistics, NULL);
    if (replace)
        tl_draft_publish_over(ctx, writer->draft);
    else
        tl_draft_publish(ctx, writer->draft);
}
