#include "recipe/help.h"

#include "base/lists.h"

#include <fnmatch.h>
#include <string.h>

static bool matches(tl_ctx *ctx, const char *patterns, const char *key)
{
    if (!patterns)
        return true;
    tl_words words = tl_split(ctx, patterns, " ");
    for (size_t i = 0; i < words.count; i++)
        if (fnmatch(words.items[i], key, 0) == 0)
            return true;
    return false;
}

bool tl_help_shows(tl_ctx *ctx, tl_setting_filter filter, const tl_setting *setting)
{
    return !(setting->properties & filter.without) && matches(ctx, filter.keys, setting->key);
}

static const char *replace_all(tl_ctx *ctx, const char *text, char old, const char *with)
{
    const char *at = strchr(text, old);
    return at ? tl_format(ctx, "%.*s%s%s", (int)(at - text), text, with, replace_all(ctx, at + 1, old, with))
              : text;
}

static void print_line(FILE *out, const char *key, const char *initial, const char *help)
{
    fprintf(out, "  %-29s %-13s %s\n", key, initial, help);
}

void tl_help_print_settings(tl_ctx *ctx, FILE *out, tl_setting_filter filter)
{
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++) {
        const char *choices = setting->initial ? replace_all(ctx, setting->initial, ' ', "|") : "";
        if (tl_help_shows(ctx, filter, setting))
            print_line(out, replace_all(ctx, setting->key, '*', "NAME"), choices, setting->help);
    }
    if (matches(ctx, filter.keys, "stages"))
        print_line(out, "stages.NAME.KEY", "", "any key, for one of several runs that follow each other");
}
