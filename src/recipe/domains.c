#include "recipe/domains.h"

#include "base/text.h"
#include "checkpoint/checkpoint.h"

json_t *tl_domain_names(tl_ctx *ctx, const json_t *settings)
{
    json_t *names = tl_json_own(ctx, json_array()), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value) {
        const char *rest = tl_after(key, "domains.");
        if (!rest || !strchr(rest, '.'))
            continue;
        const char *name = tl_format(ctx, "%.*s", (int)strcspn(rest, "."), rest);
        if (tl_json_has(names, name))
            continue;
        if (tl_require(ctx, json_array_size(names) < TL_MAX_DOMAINS, "domains has over %d entries",
                       TL_MAX_DOMAINS))
            json_array_append_new(names, json_string_nocheck(name));
    }
    return names;
}

json_t *tl_domain_settings(tl_ctx *ctx, const json_t *settings, const char *name)
{
    json_t *kept = tl_json_own(ctx, json_object()), *value;
    const char *key, *prefix = name ? tl_format(ctx, "domains.%s.", name) : "domains.";
    json_object_foreach ((json_t *)settings, key, value)
        if (!tl_after(key, "domains.") || tl_after(key, prefix))
            json_object_set_nocheck(kept, key, value);
    return kept;
}

const char *tl_domain_dataset_key(tl_ctx *ctx, const char *name)
{
    return tl_format(ctx, "domains.%s.dataset", name);
}

json_t *tl_domain_choose(tl_ctx *ctx, const json_t *settings, const json_t *stored, const char *name)
{
    json_t *chosen = tl_domain_settings(ctx, settings, name);
    const char *key = tl_domain_dataset_key(ctx, name);
    if (json_object_get(chosen, key))
        return chosen;

    /* Settings that give a domain's dataset replace all stored domains. */
    json_t *dataset = json_object_get(stored, key);
    if (dataset)
        json_object_set_nocheck(chosen, key, dataset);
    else
        tl_fail_usage(ctx, "--domain %s: the checkpoint has the domains %s; choose one, or give %s", name,
                      tl_json_text(ctx, tl_domain_names(ctx, stored), 0), key);
    return chosen;
}
