#include "base/lists.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Takes the spaces off both ends, in place. */
static char *strip_spaces(char *word)
{
    word += strspn(word, " ");
    size_t length = strlen(word);
    while (length > 0 && word[length - 1] == ' ')
        length--;
    word[length] = '\0';
    return word;
}

tl_words tl_split(tl_ctx *ctx, const char *text, const char *separators)
{
    char *rest = tl_format(ctx, "%s", text ? text : "");
    tl_words words = {.items = TL_NEW(ctx, char *, strlen(rest) / 2 + 1)};
    while (rest) {
        char *word = strip_spaces(strsep(&rest, separators));
        if (*word)
            words.items[words.count++] = word;
    }
    return words;
}

static bool add_entry(tl_named_list *list, const char *name)
{
    if (!*name || list->count == TL_MAX_NAMES || !tl_is_utf8(name))
        return false;
    list->items[list->count++].name = name;
    return true;
}

/* Adds a number to the last entry. */
static bool add_number(tl_named_list *list, const char *word)
{
    char *end = NULL;
    double number = strtod(word, &end);
    if (list->count == 0 || end == word || *end || !isfinite(number))
        return false;

    tl_named *entry = &list->items[list->count - 1];
    if (entry->count == TL_MAX_NUMBERS)
        return false;
    entry->numbers[entry->count++] = number;
    return true;
}

/* A word is "name=1/2", which starts an entry, or "1/2", which goes on with the last one. */
static bool add_word(tl_ctx *ctx, tl_named_list *list, char *word)
{
    char *equals = strrchr(word, '=');
    if (equals) {
        *equals = '\0';
        if (!add_entry(list, strip_spaces(word)))
            return false;
    }

    tl_words numbers = tl_split(ctx, equals ? equals + 1 : word, "/");
    for (size_t i = 0; i < numbers.count; i++)
        if (!add_number(list, numbers.items[i]))
            return false;
    return true;
}

tl_named_list tl_named_numbers(tl_ctx *ctx, const char *text, int numbers, const char *option,
                               const char *example)
{
    tl_words words = tl_split(ctx, text, ",;");
    tl_named_list list = {.items = TL_NEW(ctx, tl_named, TL_MAX_NAMES)};
    bool good = true;
    for (size_t w = 0; good && w < words.count; w++)
        good = add_word(ctx, &list, words.items[w]);
    for (int i = 0; good && i < list.count; i++)
        good = numbers > 0 ? list.items[i].count == numbers : list.items[i].count > 0;

    if (!good) {
        tl_fail_usage(ctx,
                      "--%s is '%.200s'; write it like %s, with at most %d names and %d numbers for each",
                      option, text, example, TL_MAX_NAMES, numbers > 0 ? numbers : TL_MAX_NUMBERS);
        list.count = 0;
    }
    return list;
}

bool tl_is_utf8(const char *text)
{
    json_t *string = json_string(text);
    json_decref(string);
    return string != NULL;
}

const char *tl_join_with_and(tl_ctx *ctx, const char *const *items, size_t count)
{
    const char *text = count > 0 ? items[0] : "";
    for (size_t i = 1; i < count; i++)
        text = tl_format(ctx, "%s%s%s", text, i + 1 < count ? ", " : " and ", items[i]);
    return text;
}
