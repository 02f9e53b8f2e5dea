/* lines.h: a text file line by line, in memory that does not grow with the file. The file may be compressed
 * by gzip, may start with a byte-order mark of UTF-8 or UTF-16, and may end its lines in any of the three
 * ways. */
#pragma once
#include "base/ctx.h"

enum { TL_LONGEST_LINE = 1 << 18 };

typedef struct {
    char *text; /* without its end. The caller may change it, and it holds until the next line is read */
    size_t length;
    size_t number;  /* from 1 on */
    bool is_closed; /* false for a last line without an end */
} tl_line;

typedef struct tl_lines tl_lines;

tl_lines *tl_lines_open(tl_ctx *ctx, const char *path);
/* These return false at the end of the file, and after an error. */
bool tl_lines_next(tl_ctx *ctx, tl_lines *lines, tl_line *line);
/* Appends a space and the next line to the line that was read last. */
bool tl_lines_extend(tl_ctx *ctx, tl_lines *lines, tl_line *line);

/* The text itself if it is UTF-8. Any other is taken for Windows-1252, in which spreadsheets save tables. */
const char *tl_lines_utf8(tl_ctx *ctx, const char *text);
