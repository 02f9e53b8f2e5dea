/* zipped.h: the files of a Zarr store that lies in a zip archive, here or at an address. zarr_files.h says
 * how they are named. */
#pragma once
#include "base/json.h"
#include "base/path.h"
#include "remote/extent.h"

typedef struct tl_zipped tl_zipped;

/* Returns NULL, without an error, unless the file is a sound zip archive that holds a Zarr group, at its top
 * or in one folder. */
const tl_zipped *tl_zipped_open(tl_ctx *ctx, const char *path);

/* An object whose keys are the files' paths within the store. */
const json_t *tl_zipped_entries(const tl_zipped *zipped);
bool tl_zipped_has(const tl_zipped *zipped, const char *path);
bool tl_zipped_is_compressed(tl_ctx *ctx, const tl_zipped *zipped, const char *path);
/* A compressed file is unpacked into memory, unless it would take over `limit` bytes there. */
tl_extent tl_zipped_find(tl_ctx *ctx, const tl_zipped *zipped, const char *path, size_t limit);
/* Starts to fetch the file, if the archive has it. */
void tl_zipped_ahead(tl_ctx *ctx, const tl_zipped *zipped, const char *path);
