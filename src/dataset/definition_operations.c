#include "dataset/definition_operations.h"

#include "base/text.h"

tl_members_of tl_definition_members(tl_ctx *ctx, const json_t *definition)
{
    if (json_is_array(definition))
        return (tl_members_of){"dataset", (json_t *)definition};

    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)definition, key, value)
        if (tl_among(key, TL_MEMBER_KEYS) && !json_is_null(value))
            return (tl_members_of){key,
                                   json_is_array(value) ? value : tl_json_own(ctx, json_pack("[O]", value))};
    return (tl_members_of){.key = "dataset"};
}

json_t *tl_definition_find(tl_ctx *ctx, const json_t *definition, const char *keys)
{
    const char *key;
    json_t *value, *found = NULL;
    json_object_foreach ((json_t *)definition, key, value)
        if (tl_among(key, keys) && !json_is_null(value))
            return tl_json_own(ctx, json_pack("{sO}", key, value));

    const json_t *members = tl_definition_members(ctx, definition).list;
    for (size_t m = 0; !found && m < json_array_size(members); m++)
        found = tl_definition_find(ctx, json_array_get(members, m), keys);
    return found;
}

json_t *tl_definition_under(tl_ctx *ctx, const json_t *definition, const json_t *operations)
{
    if (json_object_size(operations) == 0)
        return (json_t *)definition;
    json_t *mapping = tl_json_own(ctx, json_pack("{sO}", "dataset", definition));
    json_object_update(mapping, (json_t *)operations);
    return mapping;
}

const char *tl_definition_text(tl_ctx *ctx, const json_t *definition)
{
    return tl_json_spelling(ctx, definition);
}

tl_point_history tl_definition_points(tl_ctx *ctx, const json_t *definition)
{
    /* Within one mapping, Anemoi applies them in this order. */
    static const char *const keys[] = {"mask", "trim_edge", "thinning", "area"};
    const json_t *first = json_array_get(tl_definition_members(ctx, definition).list, 0);
    if (!first)
        return (tl_point_history){(json_t *)definition, tl_json_own(ctx, json_array())};

    tl_point_history history = tl_definition_points(ctx, first);
    for (size_t k = 0; k < TL_COUNT(keys); k++) {
        json_t *value = tl_json_at(definition, keys[k]);
        json_t *method = tl_equal(keys[k], "thinning") ? tl_json_at(definition, "method") : NULL;
        if (value)
            json_array_append_new(history.operations,
                                  json_pack("{sO sO*}", keys[k], value, "method", method));
    }
    return history;
}

static json_t *entry_of(tl_ctx *ctx, const json_t *variables, const char *name)
{
    json_t *entry = json_object_get(variables, name);
    return entry ? entry : tl_json_own(ctx, json_pack("{ss s[]}", "stored", name, "rescales"));
}

/* All names change at once, so two may be swapped. */
static void apply_rename(tl_ctx *ctx, json_t *variables, const json_t *names)
{
    json_t *renamed = tl_json_own(ctx, json_object()), *after;
    const char *before;
    json_object_foreach ((json_t *)names, before, after)
        if (json_is_string(after))
            json_object_set(renamed, json_string_value(after), entry_of(ctx, variables, before));

    json_object_foreach ((json_t *)names, before, after)
        json_object_del(variables, before);
    json_object_update(variables, renamed);
}

json_t *tl_definition_variables(tl_ctx *ctx, const json_t *definition)
{
    json_t *variables = tl_json_own(ctx, json_object());
    const json_t *members = tl_definition_members(ctx, definition).list;
    for (size_t m = 0; m < json_array_size(members); m++)
        json_object_update(variables, tl_definition_variables(ctx, json_array_get(members, m)));
    apply_rename(ctx, variables, tl_json_at(definition, "rename"));

    const char *name;
    json_t *rescale;
    json_object_foreach (tl_json_at(definition, "rescale"), name, rescale) {
        json_t *entry = entry_of(ctx, variables, name);
        json_array_append(json_object_get(entry, "rescales"), rescale);
        json_object_set(variables, name, entry);
    }
    return variables;
}
