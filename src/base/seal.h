/* seal.h: a note at the end of a file that names the command which wrote it, with the SHA-256 of all that
 * precedes the note. It tells an output that is as it was written from one that has been edited. */
#pragma once
#include "base/file.h"

typedef enum {
    TL_SEAL_MARKUP, /* a comment of HTML or SVG */
    TL_SEAL_YAML,   /* a comment */
    TL_SEAL_JSON,   /* the last member of an object that has others, named "seal" */
    TL_SEAL_PNG,    /* a text chunk */
    TL_SEAL_GIF     /* a comment extension */
} tl_seal_format;

typedef enum { TL_UNSEALED, TL_SEAL_BROKEN, TL_SEAL_INTACT } tl_seal_state;

/* Appends the seal to a draft that holds a whole file of that format. */
void tl_seal_add(tl_ctx *ctx, tl_draft *draft, tl_seal_format format, const char *command);
/* The seal of another command counts as broken. */
tl_seal_state tl_seal_check(tl_ctx *ctx, tl_bytes file, tl_seal_format format, const char *command);
/* Returns the width of a PNG file that holds only the chunks that cairo writes, and so no seal. Returns 0 for
 * any other file. */
int tl_seal_bare_png_width(tl_bytes file);
