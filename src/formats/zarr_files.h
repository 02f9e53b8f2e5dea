/* zarr_files.h: the files of a Zarr store, in a folder, in a zip archive, or at an address. A file goes by
 * the path that it would have in a folder, such as era5.zarr.zip/data/0.0.0.0. Where `files` is NULL, the
 * functions work on a local folder. Several threads, and processes that are forked later, may read at once.
 */
#pragma once
#include "base/json.h"
#include "formats/zipped.h"

typedef struct tl_zarr_files tl_zarr_files;

/* Returns NULL, without an error, for a local folder and for what is no store. */
const tl_zarr_files *tl_zarr_files_open(tl_ctx *ctx, const char *path);
bool tl_zarr_files_are_remote(const tl_zarr_files *files);
/* Of a remote store, a number that changes when the store, or the array at that path, is written anew. */
int64_t tl_zarr_files_version(const tl_zarr_files *files, const char *path);

/* The sorted paths of what is at the top of the store. */
tl_paths tl_zarr_files_list(tl_ctx *ctx, const tl_zarr_files *files, const char *path);
/* Whether there is a file of metadata with that name, such as .zarray, in the folder. */
bool tl_zarr_files_describe(tl_ctx *ctx, const tl_zarr_files *files, const char *folder, const char *name);
json_t *tl_zarr_files_read_json(tl_ctx *ctx, const tl_zarr_files *files, const char *path);

/* The file of a chunk, or of a shard. */
typedef struct {
    const tl_zarr_files *files;
    const char *array, *path;
    size_t limit; /* on the bytes that it may unpack to */
} tl_chunk_file;

bool tl_zarr_files_has(tl_ctx *ctx, tl_chunk_file file);
/* Whether finding the file takes as long as reading it. */
bool tl_zarr_files_is_slow_to_find(tl_ctx *ctx, tl_chunk_file file);
/* The whole file, fetched. An absent one has no stream. */
tl_extent tl_zarr_files_fetch(tl_ctx *ctx, tl_chunk_file file);
/* The same, but a remote file is not fetched, so that parts of it can be. */
tl_extent tl_zarr_files_find(tl_ctx *ctx, tl_chunk_file file);

/* These start to fetch, from a remote store, a whole file, the word on whether it is there, and the metadata
 * of an array. */
void tl_zarr_files_ahead(tl_ctx *ctx, tl_chunk_file file);
void tl_zarr_files_ask_ahead(tl_chunk_file file);
void tl_zarr_files_describe_ahead(tl_ctx *ctx, const tl_zarr_files *files, const char *array);
