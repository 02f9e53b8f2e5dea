/* unpack.h: compressed files and the entries of ZIP files, as temporary files in TMPDIR, which go with the
 * scope. */
#pragma once
#include "catalog/signature.h"

/* The format of what a compressed file holds. Damage is an error. */
tl_file_format tl_unpack_format(tl_ctx *ctx, const char *path);
/* Returns the path of the unpacked file, or NULL, without an error, if that would be neither netCDF nor GRIB.
 * The first files that a process unpacks are kept, so that opening them again takes only a copy. */
const char *tl_unpack_file(tl_ctx *ctx, const char *path);

/* Fails unless it is a sound ZIP file within the limits. */
struct zip *tl_unpack_open_zip(tl_ctx *ctx, const char *path);
tl_file_format tl_unpack_entry_format(tl_ctx *ctx, struct zip *zip, int64_t index);
const char *tl_unpack_entry(tl_ctx *ctx, const char *path, int64_t index);
