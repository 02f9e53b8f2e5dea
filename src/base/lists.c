#include "base/lists.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

tl_words tl_split(tl_ctx *ctx, const char *text, const char *separators)
{
    char *rest = tl_format(ctx, "%s", text ? text : "");
    tl_words words = {TL_NEW(ctx, char *, strlen(rest) / 2 + 1), 0};
    for (char *word; (word = strsep(&rest, separators));) {
        word += strspn(word, " ");
        for (char *end = word + strlen(word); end > word && end[-1] == ' ';)
            *--end = '\0';
        if (*word)
            words.items[words.count++] = word;
    }
    return words;
}

static bool add_number(tl_named *entry, const char *word)
{
    char *end = NULL;
    double number = strtod(word, &end);
    if (!entry || entry->count == TL_MAX_NUMBERS || end == word || *end || !isfinite(number))
        return false;
    entry->numbers[entry->count++] = number;
    return true;
}

tl_named_list tl_named_numbers(tl_ctx *ctx, const char *text, int numbers, const char *option,
                               const char *example)
{
    tl_words words = tl_split(ctx, text, ",;");
    tl_named_list list = {TL_NEW(ctx, tl_named, TL_MAX_NAMES), 0};
    tl_named *entry = NULL;
    bool good = true;
    for (size_t w = 0; good && w < words.count; w++) {
        char *values = words.items[w], *equals = strrchr(values, '=');
        if (equals) {
            *equals = '\0';
            tl_words name = tl_split(ctx, values, "");
            good = name.count == 1 && list.count < TL_MAX_NAMES && tl_is_utf8(name.items[0]);
            entry = good ? &list.items[list.count++] : NULL;
            if (entry)
                entry->name = name.items[0];
            values = equals + 1;
        }
        tl_words parts = tl_split(ctx, values, "/");
        for (size_t i = 0; good && i < parts.count; i++)
            good = add_number(entry, parts.items[i]);
    }
    for (int i = 0; good && i < list.count; i++)
        good = numbers > 0 ? list.items[i].count == numbers : list.items[i].count > 0;
    if (!good)
        tl_fail_usage(ctx,
                      "--%s is '%.200s'; write it like %s, with at most %d names and %d numbers for each",
                      option, text, example, TL_MAX_NAMES, numbers > 0 ? numbers : TL_MAX_NUMBERS);
    list.count = good ? list.count : 0;
    return list;
}

bool tl_is_utf8(const char *text)
{
    json_t *string = json_string(text);
    json_decref(string);
    return string != NULL;
}
