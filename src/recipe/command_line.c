#include "recipe/command_line.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "recipe/keys.h"
#include "recipe/overrides.h"

/* Checks the keys of a layer and lays it over the settings. `folder` is NULL for the command line. */
static void overlay(tl_ctx *ctx, json_t *settings, json_t *layer, const char *folder)
{
    bool has_stages = json_array_size(tl_overrides_stage_names(ctx, settings)) > 0;
    const char *typed;
    json_t *value;
    json_object_foreach (layer, typed, value) {
        bool is_path = false;
        const char *key = tl_key_resolve(ctx, typed, json_is_null(value), &is_path);
        if (!key)
            return;
        if (is_path && json_is_string(value)) {
            const char *path = tl_path_absolute(ctx, folder, json_string_value(value));
            value = tl_json_own(ctx, json_string_nocheck(path));
        }

        if (has_stages)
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

json_t *tl_command_line_described_base(tl_ctx *ctx, const char *path)
{
    json_t *layer = tl_yaml_read(ctx, path), *settings = tl_json_own(ctx, json_object());
    if (json_object_del(layer, "checkpoint") != 0)
        return NULL;
    add_file(ctx, settings, path, layer);
    return settings;
}

/* A path may have an equals sign too. */
static bool is_override(const char *word)
{
    return strchr(word, '=') && !tl_path_exists(word);
}

bool tl_command_line_names_a_base(const char *word)
{
    return !is_override(word) && !tl_yaml_has_suffix(word) && !tl_equal(tl_last_part(word), "json");
}

static void add_override(tl_ctx *ctx, json_t *settings, const char *word)
{
    word += strspn(word, "+"); /* Hydra's mark of a new key */
    const char *key = tl_format(ctx, "%.*s", (int)strcspn(word, "="), word);
    /* A script that was saved with CRLF leaves a return on each line's last word. */
    const char *value = tl_trim(ctx, strchr(word, '=') + 1);
    bool is_list_map_or_quoted = *value && strchr("[{'\"", *value);

    json_t *layer = tl_json_own(ctx, json_object());
    if (is_list_map_or_quoted) {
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

json_t *tl_command_line_read(tl_ctx *ctx, const char *file, const char *const *overrides, size_t count)
{
    json_t *settings = tl_json_own(ctx, json_object());
    if (file)
        add_file(ctx, settings, file, tl_yaml_read(ctx, file));
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        add_override(ctx, settings, overrides[i]);
    return settings;
}

json_t *tl_command_line_settings(tl_ctx *ctx, const char *const *words, size_t count)
{
    const char *file = NULL;
    const char **overrides = TL_NEW(ctx, const char *, count);
    size_t n_overrides = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_override(words[i]))
            overrides[n_overrides++] = words[i];
        else if (!file)
            file = words[i];
        else
            tl_fail_usage(ctx,
                          "'%s' is not key=value, and '%s' is the recipe already; quote lists, and put no "
                          "spaces around =",
                          words[i], file);
    }
    return tl_command_line_read(ctx, file, overrides, n_overrides);
}

const char *tl_command_line_text(tl_ctx *ctx, const char *command, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *without_secrets = tl_scrub(tl_format(ctx, "%s", words[i]));
        command = tl_format(ctx, "%.5000s %s", command, tl_shell_word(ctx, without_secrets));
    }
    return command;
}
