#include "stations/lines.h"

#include "base/file.h"
#include "base/lists.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { CHUNK = 1 << 16, ROOM = TL_LONGEST_LINE + 2 * CHUNK };

struct tl_lines {
    gzFile file;
    iconv_t from_utf16; /* NULL for any other encoding */
    char *raw;          /* [CHUNK]: UTF-16 that is not converted yet */
    size_t n_raw;

    char *buffer;       /* [ROOM + 1] */
    size_t start, next; /* where the line that was read last begins, and where the next one does */
    size_t end, number;
    bool after_return; /* the last byte that was read is a carriage return */
};

static void close_file(void *file)
{
    gzclose(file);
}

static void close_converter(void *converter)
{
    iconv_close(converter);
}

static iconv_t open_converter(tl_ctx *ctx, const char *encoding)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    bool opened = tl_require(ctx, (intptr_t)converter != -1,
                             "this system cannot convert %s; save the file as UTF-8", encoding);
    return opened ? tl_own(ctx, converter, close_converter) : NULL;
}

const char *tl_lines_utf8(tl_ctx *ctx, const char *text)
{
    if (tl_is_utf8(text) || !tl_ok(ctx))
        return text;

    size_t left = strlen(text), room = 3 * left;
    char *converted = TL_NEW(ctx, char, room + 1), *from = (char *)text, *to = converted;
    iconv_t converter = open_converter(ctx, "WINDOWS-1252");
    tl_check(ctx, iconv(converter, &from, &left, &to, &room) != (size_t)-1,
             "a name is neither UTF-8 nor Windows-1252; save the file as UTF-8");
    return converted;
}

static size_t read_bytes(tl_ctx *ctx, const tl_lines *lines, char *bytes, size_t most)
{
    int count = gzread(lines->file, bytes, (unsigned)most), status = Z_OK;
    gzerror(lines->file, &status);
    tl_check(ctx, count >= 0 && status == Z_OK, "it is truncated or damaged; copy it again");
    return tl_ok(ctx) ? (size_t)count : 0;
}

tl_lines *tl_lines_open(tl_ctx *ctx, const char *path)
{
    tl_lines *lines = TL_NEW(ctx, tl_lines, 1);
    FILE *stream = tl_file_open(ctx, path, NULL);
    if (stream)
        lines->file = tl_own(ctx, gzdopen(dup(fileno(stream)), "rb"), close_file);
    if (!tl_require(ctx, lines->file, "cannot open it: %s", strerror(errno)))
        return lines;
    lines->buffer = TL_NEW(ctx, char, ROOM + 1);

    char mark[3] = "";
    read_bytes(ctx, lines, mark, sizeof mark);
    if (memcmp(mark, "\xef\xbb\xbf", 3) != 0)
        gzrewind(lines->file);
    if (memcmp(mark, "\xff\xfe", 2) == 0 || memcmp(mark, "\xfe\xff", 2) == 0) {
        lines->from_utf16 = open_converter(ctx, "UTF-16");
        lines->raw = TL_NEW(ctx, char, CHUNK);
    }
    return lines;
}

/* Writes at most 2 * CHUNK bytes, and returns how many. */
static size_t read_utf16(tl_ctx *ctx, tl_lines *lines, char *bytes)
{
    lines->n_raw += read_bytes(ctx, lines, lines->raw + lines->n_raw, CHUNK - lines->n_raw);
    char *from = lines->raw, *to = bytes;
    size_t room = 2 * (size_t)CHUNK;
    bool failed = iconv(lines->from_utf16, &from, &lines->n_raw, &to, &room) == (size_t)-1;
    tl_check(ctx, !failed || (errno == EINVAL && to > bytes), "it is no valid UTF-16; save it as UTF-8");
    memmove(lines->raw, from, lines->n_raw);
    return (size_t)(to - bytes);
}

/* Makes each end of a line one line feed, and returns the new size. */
static size_t unify_ends(tl_lines *lines, char *bytes, size_t size)
{
    if (!lines->after_return && !memchr(bytes, '\r', size))
        return size;

    size_t kept = 0;
    bool after_return = lines->after_return;
    for (size_t i = 0; i < size; i++) {
        char c = bytes[i];
        bytes[kept] = c == '\r' ? (char)'\n' : c;
        kept += c != '\n' || !after_return;
        after_return = c == '\r';
    }
    lines->after_return = after_return;
    return kept;
}

/* Reads on, and keeps the buffer from the start of the present line. Returns false at the end. */
static bool refill(tl_ctx *ctx, tl_lines *lines)
{
    lines->end -= lines->start;
    lines->next -= lines->start;
    memmove(lines->buffer, lines->buffer + lines->start, lines->end);
    lines->start = 0;
    if (!tl_require(ctx, lines->end <= TL_LONGEST_LINE,
                    "line %zu has over %d bytes; is a quote not closed, or is this no text?",
                    lines->number + 1, TL_LONGEST_LINE))
        return false;

    char *bytes = lines->buffer + lines->end;
    size_t size = lines->from_utf16 ? read_utf16(ctx, lines, bytes) : read_bytes(ctx, lines, bytes, CHUNK);
    tl_check(ctx, !memchr(bytes, '\0', size), "it is no text; save it as CSV in UTF-8");
    lines->end += unify_ends(lines, bytes, size);
    return size > 0 && tl_ok(ctx);
}

/* Takes the text from lines->start up to the first end of a line after lines->next. */
static bool take_line(tl_ctx *ctx, tl_lines *lines, tl_line *line)
{
    char *end = memchr(lines->buffer + lines->next, '\n', lines->end - lines->next);
    while (!end && refill(ctx, lines))
        end = memchr(lines->buffer + lines->next, '\n', lines->end - lines->next);
    if (!tl_ok(ctx) || (!end && lines->next == lines->end))
        return false;

    line->is_closed = end != NULL;
    if (!end)
        end = lines->buffer + lines->end;
    *end = '\0';
    line->text = lines->buffer + lines->start;
    line->length = (size_t)(end - line->text);
    line->number = ++lines->number;
    lines->next = (size_t)(end - lines->buffer) + line->is_closed;
    return true;
}

bool tl_lines_next(tl_ctx *ctx, tl_lines *lines, tl_line *line)
{
    lines->start = lines->next;
    return tl_ok(ctx) && take_line(ctx, lines, line);
}

bool tl_lines_extend(tl_ctx *ctx, tl_lines *lines, tl_line *line)
{
    if (!tl_ok(ctx) || !line->is_closed)
        return false;
    line->text[line->length] = ' ';
    return take_line(ctx, lines, line);
}
