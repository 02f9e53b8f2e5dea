#include "dataset/dataset.h"

#include "base/date.h"
#include "base/lists.h"
#include "base/random.h"
#include "base/text.h"
#include "remote/version.h"

#include <stdlib.h>
#include <strings.h>

ptrdiff_t tl_dataset_date(const tl_dataset *dataset, int64_t time)
{
    const int64_t *found = bsearch(&time, dataset->dates, dataset->n_dates, sizeof time, tl_compare_times);
    if (!found)
        return -1;
    ptrdiff_t date = found - dataset->dates;
    return dataset->missing[date] ? -1 : date;
}

int tl_dataset_field(const tl_dataset *dataset, const char *name)
{
    /* A model's z is that of the ground, also where a file had z at one pressure level. */
    bool may_be_alias = !tl_is_upper_air(name);
    int former = -1, similar = -1, n_similar = 0;
    for (int f = 0; f < (int)dataset->n_fields; f++) {
        const tl_field *field = &dataset->fields[f];
        if (tl_equal(field->name, name))
            return f;
        if (tl_json_has(field->former_names, name))
            former = f;
        if (strcasecmp(field->name, name) == 0 || (may_be_alias && tl_json_has(field->aliases, name))) {
            similar = f;
            n_similar++;
        }
    }
    if (former >= 0)
        return former;
    return n_similar == 1 ? similar : -1;
}

int64_t tl_dataset_smallest_gap(const tl_dataset *dataset)
{
    int64_t smallest = 0;
    for (size_t d = 1; d < dataset->n_dates; d++) {
        int64_t gap = dataset->dates[d] - dataset->dates[d - 1];
        if (d == 1 || gap < smallest)
            smallest = gap;
    }
    return smallest;
}

const char *tl_dataset_dates_text(tl_ctx *ctx, const tl_dataset *dataset)
{
    return tl_format(ctx, "%s runs from %s to %s every %s", dataset->path,
                     tl_date_label(dataset->dates[0]).text,
                     tl_date_label(dataset->dates[dataset->n_dates - 1]).text,
                     tl_duration_label((double)dataset->frequency).text);
}

/* One date is drawn from each of equal parts of the record. An even stride could always meet the same hour of
 * the day. */
tl_date_indices tl_dataset_sample_dates(tl_ctx *ctx, const tl_dataset *dataset, size_t most)
{
    size_t *present = TL_NEW(ctx, size_t, dataset->n_dates);
    size_t n_present = 0;
    for (size_t d = 0; d < dataset->n_dates; d++)
        if (!dataset->missing[d])
            present[n_present++] = d;

    size_t parts = TL_MIN(n_present, most);
    tl_date_indices sample = {.indices = TL_NEW(ctx, size_t, parts), .count = parts};
    tl_random random = tl_random_stream(0, 0);
    for (size_t part = 0; part < parts; part++) {
        size_t first = part * n_present / parts, end = (part + 1) * n_present / parts;
        sample.indices[part] = present[first + tl_random_index(&random, end - first)];
    }
    return sample;
}

/* values: [point] of one field. wanted: [stretch], or NULL for all. */
static void convert_field(tl_conversion to, const bool *wanted, size_t n_points, float *values)
{
    for (size_t s = 0; s < tl_stretches(n_points); s++) {
        if (wanted && !wanted[s])
            continue;
        size_t end = TL_MIN((s + 1) * TL_STRETCH, n_points);
        for (size_t i = s * TL_STRETCH; i < end; i++)
            values[i] = (float)(values[i] * to.scale + to.offset);
    }
}

static void read_converted(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                           char *scratch)
{
    if (!tl_require(ctx, request.member < dataset->n_members, "%s has only %zu members", dataset->path,
                    dataset->n_members))
        return;
    dataset->backend->read(ctx, dataset, request, values, scratch);

    size_t n_points = dataset->n_points;
    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++) {
        const bool *wanted = request.wanted ? request.wanted + f * tl_stretches(n_points) : NULL;
        if (dataset->fields[f].converted)
            convert_field(dataset->fields[f].conversion, wanted, n_points, values + f * n_points);
    }
}

void tl_dataset_read(tl_ctx *ctx, const tl_dataset *dataset, size_t date, float *values, char *scratch)
{
    read_converted(ctx, dataset, (tl_dataset_request){.date = date}, values, scratch);
}

void tl_dataset_read_member(tl_ctx *ctx, const tl_dataset *dataset, size_t date, size_t member, float *values,
                            char *scratch)
{
    read_converted(ctx, dataset, (tl_dataset_request){.date = date, .member = member}, values, scratch);
}

void tl_dataset_read_wanted(tl_ctx *ctx, const tl_dataset *dataset, size_t date, const bool *wanted,
                            float *values, char *scratch)
{
    read_converted(ctx, dataset, (tl_dataset_request){.date = date, .wanted = wanted}, values, scratch);
}

void tl_dataset_ahead(const tl_dataset *dataset, tl_dataset_request request)
{
    if (!dataset->backend->ahead || !tl_version_any() || request.date >= dataset->n_dates ||
        dataset->missing[request.date])
        return;
    tl_ctx quiet = {0};
    dataset->backend->ahead(&quiet, dataset, request);
    tl_ctx_close(&quiet);
}

size_t tl_dataset_scratch_bytes(const tl_dataset *dataset)
{
    return dataset->backend->scratch_bytes(dataset);
}

void tl_dataset_check(tl_ctx *ctx, const tl_dataset *dataset, size_t date)
{
    if (dataset->backend->check)
        dataset->backend->check(ctx, dataset, date);
}

const tl_statistics *tl_dataset_tendencies(tl_ctx *ctx, const tl_dataset *dataset, int64_t delta)
{
    tl_statistics *changes = TL_NEW(ctx, tl_statistics, dataset->n_fields);
    for (size_t f = 0; f < dataset->n_fields; f++)
        changes[f] = TL_NO_STATISTICS;
    if (dataset->backend->tendencies && tl_ok(ctx))
        dataset->backend->tendencies(ctx, dataset, delta, changes);

    for (size_t f = 0; f < dataset->n_fields; f++)
        if (dataset->fields[f].converted)
            changes[f] = tl_field_convert_statistics(
                changes[f], (tl_conversion){.scale = dataset->fields[f].conversion.scale});
    return changes;
}

void tl_dataset_convert(tl_ctx *ctx, const tl_dataset *dataset, int index, const char *units,
                        tl_conversion conversion)
{
    tl_field *field = &dataset->fields[index];
    if (tl_converts(conversion) &&
        tl_require(ctx, !field->in_use,
                   "%s would have to give %s both in %s and in %s; use models with the same units",
                   dataset->path, field->name, field->meaning.units, units)) {
        tl_field_rescale(field, conversion);
        field->meaning.units = units;
    }
    field->in_use = true;
}
