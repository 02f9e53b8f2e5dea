/* zarr.h: arrays of Zarr version 2, in folders, raw or compressed with Blosc. */
#pragma once
#include "base/json.h"
#include "base/number.h"

enum { TL_ZARR_RANK = 4 };

typedef struct {
    const char *path;
    int rank;
    size_t shape[TL_ZARR_RANK], chunks[TL_ZARR_RANK]; /* filled up with ones at the end */
    tl_number_type type;
    double seconds; /* per unit of an array of times, else 0 */
    bool blosc;
    char separator;
} tl_zarr;

tl_zarr *tl_zarr_open(tl_ctx *ctx, const char *path);
/* The same from the content of .zarray. */
tl_zarr *tl_zarr_describe(tl_ctx *ctx, const char *path, const json_t *metadata);
/* A one-dimensional array. Times come in seconds. */
double *tl_zarr_read_vector(tl_ctx *ctx, const tl_zarr *array);
/* array[index, :, 0, :]. Zarr would fill in an absent chunk; here it is an error, since Anemoi writes them
 * all. */
void tl_zarr_read_fields(tl_ctx *ctx, const tl_zarr *array, size_t index, float *fields, char *room);
/* The bytes that reading needs beside the fields. */
size_t tl_zarr_room(const tl_zarr *array);
/* Finds absent and truncated chunks of the same part, without reading them. */
void tl_zarr_check_fields(tl_ctx *ctx, const tl_zarr *array, size_t index);

/* Creates the array. Entry i along the first axis is one chunk, unless the array has no other axis. */
tl_zarr *tl_zarr_create(tl_ctx *ctx, const char *path, const char *dtype, const size_t *shape, int rank);
void tl_zarr_write_chunk(tl_ctx *ctx, const tl_zarr *array, size_t index, const void *values);
