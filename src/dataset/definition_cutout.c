#include "dataset/definition_cutout.h"

#include "base/text.h"
#include "dataset/definition_operations.h"

/* The mapping's operations, which mean the same for each grid as for the whole. The order of the variables is
 * not among them, since a job matches variables by name. */
static json_t *operations_of(tl_ctx *ctx, const json_t *mapping)
{
    json_t *operations = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)mapping, key, value)
        if (!json_is_null(value) && !tl_among(key, TL_MEMBER_KEYS " " TL_CUTOUT_OPTIONS " reorder name"))
            json_object_set(operations, key, value);
    return operations;
}

static bool counts_points(const json_t *mapping)
{
    return tl_json_at(mapping, "trim_edge") || tl_json_at(mapping, "mask") ||
           tl_json_int(mapping, "thinning", 1) != 1;
}

/* Cutouts that are joined or concatenated are a cutout of joined or concatenated grids. */
static tl_cutout_members combine(tl_ctx *ctx, const json_t *definition, tl_members_of inner)
{
    tl_cutout_members first = tl_cutout_members_of(ctx, json_array_get(inner.list, 0));
    if (json_array_size(inner.list) == 1 || !first.members)
        return first;

    json_t *members = tl_json_own(ctx, json_array());
    for (size_t grid = 0; grid < json_array_size(first.members); grid++)
        json_array_append_new(members,
                              json_pack("{s[] sO*}", inner.key, "adjust", tl_json_at(definition, "adjust")));

    for (size_t m = 0; m < json_array_size(inner.list); m++) {
        const json_t *own =
            m == 0 ? first.members : tl_cutout_members_of(ctx, json_array_get(inner.list, m)).members;
        if (json_array_size(own) != json_array_size(members))
            return (tl_cutout_members){0};
        for (size_t grid = 0; grid < json_array_size(own); grid++)
            json_array_append(json_object_get(json_array_get(members, grid), inner.key),
                              json_array_get(own, grid));
    }
    return (tl_cutout_members){members, first.options};
}

tl_cutout_members tl_cutout_members_of(tl_ctx *ctx, const json_t *definition)
{
    tl_members_of inner = tl_definition_members(ctx, definition);
    if (json_array_size(inner.list) == 0 || counts_points(definition))
        return (tl_cutout_members){0};

    tl_cutout_members cutout = {inner.list, definition};
    if (!tl_equal(inner.key, "cutout"))
        cutout = combine(ctx, definition, inner);
    if (json_array_size(cutout.members) < 2)
        return (tl_cutout_members){0};

    json_t *members = tl_json_own(ctx, json_array());
    size_t count = json_array_size(cutout.members);
    for (size_t m = 0; m < count; m++) {
        /* A new model takes its normaliser from the globe. */
        json_t *operations = operations_of(ctx, definition);
        if (m + 1 < count)
            json_object_del(operations, "statistics");
        json_array_append(members, tl_definition_under(ctx, json_array_get(cutout.members, m), operations));
    }
    return (tl_cutout_members){members, cutout.options};
}

json_t *tl_cutout_members_region(tl_ctx *ctx, tl_cutout_members cutout)
{
    size_t count = json_array_size(cutout.members);
    if (count == 2)
        return json_array_get(cutout.members, 0);

    json_t *regions = json_copy(cutout.members);
    json_array_remove(regions, count - 1);
    return tl_json_own(ctx, json_pack("{so ss sO* sO* sO* sO*}", "cutout", regions, "adjust", "all",
                                      "min_distance_km", tl_json_at(cutout.options, "min_distance_km"),
                                      "neighbours", tl_json_at(cutout.options, "neighbours"),
                                      "cropping_distance", tl_json_at(cutout.options, "cropping_distance"),
                                      "check_variables_compatibility",
                                      tl_json_at(cutout.options, "check_variables_compatibility")));
}

json_t *tl_cutout_members_settings(tl_ctx *ctx, tl_cutout_members cutout)
{
    json_t *least = tl_json_at(cutout.options, "min_distance_km");
    return tl_json_own(ctx, json_pack("{so sO* ss sO* sO*}", "min_distance_km",
                                      least ? json_incref(least) : json_string("auto"), "max_distance_km",
                                      tl_json_at(cutout.options, "max_distance_km"), "cutout.rule", "anemoi",
                                      "cutout.neighbours", tl_json_at(cutout.options, "neighbours"),
                                      "cutout.cropping_distance",
                                      tl_json_at(cutout.options, "cropping_distance")));
}
