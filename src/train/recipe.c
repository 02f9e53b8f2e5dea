/* Keys, and the layers that their values come from. */
#include "base/file.h"
#include "base/text.h"
#include "train/recipe_table.h"

#include <limits.h>
#include <strings.h>

/* The setting's key with `name` in place of its star. */
static const char *key_for(tl_ctx *ctx, const tl_setting *setting, const char *name)
{
    const char *star = strchr(setting->key, '*');
    return star ? tl_format(ctx, "%.*s%s%s", (int)(star - setting->key), setting->key, name, star + 1)
                : setting->key;
}

static bool of_domain(const tl_setting *setting)
{
    return tl_after(setting->key, "domains.");
}

/* The setting's key, with what stands in the place of its star in the typed one. */
static const char *key_like(tl_ctx *ctx, const tl_setting *setting, const char *typed)
{
    for (const char *c = setting->key; *c && *c != '*'; c++)
        if (*c == '.')
            typed += strcspn(typed, ".") + (strchr(typed, '.') != NULL);
    int length = (int)(of_domain(setting) ? strcspn(typed, ".") : strlen(typed));
    bool named = length > 0 && (!of_domain(setting) || typed[length] ||
                                !tl_among(typed, "dataset thinning mesh_level margin_km loss_share"));
    return key_for(ctx, setting, named ? tl_format(ctx, "%.*s", length, typed) : "NAME");
}

const char *tl_recipe_key(tl_ctx *ctx, const char *typed, bool may_be_group, bool *is_path)
{
    const char *nearest = NULL;
    int least = INT_MAX;
    size_t length = strlen(typed);
    for (const tl_setting *setting = tl_setting_table; setting < tl_setting_table + tl_setting_count;
         setting++) {
        const char *key = key_like(ctx, setting, typed);
        *is_path = setting->kind == TL_PATH;
        if (strncasecmp(key, typed, length) == 0 && (!key[length] || (may_be_group && key[length] == '.')))
            return tl_format(ctx, "%.*s", (int)length, key);
    }
    for (const tl_setting *setting = tl_setting_table; setting < tl_setting_table + tl_setting_count;
         setting++) {
        const char *key = key_like(ctx, setting, typed), *last = tl_last_part(setting->key);
        /* The right word in the wrong group is a near miss, and so is one that starts or ends like the right
         * one. */
        int distance = 2 * tl_edit_distance(typed, key);
        if (strcasecmp(tl_last_part(typed), last) == 0 ||
            (strncasecmp(typed, key, TL_MIN(length, strlen(key))) == 0 && length > 2))
            distance = TL_MIN(distance, 3);
        if (distance < least) {
            least = distance;
            nearest = key;
        }
    }
    tl_fail_usage(ctx, "unknown key '%.200s'; did you mean '%.200s'? --help lists all keys", typed, nearest);
    return NULL;
}

/* The name of the one domain that has settings in the layer, or NULL. */
static const char *domain_in(tl_ctx *ctx, const json_t *layer)
{
    const char *key, *found = NULL;
    json_t *value;
    json_object_foreach ((json_t *)layer, key, value) {
        const char *rest = tl_after(key, "domains.");
        if (!rest || !strchr(rest, '.'))
            continue;
        const char *name = tl_format(ctx, "%.*s", (int)strcspn(rest, "."), rest);
        if (found && !tl_equal(name, found))
            tl_fail_usage(ctx,
                          "domains has '%s' and '%s', and tlkit trains on one region at a time; keep one",
                          found, name);
        found = name;
    }
    return found;
}

/* Whether the key or a group that holds it is set to null. */
static bool is_cleared(const json_t *settings, const char *key)
{
    for (size_t length = 1; key[length - 1]; length++)
        if ((key[length] == '.' || !key[length]) && json_is_null(json_object_getn(settings, key, length)))
            return true;
    return false;
}

/* Adds the entries whose keys start with the prefix. */
static void gather(json_t *map, const json_t *layer, const char *prefix)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)layer, key, value)
        if (tl_after(key, prefix))
            json_object_set_nocheck(map, key + strlen(prefix), value);
}

