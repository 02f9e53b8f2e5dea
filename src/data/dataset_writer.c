/* Writing datasets. Declared in dataset.h. */
#include "data/dataset.h"

#include "base/date.h"
#include "base/file.h"

/* Welford's running mean and sum of squared deviations. */
typedef struct {
    double count, mean, squares, minimum, maximum;
} tally;

struct tl_dataset_writer {
    const tl_dataset *layout;
    tl_draft *draft;
    tl_zarr *data;
    tally *tallies;
    size_t n_written;
};

static void write_vector(tl_ctx *ctx, const tl_dataset_writer *writer, const char *name, const char *dtype,
                         const void *values, size_t count)
{
    const char *path = tl_format(ctx, "%s/%s", writer->draft->temporary, name);
    tl_zarr_write_chunk(ctx, tl_zarr_create(ctx, path, dtype, &count, 1), 0, values);
}

static json_t *attributes_of(tl_ctx *ctx, const tl_dataset *layout)
{
    json_t *names = json_array(), *metadata = json_object();
    for (const tl_field *field = layout->fields; field < layout->fields + layout->n_fields; field++) {
        json_array_append_new(names, json_string(field->name));
        json_t *entry =
            json_pack("{ss sb}", "units", field->meaning.units, "computed_forcing", field->forcing);
        json_object_set_new(metadata, field->name, entry);
    }
    json_t *shape = layout->rows ? json_pack("[ii]", (int)layout->rows, (int)layout->columns)
                                 : json_pack("[i]", (int)layout->n_points);
    return tl_json_own(ctx, json_pack("{ss so so so ss ss ss s[] ss si sb ss}", "description",
                                      tl_json_string(layout->attributes, "description", ""), "variables",
                                      names, "variables_metadata", metadata, "field_shape", shape,
                                      "frequency", tl_duration_label((double)layout->frequency).text,
                                      "start_date", tl_date_label(layout->dates[0]).text, "end_date",
                                      tl_date_label(layout->dates[layout->n_dates - 1]).text, "missing_dates",
                                      "resolution", "unknown", "ensemble_dimension", 1, "flatten_grid", true,
                                      "version", "0.30"));
}

tl_dataset_writer *tl_dataset_create(tl_ctx *ctx, const tl_dataset *layout)
{
    tl_check(ctx, !tl_path_exists(layout->path), "%s exists already; remove it, or choose another name",
             layout->path);
    tl_dataset_writer *writer = TL_NEW(ctx, tl_dataset_writer, 1);
    *writer = (tl_dataset_writer){layout, tl_draft_name(ctx, layout->path), NULL,
                                  TL_NEW(ctx, tally, layout->n_fields), 0};
    const char *folder = writer->draft->temporary;
    size_t shape[] = {layout->n_dates, layout->n_fields, 1, layout->n_points};
    writer->data = tl_zarr_create(ctx, tl_format(ctx, "%s/data", folder), "<f4", shape, 4);
    write_vector(ctx, writer, "dates", "<M8[s]", layout->dates, layout->n_dates);
    write_vector(ctx, writer, "latitudes", "<f8", layout->latitudes, layout->n_points);
    write_vector(ctx, writer, "longitudes", "<f8", layout->longitudes, layout->n_points);
    tl_json_write(ctx, tl_format(ctx, "%s/.zgroup", folder),
                  tl_json_own(ctx, json_pack("{si}", "zarr_format", 2)));
    tl_json_write(ctx, tl_format(ctx, "%s/.zattrs", folder), attributes_of(ctx, layout));
    return writer;
}

void tl_dataset_append(tl_ctx *ctx, tl_dataset_writer *writer, const float *values)
{
    tl_zarr_write_chunk(ctx, writer->data, writer->n_written++, values);
    size_t n_points = writer->layout->n_points;
    for (size_t i = 0; i < writer->layout->n_fields * n_points; i++) {
        if (isnan(values[i]))
            continue;
        tally *t = &writer->tallies[i / n_points];
        double value = values[i], deviation = value - t->mean;
        t->minimum = t->count > 0 ? fmin(t->minimum, value) : value;
        t->maximum = t->count > 0 ? fmax(t->maximum, value) : value;
        t->count++;
        t->mean += deviation / t->count;
        t->squares += deviation * (value - t->mean);
    }
}

void tl_dataset_publish(tl_ctx *ctx, tl_dataset_writer *writer)
{
    static const char *const names[] = {"mean", "stdev", "minimum", "maximum"};
    size_t count = writer->layout->n_fields;
    double *values = TL_NEW(ctx, double, count);
    for (size_t s = 0; s < TL_COUNT(names); s++) {
        for (size_t i = 0; i < count; i++) {
            const tally *t = &writer->tallies[i];
            values[i] = (double[]){t->mean, sqrt(t->squares / t->count), t->minimum, t->maximum}[s];
        }
        write_vector(ctx, writer, names[s], "<f8", values, count);
    }
    tl_draft_publish(ctx, writer->draft);
}
