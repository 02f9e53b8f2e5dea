#include "checkpoint/anemoi/rules.h"

#include "base/text.h"

#include <fnmatch.h>

enum { MAX_PATTERN = 64, MAX_SHOWN = 200 };

bool tl_rule_matches(const char *word, const char *patterns)
{
    while (*patterns) {
        int length = (int)strcspn(patterns, " ");
        char pattern[MAX_PATTERN];
        snprintf(pattern, sizeof pattern, "%.*s", length, patterns);
        if (fnmatch(pattern, word, 0) == 0)
            return true;
        patterns += length + (patterns[length] == ' ');
    }
    return false;
}

bool tl_rule_is_empty(const json_t *value)
{
    return !value || json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

bool tl_rule_is_off(const json_t *value)
{
    return tl_rule_is_empty(value) || json_is_false(value) ||
           (json_is_number(value) && json_number_value(value) == 0);
}

const char *tl_rule_add_word(tl_ctx *ctx, const char *list, const char *word)
{
    return *list ? tl_format(ctx, "%s %s", list, word) : word;
}

const char *tl_rule_spelling(tl_ctx *ctx, const json_t *value)
{
    if (tl_json_at(value, "_target_"))
        value = tl_json_at(value, "_target_");
    if (json_is_number(value))
        return tl_format(ctx, "%.9g", json_number_value(value));
    if (!json_is_string(value))
        return tl_json_text(ctx, value, JSON_COMPACT);

    const char *text = json_string_value(value);
    return tl_rule_matches(text, "anemoi.* torch.*") ? tl_last_part(text) : text;
}

static void refuse(tl_ctx *ctx, const tl_import *import, tl_bearing bearing, const char *fact,
                   const char *remedy)
{
    if (bearing == TL_BEARS_ON_TRAINING)
        tl_import_limit(import, "cannot_train", fact);
    else if (bearing == TL_BEARS_ON_NEW_GRAPHS)
        tl_import_limit(import, "cannot_rebuild", fact);
    else
        tl_import_refuse(ctx, import, "%s, which tlkit cannot reproduce; use a model %s", fact, remedy);
}

void tl_rule_refuse_value(tl_ctx *ctx, const tl_import *import, tl_bearing bearing, const char *path,
                          const json_t *value, const char *instead)
{
    /* A dataset may be an address with a password. */
    const char *shown = tl_scrub(tl_format(ctx, "%s", tl_rule_spelling(ctx, value)));
    refuse(ctx, import, bearing,
           tl_format(ctx, "its %s is %s", path, strlen(shown) > MAX_SHOWN ? "set" : shown),
           tl_format(ctx, "with %s", instead));
}

void tl_rule_refuse_key(tl_ctx *ctx, const tl_import *import, tl_bearing bearing, const char *path)
{
    refuse(ctx, import, bearing, tl_format(ctx, "its %s is an unknown setting", path), "without it");
}

const tl_rule *tl_rule_for(const tl_rule *rules, const char *key)
{
    while (rules->keys && !tl_rule_matches(key, rules->keys))
        rules++;
    return rules->keys ? rules : NULL;
}

void tl_rule_check(tl_ctx *ctx, const tl_import *import, const char *path, const json_t *value,
                   const tl_rule *rule, tl_bearing bearing)
{
    if (tl_rule_is_empty(value))
        return;
    if (rule->bearing != TL_AS_PARENT)
        bearing = rule->bearing;

    if (json_object_size(value) == 1 && json_object_size(tl_json_at(value, "datasets")) > 0) {
        const char *name;
        json_t *of_dataset;
        json_object_foreach (tl_json_at(value, "datasets"), name, of_dataset)
            tl_rule_check(ctx, import, path, of_dataset, rule, bearing);
        return;
    }
    if (rule->make) {
        tl_rule made = rule->make(ctx, tl_last_part(path), value);
        tl_rule_check(ctx, import, path, value, &made, bearing);
        return;
    }
    if (rule->inner && json_is_array(value)) {
        for (size_t i = 0; tl_ok(ctx) && i < json_array_size(value); i++)
            tl_rule_check(ctx, import, tl_format(ctx, "%s.%zu", path, i), json_array_get(value, i), rule,
                          bearing);
        return;
    }

    if (rule->values && !*rule->values && !tl_rule_is_off(value))
        tl_rule_refuse_value(ctx, import, bearing, path, value, "that setting off");
    else if (rule->values && *rule->values && !tl_among(tl_rule_spelling(ctx, value), rule->values))
        tl_rule_refuse_value(ctx, import, bearing, path, value, tl_format(ctx, "one of: %s", rule->values));
    else if (rule->inner)
        tl_rules_check(ctx, import, path, value, rule->inner, bearing);
}

void tl_rules_check(tl_ctx *ctx, const tl_import *import, const char *where, const json_t *block,
                    const tl_rule *rules, tl_bearing bearing)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *key, *name;
    json_t *value, *of_dataset;

    /* In the order of the table, so that a class is refused before its settings are. */
    for (const tl_rule *rule = rules; tl_ok(ctx) && rule->keys; rule++)
        json_object_foreach ((json_t *)block, key, value)
            if (tl_rule_matches(key, rule->keys) && tl_rule_for(rules, key) == rule)
                tl_rule_check(ctx, import, tl_format(ctx, "%s.%s", where, key), value, rule, bearing);

    json_object_foreach ((json_t *)block, key, value) {
        bool of_hydra = tl_among(key, "_target_ _convert_ _recursive_ _partial_");
        if (json_is_object(value) && tl_equal(key, "datasets")) {
            json_object_foreach (value, name, of_dataset)
                tl_rules_check(ctx, import, where, of_dataset, rules, bearing);
        } else if (!of_hydra && !tl_rule_is_empty(value) && !tl_rule_for(rules, key)) {
            tl_rule_refuse_key(ctx, import, bearing, tl_format(ctx, "%s.%s", where, key));
        }
    }
    tl_scope_close(ctx, scope);
}
