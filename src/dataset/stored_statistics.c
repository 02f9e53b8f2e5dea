#include "dataset/stored_statistics.h"

#include "base/date.h"
#include "catalog/fractions.h"

enum { MEAN, STDEV, MINIMUM, MAXIMUM, STATISTICS };

/* Zarr's writers leave out a chunk of zeros, such as the minima of rain and cloud. */
static bool may_be_zero(tl_ctx *ctx, const tl_field *field, int statistic)
{
    tl_statistics s = field->statistics;
    if (statistic == STDEV)
        return s.minimum == s.maximum;
    if (!tl_may_vanish(ctx, field->name, field->meaning.units))
        return false;
    if (statistic == MINIMUM)
        return s.mean >= 0;
    return s.mean == 0 && s.minimum == 0 && s.maximum == 0;
}

/* Refuses an absent chunk, unless the statistics in it may really be zero. */
static void check_chunks(tl_ctx *ctx, const tl_dataset *dataset, const tl_zarr *array, int statistic)
{
    if (!tl_zarr_find_absent(ctx, array, &(tl_slab){.count = {dataset->n_fields}}))
        return;

    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++) {
        const char *absent = tl_zarr_find_absent(ctx, array, &(tl_slab){.start = {f}, .count = {1}});
        if (absent && !(array->fill == 0 && may_be_zero(ctx, &dataset->fields[f], statistic)))
            tl_zarr_refuse_absent(ctx, absent);
    }
}

static void relabel_fractions(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_percentage *variables = TL_NEW(ctx, tl_percentage, dataset->n_fields);
    size_t *indices = TL_NEW(ctx, size_t, dataset->n_fields), count = 0;
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const tl_field *field = &dataset->fields[f];
        if (!tl_fractions_is_percent(field->meaning.units))
            continue;
        indices[count] = f;
        variables[count++] = (tl_percentage){.name = field->name, .maximum = field->statistics.maximum};
    }

    tl_fractions_find(ctx, dataset->path, variables, count);
    for (size_t i = 0; i < count; i++)
        if (variables[i].is_fraction)
            dataset->fields[indices[i]].meaning.units = TL_FRACTION_UNITS;
}

/* Reads the four arrays whose names start with the prefix. statistics: [field]. */
static void read_arrays(tl_ctx *ctx, const tl_dataset *dataset, const char *prefix,
                        const tl_zarr *arrays[STATISTICS], tl_statistics *statistics)
{
    static const char *const names[STATISTICS] = {
        [MEAN] = "mean", [STDEV] = "stdev", [MINIMUM] = "minimum", [MAXIMUM] = "maximum"};
    const double *values[STATISTICS];
    for (int s = 0; s < STATISTICS; s++) {
        const char *path = tl_format(ctx, "%s/%s%s", dataset->path, prefix, names[s]);
        arrays[s] = tl_zarr_open_in(ctx, dataset->data->files, path);
        tl_check(ctx, arrays[s]->shape[0] == dataset->n_fields,
                 "%s has %zu values, but the data array needs %zu; rebuild the dataset", arrays[s]->path,
                 arrays[s]->shape[0], dataset->n_fields);
        values[s] = tl_zarr_read_filled(ctx, arrays[s]);
    }

    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++)
        statistics[f] = (tl_statistics){.mean = values[MEAN][f],
                                        .stdev = values[STDEV][f],
                                        .minimum = values[MINIMUM][f],
                                        .maximum = values[MAXIMUM][f]};
}

void tl_stored_statistics_read(tl_ctx *ctx, tl_dataset *dataset)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_zarr *arrays[STATISTICS];
    tl_statistics *statistics = TL_NEW(ctx, tl_statistics, dataset->n_fields);
    read_arrays(ctx, dataset, "", arrays, statistics);
    for (size_t f = 0; f < dataset->n_fields; f++)
        dataset->fields[f].statistics = statistics[f];

    for (int s = 0; tl_ok(ctx) && s < STATISTICS; s++)
        check_chunks(ctx, dataset, arrays[s], s);
    if (tl_ok(ctx))
        relabel_fractions(ctx, dataset);
    tl_scope_close(ctx, scope);
}

static const char *prefix_for(tl_ctx *ctx, const char *duration)
{
    return tl_format(ctx, "statistics_tendencies_%s_", duration);
}

const char *tl_stored_statistics_tendency_prefix(tl_ctx *ctx, int64_t delta)
{
    const int64_t day = 86400;
    return prefix_for(ctx, delta % day == 0 ? tl_format(ctx, "%lldd", (long long)(delta / day))
                                            : tl_duration_for_anemoi(ctx, delta));
}

void tl_stored_statistics_read_tendencies(tl_ctx *ctx, const tl_dataset *dataset, int64_t delta,
                                          tl_statistics *changes)
{
    /* Some stores have 24h where Anemoi now has 1d. */
    const char *prefixes[] = {tl_stored_statistics_tendency_prefix(ctx, delta),
                              prefix_for(ctx, tl_duration_for_anemoi(ctx, delta))};
    for (size_t i = 0; i < TL_COUNT(prefixes) && !dataset->described; i++) {
        if (tl_zarr_is_array(ctx, dataset->data->files,
                             tl_format(ctx, "%s/%sstdev", dataset->path, prefixes[i]))) {
            const tl_zarr *arrays[STATISTICS];
            read_arrays(ctx, dataset, prefixes[i], arrays, changes);
            return;
        }
    }
}
