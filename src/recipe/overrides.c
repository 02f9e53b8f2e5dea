#include "recipe/overrides.h"

#include "base/text.h"
#include "recipe/domains.h"

enum { MAX_STAGES = 100 };

/* Removes the key and all keys in its group. */
static void remove_under(json_t *settings, const char *key)
{
    const char *other;
    json_t *unused;
    void *next;
    json_object_foreach_safe (settings, next, other, unused) {
        const char *rest = tl_after(other, key);
        if (rest && (*rest == '.' || *rest == '\0'))
            json_object_del(settings, other);
    }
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

static void apply_to_stage(tl_ctx *ctx, json_t *settings, const char *stage, const char *key, json_t *value)
{
    if (!json_object_get(settings, stage))
        tl_fail_usage(ctx, "%s: the recipe has the stages %s; name one of them", key,
                      tl_json_text(ctx, tl_overrides_stage_names(ctx, settings), 0));
    if (tl_equal(stage, key))
        remove_under(settings, key);
    else
        tl_overrides_set(ctx, settings, key, value);
}

static void apply_to_domain(tl_ctx *ctx, json_t *settings, const char *domain, const char *key, json_t *value)
{
    const json_t *stages = tl_overrides_stage_names(ctx, settings);
    bool is_placed = false;
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const char *stage = json_string_value(json_array_get(stages, i));
        if (tl_json_has(tl_domain_names(ctx, tl_overrides_of_stage(ctx, settings, stage)), domain)) {
            tl_overrides_set(ctx, settings, tl_format(ctx, "stages.%s.%s", stage, key), value);
            is_placed = true;
        }
    }
    if (!is_placed)
        tl_overrides_set(ctx, settings, key, value);
}

static void apply_to_all(tl_ctx *ctx, json_t *settings, const char *key, json_t *value)
{
    const json_t *stages = tl_overrides_stage_names(ctx, settings);
    for (size_t i = 0; i < json_array_size(stages); i++)
        remove_under(settings,
                     tl_format(ctx, "stages.%s.%s", json_string_value(json_array_get(stages, i)), key));
    tl_overrides_set(ctx, settings, key, value);
}

void tl_overrides_apply(tl_ctx *ctx, json_t *settings, const char *key, json_t *value)
{
    const char *stage = stage_of(ctx, key), *domain = tl_after(key, "domains.");
    if (stage)
        apply_to_stage(ctx, settings, stage, key, value);
    else if (domain)
        apply_to_domain(ctx, settings, tl_format(ctx, "%.*s", (int)strcspn(domain, "."), domain), key, value);
    else
        apply_to_all(ctx, settings, key, value);
}

json_t *tl_overrides_stage_names(tl_ctx *ctx, const json_t *settings)
{
    json_t *names = tl_json_own(ctx, json_array()), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value) {
        const char *name = tl_after(key, "stages.");
        if (!name || strchr(name, '.'))
            continue;
        if (tl_require(ctx, json_array_size(names) < MAX_STAGES, "stages has over %d entries", MAX_STAGES))
            json_array_append_new(names, json_string_nocheck(name));
    }
    return names;
}

json_t *tl_overrides_of_stage(tl_ctx *ctx, const json_t *settings, const char *stage)
{
    const char *first = json_string_value(json_array_get(tl_overrides_stage_names(ctx, settings), 0));
    bool edits_variables = !first || tl_equal(stage, first);

    json_t *own = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value)
        if (!tl_after(key, "stages.") && (edits_variables || !tl_after(key, "variables.")))
            json_object_set_nocheck(own, key, value);

    const char *prefix = tl_format(ctx, "stages.%s.", stage);
    json_object_foreach ((json_t *)settings, key, value)
        if (tl_after(key, prefix))
            tl_overrides_set(ctx, own, tl_after(key, prefix), value);
    return own;
}
