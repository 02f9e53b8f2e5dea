/* opened.h: a file that stays the same one while it is read, even if another takes its name, as happens to
 * the last checkpoint of a live run. */
#pragma once
#include "base/ctx.h"

#include <time.h>

typedef struct {
    const char *path;
    FILE *stream;
    size_t size;
    struct timespec modified;
} tl_opened;

/* A regular file. After an error, the stream is NULL. */
const tl_opened *tl_opened_new(tl_ctx *ctx, const char *path);
/* 64 hexadecimal digits. Fails if the file was written to since it was opened, so the hash is that of all
 * that has been read from it. The stream keeps its position. */
char *tl_opened_sha256(tl_ctx *ctx, const tl_opened *file);
