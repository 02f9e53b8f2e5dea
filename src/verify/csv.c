#include "verify/csv.h"

#include "formats/csv.h"

/* What is neither text nor a number leaves the field empty. */
static void write_field(FILE *out, const json_t *value, char separator)
{
    if (json_is_string(value))
        tl_csv_write_text(out, json_string_value(value));
    else if (json_is_number(value))
        fprintf(out, "%.9g", json_number_value(value));
    fputc(separator, out);
}

/* Writes the number that the row has under `key` as the value of `metric`, if the row has that key. */
static void write_line(FILE *out, const tl_scoring *scoring, const json_t *row, const char *metric,
                       const char *key)
{
    const json_t *value = json_object_get(row, key);
    if (!value)
        return;

    for (const char *const *column = scoring->csv_keys; *column; column++)
        write_field(out, json_object_get(row, *column), ',');
    fprintf(out, "%s,", metric);
    write_field(out, value, ',');
    write_field(out, json_object_get(row, "low"), ',');
    write_field(out, json_object_get(row, "high"), '\n');
}

static void write_metrics(FILE *out, const tl_scoring *scoring, const json_t *rows)
{
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row)
        for (const tl_metric *metric = scoring->metrics; *metric != TL_NO_METRIC; metric++)
            write_line(out, scoring, row, tl_metrics[*metric].key, tl_metrics[*metric].key);
}

/* Each bin of a reliability diagram has three lines, such as bin_3_observed. */
static void write_reliability(FILE *out, const tl_scoring *scoring, const json_t *row)
{
    static const char *const lists[] = {"probability", "observed", "share"};
    json_t *line = json_copy((json_t *)row);
    for (size_t bin = 0; bin < json_array_size(json_object_get(row, "share")); bin++) {
        for (size_t i = 0; i < TL_COUNT(lists); i++) {
            char metric[48];
            snprintf(metric, sizeof metric, "bin_%zu_%s", bin, lists[i]);
            json_object_set(line, "value", json_array_get(json_object_get(row, lists[i]), bin));
            write_line(out, scoring, line, metric, "value");
        }
    }
    json_decref(line);
}

void tl_csv_write_scores(FILE *out, const tl_scoring *scoring, const json_t *scores)
{
    for (const char *const *column = scoring->csv_keys; *column; column++)
        fprintf(out, "%s,", *column);
    fputs("metric,value,low,high\n", out);

    write_metrics(out, scoring, json_object_get(scores, "scores"));
    write_metrics(out, scoring, json_object_get(scores, "events"));

    size_t i;
    const json_t *row;
    json_array_foreach (json_object_get(scores, "spectra"), i, row)
        write_line(out, scoring, row, "small_scale_variance", "small_scale_variance");
    json_array_foreach (json_object_get(scores, "differences"), i, row)
        write_line(out, scoring, row, tl_json_string(row, "metric", ""), "difference");
    json_array_foreach (json_object_get(scores, "reliability"), i, row)
        write_reliability(out, scoring, row);
}
