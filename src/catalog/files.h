/* files.h: finding data files, telling their formats by their content, and opening them. */
#pragma once
#include "catalog/signature.h"
#include "formats/store.h"

/* Returns whether the walk goes on. It runs in a scope of its own. */
typedef bool tl_file_visitor(tl_ctx *ctx, const char *path, void *payload);

/* Visits the files and Zarr stores under a path in the order of their names. The path is a file, a folder of
 * any depth, or a pattern with wildcards, here or at an address. Hidden files, unfinished downloads and what
 * is no regular file are passed over, unless the path names them itself. */
void tl_files_walk(tl_ctx *ctx, const char *path, tl_file_visitor *visit, void *payload);

/* Of what a folder or a pattern holds. A link that leads nowhere is kept, so that its reader reports it. */
bool tl_files_is_passed_over(tl_ctx *ctx, const char *path);

/* Whether the path is a file or a folder, a group within a netCDF file, or a pattern that matches any file.
 * Of an address: whether it is a file or a Zarr store. */
bool tl_files_exist(tl_ctx *ctx, const char *path);

/* Of a file or a folder. TL_COMPRESSED is only for what holds data, or is named so. */
tl_file_format tl_files_format(tl_ctx *ctx, const char *path);

/* Returns the path of a file that a library can open: the path itself or, if that is remote or compressed and
 * holds netCDF, HDF5 or GRIB, a local and unpacked copy that goes with the scope. */
const char *tl_files_plain(tl_ctx *ctx, const char *path);

/* A file, a Zarr store, or an entry of a ZIP file. */
typedef struct {
    const char *path;
    const char *name;  /* for messages */
    int64_t entry;     /* its index in a ZIP file, or -1 */
    const char *group; /* within a netCDF file, such as "/surface"; "" for the root */
    bool is_zarr;
    int64_t size, modified; /* in bytes and milliseconds, to notice a change */
} tl_input;

/* Whether the path is a netCDF or GRIB file, compressed or not, a ZIP file of some, a folder, or a pattern.
 */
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
    const char *temporary; /* of what had to be unpacked; else NULL */
} tl_open_input;

/* A compressed file or an entry of a ZIP file is unpacked to a temporary file, which goes with the scope or
 * may be removed earlier. Fails if the input has changed since it was found. */
tl_open_input tl_files_open(tl_ctx *ctx, const tl_input *input);
/* Starts to fetch a remote file. */
void tl_files_ahead(const tl_input *input);
