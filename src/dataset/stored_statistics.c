#include "dataset/stored_statistics.h"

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

void tl_stored_statistics_read(tl_ctx *ctx, tl_dataset *dataset)
{
    static const char *const names[STATISTICS] = {
        [MEAN] = "mean", [STDEV] = "stdev", [MINIMUM] = "minimum", [MAXIMUM] = "maximum"};
    tl_scope scope = tl_scope_open(ctx);
    const tl_zarr *arrays[STATISTICS];
    const double *values[STATISTICS];
    for (int s = 0; s < STATISTICS; s++) {
        arrays[s] = tl_zarr_open(ctx, tl_format(ctx, "%s/%s", dataset->path, names[s]));
        tl_check(ctx, arrays[s]->shape[0] == dataset->n_fields,
                 "%s has %zu values, but the data array needs %zu; rebuild the dataset", arrays[s]->path,
                 arrays[s]->shape[0], dataset->n_fields);
        values[s] = tl_zarr_read_filled(ctx, arrays[s]);
    }

    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++)
        dataset->fields[f].statistics = (tl_statistics){.mean = values[MEAN][f],
                                                        .stdev = values[STDEV][f],
                                                        .minimum = values[MINIMUM][f],
                                                        .maximum = values[MAXIMUM][f]};
    for (int s = 0; tl_ok(ctx) && s < STATISTICS; s++)
        check_chunks(ctx, dataset, arrays[s], s);
    if (tl_ok(ctx))
        relabel_fractions(ctx, dataset);
    tl_scope_close(ctx, scope);
}
