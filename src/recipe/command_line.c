#include "recipe/command_line.h"

#include "base/file.h"
#include "base/lists.h"
#include "base/text.h"
#include "base/yaml.h"
#include "recipe/anemoi/keys.h"
#include "recipe/anemoi/translate.h"
#include "recipe/datasets.h"
#include "recipe/keys.h"
#include "recipe/overrides.h"
#include "remote/address.h"

static bool is_of_dataset(const char *key)
{
    return tl_datasets_key_length(key) > 0;
}

/* What a stage's key has so far, which may be the plain key's value. */
static const json_t *value_so_far(const json_t *settings, const char *key)
{
    const json_t *own = json_object_get(settings, key);
    const char *stage = tl_after(key, "stages.");
    return own || !stage ? own : json_object_get(settings, strchr(stage, '.') + 1);
}

/* `path` leads to an operation within the dataset, and is empty for the whole. */
static json_t *dataset_value(tl_ctx *ctx, const json_t *before, const char *path, json_t *value,
                             const char *folder)
{
    if (*path && json_is_string(value) && !tl_among(tl_last_part(path), "dataset statistics mask")) {
        json_t *typed = tl_yaml_tree(ctx, json_string_value(value), json_string_length(value));
        value = json_is_number(typed) || json_is_boolean(typed) ? typed : value;
    }
    if (*path)
        value = tl_datasets_edit(ctx, before, path, value);
    return tl_ok(ctx) && !json_is_null(value) ? tl_datasets_absolute(ctx, value, folder) : value;
}

static json_t *absolute_folders(tl_ctx *ctx, json_t *value, const char *folder)
{
    json_t *folders = tl_json_own(ctx, json_array());
    tl_words words = tl_split(ctx, json_string_value(value), ",");
    for (size_t i = 0; i < words.count + json_array_size(value); i++) {
        const char *path = i < words.count ? words.items[i] : json_string_value(json_array_get(value, i));
        if (path)
            json_array_append_new(
                folders, json_string_nocheck(tl_path_absolute(ctx, folder, tl_address_admit(ctx, path))));
    }
    return folders;
}

/* The value as the settings keep it. `typed` may go on past the `key` of a dataset. */
static json_t *resolved_value(tl_ctx *ctx, const json_t *settings, const char *typed, const char *key,
                              json_t *value, const char *folder)
{
    size_t length = tl_datasets_key_length(typed);
    if (length > 0) {
        tl_scope scope = tl_scope_labelled(ctx, typed);
        value = dataset_value(ctx, value_so_far(settings, key), typed + length + (typed[length] == '.'),
                              value, folder);
        tl_scope_merge(ctx, scope);
    }
    return strstr(key, "data.search") && !json_is_null(value) ? absolute_folders(ctx, value, folder) : value;
}

/* Replaces the error for an unknown key, if that is Anemoi's. `config` may be NULL. */
static void answer_unknown_key(tl_ctx *ctx, const char *typed, const json_t *value,
                               const tl_anemoi_config *config)
{
    const char *unknown = tl_recover(ctx), *answer = tl_anemoi_key_answer(ctx, typed, value, config);
    tl_fail_usage(ctx, "%s", answer ? answer : unknown);
}

/* Checks the keys of a layer and lays it over the settings. `folder` is NULL for the command line. `config`
 * is the one that the settings come from, or NULL. */
