/* text.h: small string tests, and spelling suggestions. */
#pragma once
#include "base/ctx.h"

#include <string.h>

static inline bool tl_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* The rest of the text if it starts with the prefix, else NULL. */
const char *tl_after(const char *text, const char *prefix);
/* What follows the last dot: the class of a Python path. */
const char *tl_last_part(const char *dotted);
/* Whether the word is one of a list separated by spaces. */
bool tl_among(const char *word, const char *list);
/* A copy in lower case. */
char *tl_lower(tl_ctx *ctx, const char *text);
/* Whether a file's name has this ending after its last dot, in any letter case. */
bool tl_has_ending(const char *path, const char *ending);
/* A copy without the white space around it. */
char *tl_trim(tl_ctx *ctx, const char *text);
/* A copy in which control characters are spaces, since a file could use them to drive the terminal. */
char *tl_printable(tl_ctx *ctx, const char *text);
/* Quotes the text, where that is needed to make it one word of a shell command. */
const char *tl_shell_word(tl_ctx *ctx, const char *text);
/* Counts the edits between two words, ignoring case. A swap of neighbours counts as one edit. Only the first
 * 127 characters of each word count. */
int tl_edit_distance(const char *a, const char *b);

/* The value of an environment variable; NULL if it is not set, or empty. */
const char *tl_environment(const char *name);
