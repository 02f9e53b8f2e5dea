/* lists.h: lists that users type as one argument. */
#pragma once
#include "base/ctx.h"

typedef struct {
    char **items;
    size_t count;
} tl_words;

/* At any of the separators, without the spaces around a word and without empty words. NULL has no words. */
tl_words tl_split(tl_ctx *ctx, const char *text, const char *separators);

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

/* "a=1,2,b=3/4": a word with "=" starts an entry, and commas, slashes and semicolons all separate. An entry
 * has `numbers` of them or, if that is 0, any. `option` and the `example` of its value are for messages. */
tl_named_list tl_named_numbers(tl_ctx *ctx, const char *text, int numbers, const char *option,
                               const char *example);
bool tl_is_utf8(const char *text);

/* For qsort and bsearch. */
static inline int tl_compare_times(const void *a, const void *b)
{
    return TL_COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}
