#include "recipe/command_line.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "recipe/overrides.h"
#include "recipe/recipe.h"

/* Checks the keys of a layer and lays it over the settings. `folder` is NULL for the command line. */
static void overlay(tl_ctx *ctx, json_t *settings, json_t *layer, const char *folder)
{
    const char *typed;
    json_t *value;
    bool staged = json_array_size(tl_stage_names(ctx, settings)) > 0;
    json_object_foreach (layer, typed, value) {
        bool is_path = false;
        const char *key = tl_recipe_key(ctx, typed, json_is_null(value), &is_path);
        if (!key)
            return;
        if (is_path && json_is_string(value))
            value = tl_json_own(ctx,
                                json_string_nocheck(tl_path_absolute(ctx, folder, json_string_value(value))));
        if (staged)
            tl_overrides_apply(ctx, settings, key, value);
        else
            tl_overrides_set(ctx, settings, key, value);
    }
}

static void add_file(tl_ctx *ctx, json_t *settings, const char *path, json_t *layer)
{
    tl_scope scope = tl_scope_labelled(ctx, path);
    overlay(ctx, settings, layer, tl_path_parent(ctx, tl_path_absolute(ctx, NULL, path)));
    tl_scope_close(ctx, scope);
}

json_t *tl_described_base(tl_ctx *ctx, const char *path)
{
    json_t *layer = tl_yaml_read(ctx, path), *settings = tl_json_own(ctx, json_object());
    if (json_object_del(layer, "checkpoint") != 0)
        return NULL;
    add_file(ctx, settings, path, layer);
    return settings;
}

bool tl_names_a_base(const char *word)
{
    return (!strchr(word, '=') || tl_path_exists(word)) && !tl_is_yaml(word) &&
           !tl_equal(tl_last_part(word), "json");
}

static void add_override(tl_ctx *ctx, json_t *settings, const char *word)
{
    word += strspn(word, "+"); /* Hydra's mark of a new key */
    /* As in a file. A script saved with CRLF leaves a return on each line's last word. */
    const char *value = tl_trim(ctx, strchr(word, '=') + 1),
               *key = tl_format(ctx, "%.*s", (int)strcspn(word, "="), word);
    json_t *layer = tl_json_own(ctx, json_object());
    if (*value && strchr("[{'\"", *value)) {
        tl_scope scope = tl_scope_labelled(ctx, key);
        tl_yaml_add(ctx, layer, key, value, strlen(value));
        tl_scope_close(ctx, scope);
    } else if (*value) {
        json_object_set_new_nocheck(layer, key, tl_yaml_plain(value));
    } else {
        tl_fail_usage(ctx, "%s has no value; is a shell variable unset? For the default, write %s=null", key,
                      key);
    }
    overlay(ctx, settings, layer, NULL);
}

json_t *tl_command_line_settings(tl_ctx *ctx, const char *const *words, size_t count)
{
    json_t *settings = tl_json_own(ctx, json_object());
    const char *file = NULL;
    for (size_t i = 0; i < count; i++) {
        if (strchr(words[i], '=') && !tl_path_exists(words[i]))
            continue;
        if (file)
            tl_fail_usage(ctx,
                          "'%s' is not key=value, and '%s' is the recipe already; quote lists, and put no "
                          "spaces around =",
                          words[i], file);
        file = words[i];
    }
    if (file)
        add_file(ctx, settings, file, tl_yaml_read(ctx, file));
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        if (words[i] != file)
            add_override(ctx, settings, words[i]);
    return settings;
}
