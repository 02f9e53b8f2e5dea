/* files.h: finding data files, telling their formats by their content, and opening them. */
#pragma once
#include "formats/store.h"

/* Returns whether the walk goes on. It runs in a scope of its own. */
typedef bool tl_file_visitor(tl_ctx *ctx, const char *path, void *payload);

/* Visits the files and Zarr stores under a path in the order of their names. The path is a file, a folder of
 * any depth, or a pattern with wildcards. Hidden files, unfinished downloads and what is no regular file are
 * passed over, unless the path names them itself. */
void tl_files_walk(tl_ctx *ctx, const char *path, tl_file_visitor *visit, void *payload);

typedef enum { TL_NO_FORMAT, TL_NETCDF, TL_ZARR, TL_GRIB, TL_ZIP } tl_file_format;

/* A file, a Zarr store, or an entry of a ZIP file. */
typedef struct {
    const char *path;
    const char *name; /* for messages */
    int64_t entry;    /* its index in a ZIP file, or -1 */
    tl_file_format format;
    int64_t size, modified; /* in bytes and milliseconds, to notice a change */
} tl_input;

/* Whether the path is a netCDF or GRIB file, a ZIP file of some, a folder, or a pattern. */
bool tl_files_hold_data(tl_ctx *ctx, const char *path);

/* Calls `add` for each netCDF, Zarr and GRIB input under a path, and fails if there is none. The input's
 * texts last only for that call. */
void tl_files_find_inputs(tl_ctx *ctx, const char *path,
                          void (*add)(tl_ctx *ctx, tl_input input, void *payload), void *payload);

/* An open input: a store, or else the stream of a GRIB file. */
typedef struct {
    tl_store *store;
    FILE *stream;
    const char *path;      /* valid until `temporary` is removed */
    const char *temporary; /* of an unpacked entry of a ZIP file; else NULL */
} tl_open_input;

/* An entry of a ZIP file is unpacked to a temporary file, which goes with the scope or may be removed
 * earlier. Fails if the input has changed since it was found. */
tl_open_input tl_files_open(tl_ctx *ctx, const tl_input *input);
