#include "dataset/views/store_view.h"

#include "dataset/from_files.h"
#include "dataset/views/combine.h"
#include "dataset/views/reader.h"
#include "formats/zarr_files.h"

#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

tl_dataset *tl_store_view_of(tl_ctx *ctx, const tl_dataset *view)
{
    if (!view ||
        !tl_require(ctx, !view->described, "%s is only described, and has no values to write", view->path))
        return NULL;
    const tl_view *even = tl_combine_fill_gaps(ctx, tl_view_behind(view));
    tl_check(ctx, memchr(view->missing, false, view->n_dates), "all dates of %s are missing", view->path);
    return tl_ok(ctx) ? tl_view_dataset(ctx, even, view->definition) : NULL;
}

void tl_store_view_read(tl_ctx *ctx, const tl_dataset *view, size_t date, float *values, char *scratch)
{
    size_t n_points = view->n_points, n_members = view->n_members;
    if (n_members == 1) {
        tl_dataset_read(ctx, view, date, values, scratch);
        return;
    }

    tl_scope scope = tl_scope_open(ctx);
    float *member = TL_NEW(ctx, float, view->n_fields * n_points);
    for (size_t m = 0; m < n_members; m++) {
        tl_dataset_read_member(ctx, view, date, m, member, scratch);
        for (size_t f = 0; f < view->n_fields; f++)
            memcpy(values + (f * n_members + m) * n_points, member + f * n_points, n_points * sizeof *values);
    }
    tl_scope_close(ctx, scope);
}

/* A store is written by making or renaming files, which changes the time of the folder of its data. */
static unsigned long add_store(const tl_dataset *store, unsigned long crc)
{
    struct stat status = {0};
    stat(store->data->files ? store->path : store->data->path, &status);
    const tl_zarr_files *files = store->data->files;
    int64_t remote = tl_zarr_files_are_remote(files) ? tl_zarr_files_version(files, store->data->path) : 0;
    const int64_t version[] = {status.st_size + remote, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    return crc32_z(crc, (const Bytef *)version, sizeof version);
}

unsigned long tl_store_view_fingerprint(tl_ctx *ctx, const tl_dataset *view, unsigned long crc)
{
    const char *definition = tl_json_text(ctx, view->definition, 0);
    crc = crc32_z(crc, (const Bytef *)definition, strlen(definition));
    crc = crc32_z(crc, (const Bytef *)view->places, view->n_points * sizeof *view->places);

    const tl_view *behind = tl_view_behind(view);
    for (const tl_piece *piece = behind->pieces; piece < behind->pieces + behind->n_pieces; piece++)
        crc = piece->leaf->data ? add_store(piece->leaf, crc) : tl_from_files_fingerprint(piece->leaf, crc);
    return crc;
}

/* The numbers of values and of NaNs stay the measured ones. */
static void replace(tl_running_statistics *measured, tl_statistics stored)
{
    measured->count = fmax(measured->count, 1);
    measured->mean = stored.mean;
    measured->squares = stored.stdev * stored.stdev * measured->count;
    measured->minimum = stored.minimum;
    measured->maximum = stored.maximum;
}

void tl_store_view_keep_statistics(tl_ctx *ctx, const tl_dataset *view, tl_running_statistics *values,
                                   tl_running_statistics *changes)
{
    const tl_statistics *tendencies = tl_dataset_tendencies(ctx, view, view->frequency);
    for (size_t f = 0; f < view->n_fields; f++) {
        if (!isnan(tendencies[f].stdev))
            replace(&changes[f], tendencies[f]);
        if (tl_view_behind(view)->fields[f].statistics_estimated)
            continue;
        replace(&values[f], view->fields[f].statistics);

        /* They are no longer those of the written dates. */
        json_object_set((json_t *)view->attributes, "statistics_start_date", json_null());
        json_object_set((json_t *)view->attributes, "statistics_end_date", json_null());
    }
}
