/* zipped.h: the files of a Zarr store that lies in a zip archive. A file goes by the path that it would have
 * if the archive were a folder, such as era5.zarr.zip/data/0.0.0.0. Where `zipped` is NULL, the functions
 * work on plain files. Several threads, and processes that are forked later, may read at once. */
#pragma once
#include "base/json.h"
#include "base/path.h"

typedef struct tl_zipped tl_zipped;

/* Returns NULL, without an error, unless the path is a sound zip archive that holds a Zarr group, at its top
 * or in one folder. */
const tl_zipped *tl_zipped_open(tl_ctx *ctx, const char *path);

bool tl_zipped_has(const tl_zipped *zipped, const char *path);
/* Whether the archive has compressed the file, so that opening it takes as long as reading it. */
bool tl_zipped_is_compressed(const tl_zipped *zipped, const char *path);
/* The sorted paths of what is at the top of the store. */
tl_paths tl_zipped_list(tl_ctx *ctx, const tl_zipped *zipped, const char *path);

/* Where a file's bytes are. The stream may be shared, so it is read with pread. */
typedef struct {
    FILE *stream; /* NULL after an error */
    size_t offset, size;
} tl_zipped_file;

/* A compressed file is unpacked into memory, unless it would take over `limit` bytes there. */
tl_zipped_file tl_zipped_find(tl_ctx *ctx, const tl_zipped *zipped, const char *path, size_t limit);
json_t *tl_zipped_read_json(tl_ctx *ctx, const tl_zipped *zipped, const char *path);
