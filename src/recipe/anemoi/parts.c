#include "recipe/anemoi/parts.h"

#include "base/path.h"
#include "checkpoint/obstacles.h"

void tl_translation_set(const tl_translation *t, const char *key, json_t *value)
{
    json_object_set_new(t->import.recipe, key, value);
}

void tl_translation_set_number(const tl_translation *t, const char *key, double number)
{
    bool is_whole = number == floor(number) && fabs(number) < 1e15;
    if (isfinite(number))
        tl_translation_set(t, key, is_whole ? json_integer((json_int_t)number) : json_real(number));
}

double tl_translation_number(const tl_translation *t, const char *key)
{
    const json_t *value = json_object_get(t->import.recipe, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* Whether the dotted key is the group, or lies within it. */
static bool is_within(const char *key, const char *group)
{
    const char *rest = tl_after(key, group);
    return rest && (*rest == '\0' || *rest == '.');
}

bool tl_translation_is_given(const tl_translation *t, const char *key)
{
    const char *given;
    json_t *value;
    json_object_foreach ((json_t *)t->options.given, given, value)
        if (is_within(key, given) || is_within(given, key))
            return true;
    return false;
}

bool tl_translation_is_ignored(const tl_translation *t, const char *setting)
{
    for (size_t i = 0; i < json_array_size(t->options.ignored); i++)
        if (is_within(setting, json_string_value(json_array_get(t->options.ignored, i))))
            return true;
    return false;
}

/* A note or a cause may quote an address with a password, or text that would drive the terminal. */
static char *safe_text(tl_ctx *ctx, const char *text)
{
    char *safe = tl_scrub(tl_format(ctx, "%s", text));
    for (char *c = safe; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
    return safe;
}

void tl_translation_note(const tl_translation *t, const char *note)
{
    json_array_append_new(tl_json_at(t->report, "notes"), json_string(safe_text(t->ctx, note)));
}

void tl_translation_refuse(const tl_translation *t, tl_config_obstacle obstacle)
{
    tl_ctx *ctx = t->ctx;
    if (obstacle.key && tl_translation_is_given(t, obstacle.key))
        return;

    const char *cause = safe_text(ctx, obstacle.cause), *subject = tl_after(cause, "its ");
    const char *setting = subject ? tl_format(ctx, "%.*s", (int)strcspn(subject, " ,'"), subject) : "config";
    if (tl_translation_is_ignored(t, setting)) {
        tl_translation_note(t, tl_format(ctx, "ignored, as asked: %s", cause));
        return;
    }

    const char *remedy = tl_format(ctx, "add " TL_IGNORE_KEY "=%s to do without it", setting);
    if (obstacle.key)
        remedy = tl_format(ctx, "set %s yourself, or %s", obstacle.key, remedy);
    json_t *entry = json_pack("{ss ss ss}", "stops", obstacle.stops, "cause", cause, "remedy", remedy);
    if (!entry)
        entry = json_pack("{ss ss ss}", "stops", obstacle.stops, "cause", "one of its names is not UTF-8",
                          "remedy", "rename it");
    json_array_append_new(tl_json_at(t->report, "obstacles"), entry);
}

void tl_translation_adopt(const tl_translation *t, const char *key)
{
    json_t *description = t->import.checkpoint->description;
    tl_obstacles_catch(t->ctx, description);

    json_t *listed = tl_json_at(description, "obstacles");
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *found = json_array_get(listed, i);
        bool of_graph = tl_json_has(tl_json_at(found, "stops"), TL_NEW_GRAPHS);
        const char *cause = tl_json_string(found, "cause", "");
        if (!strstr(cause, "tlkit"))
            cause = tl_format(t->ctx, "%s, which tlkit cannot reproduce", cause);
        if (!of_graph || !json_object_get(t->import.recipe, "graph.file"))
            tl_translation_refuse(t, (tl_config_obstacle){.stops = of_graph ? TL_NEW_GRAPHS : TL_ALL_TRAINING,
                                                          .cause = cause,
                                                          .key = of_graph ? "graph.file" : key});
    }
    json_array_clear(listed);
}

/* A new reference without what differs between two configs that mean the same: the modules of classes, the
 * folders of files, Hydra's own keys, empty values, the type of a number, and the order of a list of names.
 */
static json_t *comparable_new(tl_ctx *ctx, const json_t *value)
{
    if (json_is_number(value))
        return json_real(json_number_value(value));
    if (json_is_string(value))
        return json_string(tl_path_name(ctx, safe_text(ctx, tl_rule_spelling(ctx, value))));
    if (json_is_boolean(value))
        return json_copy((json_t *)value);

    json_t *copy = json_object(), *child;
    const char *key;
    json_object_foreach ((json_t *)value, key, child)
        if (!tl_rule_is_empty(child) && (*key != '_' || tl_equal(key, "_target_")))
            json_object_set_new(copy, key, comparable_new(ctx, child));
    for (size_t i = 0; i < json_array_size(value); i++) {
        child = json_array_get(value, i);
        if (json_is_string(child))
            json_object_set_new(copy, safe_text(ctx, json_string_value(child)), json_true());
        else
            json_object_set_new(copy, tl_format(ctx, "%zu", i), comparable_new(ctx, child));
    }
    return copy;
}

void tl_translation_keep(const tl_translation *t, const char *setting, const json_t *block)
{
    json_object_set_new(tl_json_at(t->report, "parts"), setting, comparable_new(t->ctx, block));
}

const json_t *tl_translation_either(const tl_translation *t, const char *newer, const char *older)
{
    const json_t *value = tl_json_at(t->import.config, newer);
    return value ? value : tl_json_at(t->import.config, older);
}

const char *tl_translation_locate(tl_ctx *ctx, const tl_anemoi_config *config, const char *path)
{
    const char *folder = tl_path_parent(ctx, tl_path_absolute(ctx, NULL, config->path));
    const char *beside = tl_path_absolute(ctx, folder, path);
    return !tl_path_exists(path) && tl_path_exists(beside) ? beside : path;
}