static void overlay(tl_ctx *ctx, json_t *settings, json_t *layer, const char *folder,
                    const tl_anemoi_config *config)
{
    if (!tl_ok(ctx))
        return;
    bool has_stages = json_array_size(tl_overrides_stage_names(ctx, settings)) > 0;
    const char *typed;
    json_t *value;
    json_object_foreach (layer, typed, value) {
        bool is_path = false;
        size_t length = is_of_dataset(typed) ? tl_datasets_key_length(typed) : strlen(typed);
        const char *key =
            tl_key_resolve(ctx, tl_format(ctx, "%.*s", (int)length, typed), json_is_null(value), &is_path);
        if (!key) {
            answer_unknown_key(ctx, typed, value, config);
            return;
        }
        value = resolved_value(ctx, settings, typed, key, value, folder);
        if (!tl_ok(ctx))
            return;
        if (is_path && json_is_string(value)) {
            const char *path = tl_path_absolute(ctx, folder, tl_address_admit(ctx, json_string_value(value)));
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
    overlay(ctx, settings, layer, tl_path_parent(ctx, tl_path_absolute(ctx, NULL, path)), NULL);
    tl_scope_close(ctx, scope);
}

json_t *tl_command_line_described_base(tl_ctx *ctx, const char *path)
{
    if (tl_anemoi_config_open(ctx, path))
        return NULL;
    json_t *layer = tl_yaml_read_with(ctx, path, is_of_dataset), *settings = tl_json_own(ctx, json_object());
    if (json_object_del(layer, "checkpoint") != 0)
        return NULL;
    add_file(ctx, settings, path, layer);
    return settings;
}

/* A path may have an equals sign too. */
static bool is_override(const char *word)
{
    return strchr(word, '=') && !tl_path_exists(word) && !tl_path_is_address(word);
}

bool tl_command_line_names_a_base(const char *word)
{
    return !is_override(word) && !tl_yaml_has_suffix(word) && !tl_equal(tl_last_part(word), "json");
}

static void add_override(tl_ctx *ctx, json_t *settings, const char *word, const tl_anemoi_config *config)
{
    word += strspn(word, "+"); /* Hydra's mark of a new key */
    const char *key = tl_format(ctx, "%.*s", (int)strcspn(word, "="), word);
    /* A script that was saved with CRLF leaves a return on each line's last word. */
    const char *value = tl_trim(ctx, strchr(word, '=') + 1);
    bool is_list_map_or_quoted = *value && strchr("[{'\"", *value);

    json_t *layer = tl_json_own(ctx, json_object());
    if (is_list_map_or_quoted) {
        tl_scope scope = tl_scope_labelled(ctx, key);
        tl_yaml_add_with(ctx, layer, key, value, strlen(value), is_of_dataset);
        tl_scope_close(ctx, scope);
    } else if (*value) {
        json_object_set_new_nocheck(layer, key, tl_yaml_plain(value));
    } else {
        tl_fail_usage(ctx, "%s has no value; is a shell variable unset? For the default, write %s=null", key,
                      key);
    }
    overlay(ctx, settings, layer, NULL, config);
}

/* The overrides after a config. */
typedef struct {
    const char **words; /* all but those of TL_IGNORE_KEY */
    size_t count;
    json_t *ignored; /* the settings that those list */
} config_overrides;

static config_overrides sort_overrides(tl_ctx *ctx, const char *const *words, size_t count)
{
    config_overrides sorted = {.words = TL_NEW(ctx, const char *, count),
                               .ignored = tl_json_own(ctx, json_array())};
    for (size_t i = 0; i < count; i++) {
        const char *list = tl_after(words[i], TL_IGNORE_KEY "=");
        if (!list)
            sorted.words[sorted.count++] = words[i];
        tl_words settings = tl_split(ctx, list, ",[]");
        for (size_t s = 0; s < settings.count; s++)
            json_array_append_new(sorted.ignored, json_string(settings.items[s]));
    }
    return sorted;
}

/* `layer` may be NULL. */
static json_t *under_overrides(tl_ctx *ctx, json_t *layer, config_overrides overrides,
                               const tl_anemoi_config *config)
{
    json_t *settings = tl_json_own(ctx, json_object());
    tl_scope scope = tl_scope_labelled(ctx, config->path);
    overlay(ctx, settings, layer, NULL, NULL);
    tl_scope_close(ctx, scope);

    for (size_t i = 0; tl_ok(ctx) && i < overrides.count; i++) {
        /* An operation on a dataset needs the config's dataset to act on. */
        const char *word = overrides.words[i], *key = tl_format(ctx, "%.*s", (int)strcspn(word, "="), word);
        bool is_operation = is_of_dataset(key) && tl_datasets_key_length(key) < strlen(key);
        if (layer || !is_operation)
            add_override(ctx, settings, word, config);
        tl_translate_keep_operations(ctx, layer, settings);
    }
    tl_datasets_split_cutouts(ctx, settings);
    return settings;
}

/* The translation needs the data, and the overrides may say where that is. */
static json_t *settings_of_config(tl_ctx *ctx, const tl_anemoi_config *config, config_overrides overrides)
{
    tl_translate_options options = {.given = under_overrides(ctx, NULL, overrides, config),
                                    .ignored = overrides.ignored};
    options.datasets =
        under_overrides(ctx, tl_translate_datasets(ctx, config, options.given), overrides, config);
    json_t *layer = tl_translate(ctx, config, options);
    json_t *report = tl_json_own(ctx, json_incref(json_object_get(layer, TL_FROM_CONFIG)));
    json_object_del(layer, TL_FROM_CONFIG);

    json_t *settings = under_overrides(ctx, layer, overrides, config);
    json_object_set(settings, TL_FROM_CONFIG, report);
    return settings;
}

json_t *tl_command_line_read(tl_ctx *ctx, const char *file, const char *const *overrides, size_t count)
{
    const tl_anemoi_config *config = file ? tl_anemoi_config_open(ctx, file) : NULL;
    if (config)
        return settings_of_config(ctx, config, sort_overrides(ctx, overrides, count));

    json_t *settings = tl_json_own(ctx, json_object());
    if (file)
        add_file(ctx, settings, file, tl_yaml_read_with(ctx, file, is_of_dataset));
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        add_override(ctx, settings, overrides[i], NULL);
    tl_datasets_split_cutouts(ctx, settings);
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
