#include "recipe/keys.h"

#include "base/text.h"

#include <limits.h>
#include <strings.h>

const char *tl_key_with_name(tl_ctx *ctx, const tl_setting *setting, const char *name)
{
    const char *star = strchr(setting->key, '*');
    if (!star)
        return setting->key;
    return tl_format(ctx, "%.*s%s%s", (int)(star - setting->key), setting->key, name, star + 1);
}

const char *tl_key_of_entry(tl_ctx *ctx, const char *key, const char *name)
{
    return tl_format(ctx, "%.*s%s", (int)strlen(key) - 1, key, name);
}

/* What follows the first dot; "" if there is none. */
static const char *after_dot(const char *key)
{
    const char *dot = strchr(key, '.');
    return dot ? dot + 1 : "";
}

static const char *or_placeholder(const char *name)
{
    return *name ? name : "NAME";
}

/* The setting's key, whose stars are filled with what the typed key has in their places. */
static const char *key_like(tl_ctx *ctx, const tl_setting *setting, const char *typed)
{
    const char *rest = typed;
    for (const char *c = setting->key; *c && *c != '*'; c++)
        if (*c == '.')
            rest = after_dot(rest);
    if (!tl_setting_is_of_domain(setting))
        return tl_key_with_name(ctx, setting, or_placeholder(rest));

    /* In a key such as "domains.dataset", the domain's name has been forgotten. */
    bool lacks_name =
        !strchr(rest, '.') && tl_among(rest, "dataset thinning mesh_level margin_km loss_share");
    const char *name = lacks_name ? "" : tl_format(ctx, "%.*s", (int)strcspn(rest, "."), rest);
    const char *key = tl_key_with_name(ctx, setting, or_placeholder(name));
    if (!tl_setting_is_map(setting))
        return key;

    /* A domain's map has a second star, for the entry. */
    return tl_key_of_entry(ctx, key, or_placeholder(after_dot(after_dot(rest))));
}

bool tl_key_is_of(tl_ctx *ctx, const tl_setting *setting, const char *key)
{
    return tl_equal(key_like(ctx, setting, key), key);
}

static const char *nearest_key(tl_ctx *ctx, const char *typed)
{
    /* In half edits. The right word in the wrong group is a near miss, and so is a key that is cut short or
     * goes on. */
    enum { NEAR_MISS = 3 };
    const char *nearest = NULL;
    int least = INT_MAX;
    size_t length = strlen(typed);

    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++) {
        const char *key = key_like(ctx, setting, typed);
        bool ends_alike = strcasecmp(tl_last_part(typed), tl_last_part(setting->key)) == 0;
        bool starts_alike = length > 2 && strncasecmp(typed, key, TL_MIN(length, strlen(key))) == 0;
        int distance = 2 * tl_edit_distance(typed, key);
        if (ends_alike || starts_alike)
            distance = TL_MIN(distance, NEAR_MISS);
        if (distance < least) {
            least = distance;
            nearest = key;
        }
    }
    return nearest;
}

/* As tl_key_resolve, for a key that is not a stage's. */
static const char *plain_key(tl_ctx *ctx, const char *typed, bool may_be_group, bool *is_path)
{
    size_t length = strlen(typed);
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++) {
        const char *key = key_like(ctx, setting, typed);
        if (strncasecmp(key, typed, length) != 0)
            continue;
        if (key[length] == '\0' || (may_be_group && key[length] == '.')) {
            *is_path = setting->kind == TL_PATH;
            return tl_format(ctx, "%.*s", (int)length, key);
        }
    }
    tl_fail_usage(ctx, "unknown key '%.200s'; did you mean '%.200s'? tl-train --help lists all keys", typed,
                  nearest_key(ctx, typed));
    return NULL;
}

const char *tl_key_resolve(tl_ctx *ctx, const char *typed, bool may_be_group, bool *is_path)
{
    *is_path = false;
    size_t length = strlen("stages");
    bool is_of_stage =
        strncasecmp(typed, "stages", length) == 0 && (typed[length] == '\0' || typed[length] == '.');
    if (!is_of_stage)
        return plain_key(ctx, typed, may_be_group, is_path);

    /* Both begin with their dot. */
    const char *stage = typed + length;
    const char *rest = *stage ? strchr(stage + 1, '.') : NULL;
    if (!rest && may_be_group)
        return tl_format(ctx, "stages%s", stage);

    const char *key = rest ? plain_key(ctx, rest + 1, may_be_group, is_path) : NULL;
    if (!key || tl_equal(key, "output")) {
        tl_fail_usage(ctx, "'%.200s' is not stages.NAME.KEY with a key other than output", typed);
        return NULL;
    }
    return tl_ok(ctx) ? tl_format(ctx, "stages%.*s.%s", (int)(rest - stage), stage, key) : NULL;
}
