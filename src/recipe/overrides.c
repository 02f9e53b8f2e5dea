#include "recipe/overrides.h"

#include "base/text.h"
#include "recipe/recipe.h"

enum { MAX_STAGES = 100 };

static void remove_under(json_t *settings, const char *key)
{
    const char *other, *rest;
    json_t *unused;
    void *next;
    json_object_foreach_safe (settings, next, other, unused)
        if ((rest = tl_after(other, key)) && (*rest == '.' || !*rest))
            json_object_del(settings, other);
}

/* "stages.<name>" if the key starts so, else NULL. */
static const char *stage_of(tl_ctx *ctx, const char *key)
{
    const char *name = tl_after(key, "stages.");
    return name ? tl_format(ctx, "stages.%.*s", (int)strcspn(name, "."), name) : NULL;
}

void tl_overrides_set(tl_ctx *ctx, json_t *settings, const char *key, json_t *value)
{
    const char *stage = stage_of(ctx, key);
    if (stage)
        json_object_set_new_nocheck(settings, stage, json_true());
    if (stage && tl_equal(stage, key))
        return;
    remove_under(settings, key);
    if (!tl_equal(key, "stages"))
        json_object_set_nocheck(settings, key, value);
}

void tl_overrides_apply(tl_ctx *ctx, json_t *settings, const char *key, json_t *value)
{
    const json_t *names = tl_stage_names(ctx, settings);
    const char *stage = stage_of(ctx, key), *domain = tl_after(key, "domains.");
    if (stage && !json_object_get(settings, stage))
        tl_fail_usage(ctx, "%s: the recipe has the stages %s; name one of them", key,
                      tl_json_text(ctx, names, 0));
    if (stage && tl_equal(stage, key)) {
        remove_under(settings, key);
        return;
    }
    domain = domain ? tl_format(ctx, "%.*s", (int)strcspn(domain, "."), domain) : NULL;
    bool placed = false;
    for (size_t i = 0; !stage && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i)),
                   *own = tl_format(ctx, "stages.%s.%s", name, key);
        if (!domain) {
            remove_under(settings, own);
        } else if (tl_json_has(tl_domain_names(ctx, tl_stage_settings(ctx, settings, name)), domain)) {
            tl_overrides_set(ctx, settings, own, value);
            placed = true;
        }
    }
    if (!placed)
        tl_overrides_set(ctx, settings, key, value);
}

json_t *tl_stage_names(tl_ctx *ctx, const json_t *settings)
{
    json_t *names = tl_json_own(ctx, json_array()), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value) {
        const char *name = tl_after(key, "stages.");
        if (name && !strchr(name, '.') &&
            tl_require(ctx, json_array_size(names) < MAX_STAGES, "stages has over %d entries", MAX_STAGES))
            json_array_append_new(names, json_string_nocheck(name));
    }
    return names;
}

json_t *tl_stage_settings(tl_ctx *ctx, const json_t *settings, const char *stage)
{
    json_t *own = tl_json_own(ctx, json_object()), *value;
    const char *key, *prefix = tl_format(ctx, "stages.%s.", stage),
                     *first = json_string_value(json_array_get(tl_stage_names(ctx, settings), 0));
    json_object_foreach ((json_t *)settings, key, value)
        if (!tl_after(key, "stages.") && (!first || tl_equal(stage, first) || !tl_after(key, "variables.")))
            json_object_set_nocheck(own, key, value);
    json_object_foreach ((json_t *)settings, key, value)
        if (tl_after(key, prefix))
            tl_overrides_set(ctx, own, tl_after(key, prefix), value);
    return own;
}
