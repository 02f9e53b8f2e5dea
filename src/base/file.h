/* file.h: reading, hashing, locking and writing whole files. It brings paths and drafts with it. */
#pragma once
#include "base/draft.h"
#include "base/path.h"

#include <time.h>

typedef struct {
    const char *data;
    size_t size;
} tl_bytes;

/* Opens a regular file for reading, and stores its bytes in `size` unless that is NULL. */
FILE *tl_file_open(tl_ctx *ctx, const char *path, size_t *size);
/* Reads exactly `size` bytes, and leaves the stream's position, so that threads may share the stream. */
bool tl_file_read_at(FILE *stream, size_t offset, void *bytes, size_t size);
/* The CRC-32 of so many bytes, which it reads in that way. */
bool tl_file_crc32(FILE *stream, size_t offset, size_t size, uint32_t *crc);
/* Returns the content, followed by a NUL. Refuses a file of over `limit` bytes. */
char *tl_file_read(tl_ctx *ctx, const char *path, size_t limit, size_t *size);
/* Maps a regular file into memory, so that it is read only as it is used. The result is empty after an error.
 */
tl_bytes tl_file_map(tl_ctx *ctx, const char *path);
/* Reads the numbers that follow `label` at the start of a line, in a file of /proc or /sys. A number that is
 * not there keeps its value. */
void tl_file_read_numbers(const char *path, const char *label, double *numbers, int count);
/* Writes through a draft, so that a crash leaves the old version or the new one. */
void tl_file_write(tl_ctx *ctx, const char *path, const void *bytes, size_t size);
/* Takes an exclusive lock, which is held until the scope closes or the process ends. Returns false, without
 * an error, if another process holds it. */
bool tl_file_lock(tl_ctx *ctx, const char *path);
/* Whether a process holds that lock. It writes nothing. */
bool tl_file_is_locked(const char *path);

/* A file that stays the same one while it is read, even if another takes its name, as happens to the last
 * checkpoint of a live run. */
typedef struct {
    const char *path;
    FILE *stream;
    size_t size;
    struct timespec modified;
} tl_opened;

/* Opens a regular file. After an error, the result's stream is NULL. */
const tl_opened *tl_opened_new(tl_ctx *ctx, const char *path);

/* Each returns a SHA-256 as 64 hexadecimal digits. */
char *tl_sha256(tl_ctx *ctx, tl_bytes bytes);
char *tl_file_sha256(tl_ctx *ctx, const char *path);
/* Fails if the file was written to since it was opened, so the hash is that of all that has been read from
 * it. The stream keeps its position. */
char *tl_opened_sha256(tl_ctx *ctx, const tl_opened *file);
