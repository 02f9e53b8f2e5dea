#include "dataset/writer.h"

#include "base/date.h"
#include "base/file.h"
#include "dataset/forcings.h"

#include <string.h>

/* As Anemoi spells it. */
static const char *duration_text(tl_ctx *ctx, int64_t seconds)
{
    int unit = seconds % 3600 == 0 ? 3600 : seconds % 60 == 0 ? 60 : 1;
    return tl_format(ctx, "%lld%s", (long long)(seconds / unit), unit == 3600 ? "h" : unit == 60 ? "m" : "s");
}

json_t *tl_field_metadata(tl_ctx *ctx, const tl_field *field, const char *parameter, const char *levels,
                          double level)
{
    if (tl_forcing_named(field->name))
        return json_pack("{sb sb}", "computed_forcing", true, "constant_in_time",
                         strstr(field->name, "itude") != NULL);
    if (!levels) {
        int number;
        parameter = tl_parameter_of(ctx, field->name, &number);
        levels = number < 0 ? "sfc" : "pl";
        level = number;
    }
    json_t *levelist = strcmp(levels, "sfc") == 0                   ? NULL
                       : level == floor(level) && fabs(level) < 1e9 ? json_integer((json_int_t)level)
                                                                    : json_real(level);
    json_t *entry = json_pack("{s{ss ss so*} ss*}", "mars", "param", parameter, "levtype", levels, "levelist",
                              levelist, "units", *field->meaning.units ? field->meaning.units : NULL);
    int64_t period = field->meaning.period;
    if (period > 0 || field->unstated || field->meaning.process != TL_SUM)
        json_object_set_new(entry, "process", json_string(tl_process_names[field->meaning.process]));
    if (period > 0)
        json_object_set_new(entry, "period",
                            period % 3600 == 0 ? json_pack("[iI]", 0, (json_int_t)(period / 3600))
                                               : json_pack("[ss]", "0h", duration_text(ctx, period)));
    if (field->unstated)
        json_object_set_new(entry, "period_unknown", json_true());
    if (field->forcing)
        json_object_set_new(entry, "constant_in_time", json_true());
    if (json_array_size(field->aliases) > 0)
        json_object_set_new(entry, "original_names", json_deep_copy(field->aliases));
    return entry;
}

static void write_vector(tl_ctx *ctx, const char *folder, const char *name, const char *dtype,
                         const void *values, size_t count)
{
    tl_zarr_write_chunk(ctx, tl_zarr_create(ctx, tl_format(ctx, "%s/%s", folder, name), dtype, &count, 1), 0,
                        values);
}

static void write_statistics(tl_ctx *ctx, const char *folder, const char *prefix,
                             const tl_running_statistics *summaries, size_t count)
{
    static const char *const names[] = {"mean", "stdev", "minimum", "maximum", "count", "sums", "squares"};
    double *values = TL_NEW(ctx, double, count);
    for (size_t n = 0; n < TL_COUNT(names); n++) {
        for (size_t i = 0; i < count; i++) {
            tl_running_statistics t = summaries[i];
            tl_statistics s = tl_statistics_finish(t);
            values[i] = (double[]){s.mean,
                                   s.stdev,
                                   s.minimum,
                                   s.maximum,
                                   t.count,
                                   t.mean * t.count,
                                   t.squares + t.mean * t.mean * t.count}[n];
        }
        write_vector(ctx, folder, tl_format(ctx, "%s%s", prefix, names[n]), "<f8", values, count);
    }
    bool *has_nans = TL_NEW(ctx, bool, count);
    for (size_t i = 0; i < count; i++)
        has_nans[i] = summaries[i].nans > 0;
    write_vector(ctx, folder, tl_format(ctx, "%shas_nans", prefix), "|b1", has_nans, count);
}

static void describe_fields(tl_ctx *ctx, const tl_dataset *layout, const tl_running_statistics *values,
                            json_t *attributes)
{
    json_t *names = json_array(), *metadata = json_object(), *constants = json_array(),
           *with_nans = json_array();
    for (size_t f = 0; f < layout->n_fields; f++) {
        const tl_field *field = &layout->fields[f];
        json_t *entry = json_object_get(tl_json_at(layout->attributes, "variables_metadata"), field->name);
        entry = entry ? entry : tl_json_own(ctx, tl_field_metadata(ctx, field, NULL, NULL, 0));
        json_array_append_new(names, json_string(field->name));
        json_object_set(metadata, field->name, entry);
        if (json_is_true(tl_json_at(entry, "constant_in_time")))
            json_array_append_new(constants, json_string(field->name));
        if (values[f].nans > 0)
            json_array_append_new(with_nans, json_string(field->name));
    }
    json_object_update_new(attributes,
                           json_pack("{so so so so sb}", "variables", names, "variables_metadata", metadata,
                                     "constant_fields", constants, "variables_with_nans", with_nans,
                                     "allow_nans", json_array_size(with_nans) > 0));
}

