#include "inspect/config.h"

#include "base/text.h"
#include "base/yaml.h"
#include "recipe/anemoi/translate.h"
#include "recipe/command_line.h"
#include "recipe/keys.h"
#include "recipe/recipe.h"

static const char kind[] = "Anemoi config";

/* A new reference in which no address has a password or a query. */
static json_t *scrubbed_new(tl_ctx *ctx, const json_t *value)
{
    if (json_is_string(value))
        return json_string(tl_scrub(tl_format(ctx, "%s", json_string_value(value))));
    json_t *copy = json_copy((json_t *)value), *child;
    const char *key;
    json_object_foreach ((json_t *)value, key, child)
        json_object_set_new(copy, key, scrubbed_new(ctx, child));
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set_new(copy, i, scrubbed_new(ctx, json_array_get(value, i)));
    return copy;
}

/* The settings in the order of the table, which keeps the keys of a group together. A group that is set to
 * null comes first. */
static json_t *in_order(tl_ctx *ctx, const json_t *settings)
{
    json_t *ordered = tl_json_own(ctx, json_object()),
           *rest = tl_json_own(ctx, json_copy((json_t *)settings)), *value;
    json_object_del(rest, TL_FROM_CONFIG);
    const char *key;
    void *next;
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++)
        json_object_foreach_safe (rest, next, key, value) {
            bool is_group = json_is_null(value) && tl_after(setting->key, tl_format(ctx, "%s.", key));
            if (is_group || (tl_after(setting->key, tl_format(ctx, "%.*s", (int)strcspn(key, "."), key)) &&
                             tl_key_is_of(ctx, setting, key))) {
                json_object_set(ordered, key, value);
                json_object_del(rest, key);
            }
        }
    json_object_update(ordered, rest);
    return ordered;
}

json_t *tl_inspect_config(tl_ctx *ctx, const char *path, const char *const *overrides, size_t count)
{
    const char **words = TL_NEW(ctx, const char *, count + 1);
    words[0] = path;
    memcpy(words + 1, overrides, count * sizeof *words);
    const json_t *settings = tl_command_line_settings(ctx, words, count + 1),
                 *found = tl_json_at(settings, TL_FROM_CONFIG);
    tl_check(ctx, found, "%s is no config or checkpoint of Anemoi's", path);
    tl_recipe_new(ctx, settings, NULL, 0); /* checks the values */
    if (!tl_ok(ctx))
        return NULL;

    const json_t *obstacles = tl_json_at(found, "obstacles");
    json_t *report = tl_json_own(ctx, json_pack("{ss ss so sO sO}", "kind", kind, "path", path, "recipe",
                                                scrubbed_new(ctx, in_order(ctx, settings)), "notes",
                                                tl_json_at(found, "notes"), "obstacles", obstacles));
    for (size_t i = 0; i < json_array_size(obstacles); i++) {
        const json_t *obstacle = json_array_get(obstacles, i);
        tl_check(ctx, !tl_json_has(tl_json_at(obstacle, "stops"), TL_ALL_TRAINING),
                 "%s: no recipe equals it, since %s; %s", path, tl_json_string(obstacle, "cause", ""),
                 tl_json_string(obstacle, "remedy", ""));
    }
    tl_check(ctx, report, "the path %s is not valid UTF-8; rename it", path);
    return report;
}

bool tl_inspect_takes_for_config(tl_ctx *ctx, const char *path)
{
    return (tl_yaml_has_suffix(path) || tl_has_ending(path, "json")) && tl_anemoi_config_open(ctx, path);
}

bool tl_inspect_is_of_config(const json_t *report)
{
    return tl_json_has(tl_json_at(report, "kind"), kind);
}

/* The text may quote the config, whose line breaks would end the comment and start a setting. YAML has some
 * beyond ASCII too. */
static void print_comment(FILE *out, const char *text)
{
    fputs("# ", out);
    for (const char *c = text; *c; c++)
        fputc(*c >= ' ' && *c <= '~' ? *c : '?', out);
    fputc('\n', out);
}

void tl_inspect_print_config(FILE *out, const json_t *report)
{
    tl_ctx ctx = {0};
    const json_t *notes = tl_json_at(report, "notes"), *obstacles = tl_json_at(report, "obstacles");
    print_comment(out, tl_format(&ctx, "The recipe of Anemoi's config %s",
                                 tl_json_text(&ctx, tl_json_at(report, "path"), 0)));
    for (size_t i = 0; i < json_array_size(notes); i++)
        print_comment(out, tl_format(&ctx, "Note: %s", json_string_value(json_array_get(notes, i))));
    for (size_t i = 0; i < json_array_size(obstacles); i++) {
        const json_t *obstacle = json_array_get(obstacles, i);
        print_comment(out, tl_format(&ctx, "Not in this recipe, and stops %s: %s",
                                     tl_json_string(obstacle, "stops", ""),
                                     tl_json_string(obstacle, "cause", "")));
    }
    fputs(tl_yaml_text(&ctx, tl_json_at(report, "recipe")), out);
    tl_ctx_close(&ctx);
}