static const json_t *value_for(tl_ctx *ctx, const tl_setting *setting, const json_t *settings,
                               const char *key, const json_t *stored, const char *stored_key)
{
    if (is_cleared(settings, key))
        stored = NULL;
    if (setting->kind < TL_REAL_MAP)
        return json_object_get(settings, key) ? json_object_get(settings, key)
                                              : json_object_get(stored, stored_key);
    json_t *map = tl_json_own(ctx, json_object());
    gather(map, stored, key_for(ctx, setting, ""));
    gather(map, settings, key_for(ctx, setting, ""));
    return map;
}

static tl_recipe *layer(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned inherit,
                        const char *name)
{
    tl_recipe *recipe = TL_NEW(ctx, tl_recipe, 1);
    const char *stored_name = domain_in(ctx, stored);
    recipe->domain.name = name;
    for (const tl_setting *setting = tl_setting_table; setting < tl_setting_table + tl_setting_count;
         setting++) {
        const char *key = of_domain(setting) ? key_for(ctx, setting, name ? name : "*") : setting->key;
        bool inherited = setting->properties & inherit;
        if (of_domain(setting))
            inherited =
                inherited && name && stored_name && (setting->kind != TL_PATH || tl_equal(name, stored_name));
        const char *stored_key = inherited && of_domain(setting) ? key_for(ctx, setting, stored_name) : key;
        tl_setting_parse(ctx, setting, key,
                         value_for(ctx, setting, settings, key, inherited ? stored : NULL, stored_key),
                         recipe);
    }
    return recipe;
}

tl_recipe *tl_recipe_new(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned inherit)
{
    const char *name = domain_in(ctx, settings), *stored_name = domain_in(ctx, stored);
    const char *stored_dataset = tl_format(ctx, "domains.%s.dataset", stored_name ? stored_name : "");
    if (!name && json_object_get(stored, stored_dataset) && !is_cleared(settings, stored_dataset))
        name = stored_name;
    tl_recipe *recipe = layer(ctx, settings, stored, inherit, name);
    recipe->output = tl_path_absolute(ctx, NULL, recipe->output);
    if (name && !recipe->domain.dataset)
        tl_fail_usage(ctx, "domains.%s.dataset is not set; give the regional dataset", name);
    return tl_ok(ctx) ? recipe : NULL;
}

json_t *tl_recipe_json(tl_ctx *ctx, const tl_recipe *recipe, unsigned omit)
{
    json_t *flat = tl_json_own(ctx, json_object()), *item;
    for (const tl_setting *setting = tl_setting_table; setting < tl_setting_table + tl_setting_count;
         setting++) {
        json_t *value = tl_json_own(ctx, tl_setting_json(setting, recipe));
        if (json_is_null(value) || (setting->properties & omit) ||
            (of_domain(setting) && !recipe->domain.name))
            continue;
        const char *name;
        if (setting->kind < TL_REAL_MAP)
            json_object_set(flat, key_for(ctx, setting, recipe->domain.name), value);
        json_object_foreach (value, name, item)
            json_object_set(flat, key_for(ctx, setting, name), item);
    }
    return flat;
}

const char *tl_recipe_change(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned property)
{
    const char *name = domain_in(ctx, settings) ? domain_in(ctx, settings) : domain_in(ctx, stored);
    const tl_recipe *before = layer(ctx, NULL, stored, ~0U, name),
                    *after = layer(ctx, settings, stored, ~0U, name);
    for (const tl_setting *setting = tl_setting_table;
         tl_ok(ctx) && setting < tl_setting_table + tl_setting_count; setting++)
        if ((setting->properties & property) &&
            !json_equal(tl_json_own(ctx, tl_setting_json(setting, before)),
                        tl_json_own(ctx, tl_setting_json(setting, after))))
            return key_for(ctx, setting, of_domain(setting) && name ? name : "*");
    return NULL;
}

void tl_recipe_help(FILE *out)
{
    tl_ctx ctx = {0};
    for (const tl_setting *setting = tl_setting_table; setting < tl_setting_table + tl_setting_count;
         setting++) {
        char *initial = tl_format(&ctx, "%s", setting->initial ? setting->initial : "");
        for (char *space; (space = strchr(initial, ' '));)
            *space = '|';
        fprintf(out, "  %-29s %-13s %s\n", key_for(&ctx, setting, "NAME"), initial, setting->help);
    }
    tl_ctx_close(&ctx);
}
