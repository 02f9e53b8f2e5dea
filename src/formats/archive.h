/* archive.h: reading the entries of a zip archive, as PyTorch and NumPy write them. */
#pragma once
#include "base/file.h"

typedef struct {
    struct zip *zip;
    const tl_opened *opened;
    /* An entry may be so many times as large as the whole file. A larger one counts as damaged. */
    uint64_t max_compression;
} tl_archive;

/* Its `zip` is NULL after an error. */
tl_archive tl_archive_open(tl_ctx *ctx, const char *path, uint64_t max_compression);
/* The index of an entry, or -1 if it is absent. */
int64_t tl_archive_find(const tl_archive *archive, const char *name);
/* The name of an entry, or NULL if there are not so many. */
const char *tl_archive_name(const tl_archive *archive, int64_t index);
/* The bytes of an entry. A missing one is an error, which calls it `name`. */
uint64_t tl_archive_size(tl_ctx *ctx, const tl_archive *archive, int64_t index, const char *name);
/* Reads a whole entry, and checks its checksum. */
void tl_archive_read(tl_ctx *ctx, const tl_archive *archive, int64_t index, void *bytes, uint64_t size);
