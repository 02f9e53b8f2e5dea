/* Whether an absent chunk of a coordinate was left out by its writer, or lost. Declared in zarr.h. */
#include "formats/zarr.h"

#include <math.h>
#include <string.h>

void tl_zarr_refuse_absent(tl_ctx *ctx, const char *chunk)
{
    tl_fail(
        ctx,
        "the chunk %s is missing, and the fill value cannot stand for it; copy the dataset again or, if the "
        "chunk was left out on purpose, write it with write_empty_chunks=True",
        chunk);
}

/* Whether the `count` fill values from `first` on carry on the rise or fall of their neighbours, by steps no
 * larger than the others. Several in a row, as along the equator, need a neighbour on each side. */
static bool lies_in_line(const double *values, size_t length, size_t first, size_t count)
{
    size_t end = first + count;
    if (!isfinite(values[first]) || (count > 1 && (first == 0 || end == length)))
        return false;

    double largest_own = 0, largest_other = 0;
    bool rises = false, falls = false;
    for (size_t i = 1; i < length; i++) {
        double step = values[i] - values[i - 1];
        rises |= step > 0;
        falls |= step < 0;
        if (i == first || i == end)
            largest_own = fmax(largest_own, fabs(step));
        else
            largest_other = fmax(largest_other, fabs(step));
    }

    /* Where there are no other steps, the two beside it are compared with each other. */
    if (largest_other == 0 && first > 0 && end < length)
        largest_other = fabs(values[end] - values[first - 1]) / 2;
    bool repeats =
        (first > 0 && values[first - 1] == values[first]) || (end < length && values[end] == values[first]);
    return !(rises && falls) && !repeats && (largest_other == 0 || largest_own <= 1.001 * largest_other);
}

void tl_zarr_check_coordinate(tl_ctx *ctx, const tl_zarr *array, const double *values)
{
    tl_slab all = {0};
    memcpy(all.count, array->shape, sizeof all.count);
    const char *absent = tl_zarr_find_absent(ctx, array, &all);
    if (!absent)
        return;

    size_t length = 1, long_axes = 0;
    for (int d = 0; d < array->rank; d++) {
        length *= array->shape[d];
        long_axes += array->shape[d] > 1;
    }

    /* The absent values are all in the one run of fill values that a coordinate can have. */
    size_t first = 0, count = 0;
    for (size_t i = 0; i < length; i++) {
        if (values[i] != array->fill)
            continue;
        if (count == 0)
            first = i;
        count++;
    }
    if (count == 0 || long_axes > 1 || !lies_in_line(values, length, first, count))
        tl_zarr_refuse_absent(ctx, absent);
}

double *tl_zarr_read_vector(tl_ctx *ctx, const tl_zarr *array)
{
    double *values = tl_zarr_read_filled(ctx, array);
    if (values)
        tl_zarr_check_coordinate(ctx, array, values);
    for (size_t i = 0; values && array->seconds > 0 && i < array->shape[0]; i++)
        values[i] *= array->seconds;
    return tl_ok(ctx) ? values : NULL;
}
