/* lists.h: lists that users type as one argument. */
#pragma once
#include "base/ctx.h"

typedef struct {
    char **items;
    size_t count;
} tl_words;

/* Splits the text at any of the separators, drops the spaces around each word, and leaves out empty words. A
 * text that is NULL has no words. */
tl_words tl_split(tl_ctx *ctx, const char *text, const char *separators);

/* Joins the items as in "a, b and c". */
const char *tl_join_with_and(tl_ctx *ctx, const char *const *items, size_t count);

enum { TL_MAX_NUMBERS = 16, TL_MAX_NAMES = 64 };

typedef struct {
    const char *name;
    double numbers[TL_MAX_NUMBERS];
    int count;
} tl_named;

typedef struct {
    tl_named *items;
    int count;
} tl_named_list;

/* Reads a list such as "a=1,2,b=3/4". A word with "=" starts an entry, and commas, slashes and semicolons all
 * separate numbers. Each entry must have `numbers` numbers, or at least one if `numbers` is 0. The message
 * for a bad list names the `option` and shows the `example` of its value. */
tl_named_list tl_named_numbers(tl_ctx *ctx, const char *text, int numbers, const char *option,
                               const char *example);
bool tl_is_utf8(const char *text);

/* Compares two int64_t, for qsort and bsearch. */
static inline int tl_compare_times(const void *a, const void *b)
{
    return TL_COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}