static json_t *attributes_of(tl_ctx *ctx, const tl_dataset *layout, const tl_running_statistics *values)
{
    json_t *missing = json_array(), *shape = layout->rows
                                                 ? json_pack("[ii]", (int)layout->rows, (int)layout->columns)
                                                 : json_pack("[i]", (int)layout->n_points);
    for (size_t d = 0; layout->missing && d < layout->n_dates; d++)
        if (layout->missing[d])
            json_array_append_new(missing, json_string(tl_date_label(layout->dates[d]).text));
    tl_label first = tl_date_label(layout->dates[0]),
             last = tl_date_label(layout->dates[layout->n_dates - 1]);
    /* Anemoi wants a frequency of a single date too. */
    json_t *attributes = tl_json_own(
        ctx, json_pack("{so ss ss ss ss ss so ss si sb s[sss] s{ss} ss}", "field_shape", shape, "frequency",
                       duration_text(ctx, layout->frequency > 0 ? layout->frequency : 3600), "start_date",
                       first.text, "end_date", last.text, "statistics_start_date", first.text,
                       "statistics_end_date", last.text, "missing_dates", missing, "resolution", "unknown",
                       "ensemble_dimension", (int)layout->n_members, "flatten_grid", true, "order_by",
                       "valid_datetime", "param_level", "number", "remapping", "param_level",
                       "{param}_{levelist}", "version", "0.30"));
    json_object_update(attributes, (json_t *)layout->attributes);
    describe_fields(ctx, layout, values, attributes);
    return attributes;
}

tl_zarr *tl_dataset_write_data(tl_ctx *ctx, const char *folder, const tl_dataset *layout)
{
    size_t shape[] = {layout->n_dates, layout->n_fields, layout->n_members, layout->n_points};
    return tl_zarr_create(ctx, tl_format(ctx, "%s/data", folder), "<f4", shape, 4);
}

void tl_dataset_write_rest(tl_ctx *ctx, const char *folder, const tl_dataset *layout,
                           const tl_running_statistics *values, const tl_running_statistics *changes)
{
    write_vector(ctx, folder, "dates", "<M8[s]", layout->dates, layout->n_dates);
    write_vector(ctx, folder, "latitudes", "<f8", layout->latitudes, layout->n_points);
    write_vector(ctx, folder, "longitudes", "<f8", layout->longitudes, layout->n_points);
    write_statistics(ctx, folder, "", values, layout->n_fields);
    if (changes)
        write_statistics(ctx, folder,
                         tl_format(ctx, "statistics_tendencies_%s_", duration_text(ctx, layout->frequency)),
                         changes, layout->n_fields);
    tl_json_write(ctx, tl_format(ctx, "%s/.zgroup", folder),
                  tl_json_own(ctx, json_pack("{si}", "zarr_format", 2)));
    tl_json_write(ctx, tl_format(ctx, "%s/.zattrs", folder), attributes_of(ctx, layout, values));
}

struct tl_dataset_writer {
    const tl_dataset *layout;
    tl_draft *draft;
    tl_zarr *data;
    tl_running_statistics *summaries;
    size_t n_written;
};

tl_dataset_writer *tl_dataset_create(tl_ctx *ctx, const tl_dataset *layout)
{
    tl_dataset_writer *writer = TL_NEW(ctx, tl_dataset_writer, 1);
    *writer = (tl_dataset_writer){layout, tl_draft_name(ctx, layout->path), NULL,
                                  TL_NEW(ctx, tl_running_statistics, layout->n_fields), 0};
    writer->data = tl_dataset_write_data(ctx, writer->draft->temporary, layout);
    return writer;
}

void tl_dataset_append(tl_ctx *ctx, tl_dataset_writer *writer, const float *values)
{
    tl_zarr_write_chunk(ctx, writer->data, writer->n_written++, values);
    size_t count = writer->layout->n_points;
    for (size_t f = 0; f < writer->layout->n_fields; f++)
        tl_statistics_add(&writer->summaries[f], tl_statistics_of(values + f * count, NULL, count));
}

void tl_dataset_publish(tl_ctx *ctx, tl_dataset_writer *writer, bool replace)
{
    tl_dataset_write_rest(ctx, writer->draft->temporary, writer->layout, writer->summaries, NULL);
    (replace ? tl_draft_publish_over : tl_draft_publish)(ctx, writer->draft);
}
