#include "job/locate.h"

#include "base/text.h"
#include "dataset/definition_operations.h"

/* The leaves of the definition that are found nowhere. */
static json_t *lacking_leaves(tl_ctx *ctx, const json_t *definition, const json_t *folders)
{
    json_t *lacking = tl_json_own(ctx, json_array());
    const json_t *leaves = tl_definition_leaves(ctx, definition);
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(leaves); i++) {
        json_t *leaf = json_array_get(leaves, i);
        if (tl_definition_locate(ctx, leaf, (tl_search){.folders = folders}))
            continue;
        tl_recover(ctx);
        json_array_append(lacking, leaf);
    }
    return lacking;
}

bool tl_locate_finds(tl_ctx *ctx, const json_t *dataset, const json_t *folders)
{
    return dataset && tl_ok(ctx) && json_array_size(lacking_leaves(ctx, dataset, folders)) == 0;
}

const json_t *tl_locate_without_lost_region(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings)
{
    if (!base || base->file)
        return settings;
    const json_t *stored = tl_json_at(base->description, "recipe");
    const json_t *region = json_object_get(stored, "domains.region.dataset");
    bool gives_only_globe =
        json_object_get(settings, "global") && !json_object_get(settings, "data.search") &&
        !json_object_get(settings, "domains") && json_array_size(tl_domain_names(ctx, settings)) == 0;
    if (!region || !gives_only_globe || tl_locate_finds(ctx, region, NULL))
        return settings;

    tl_note(ctx,
            "region      none, since that of %s is not found; data.search or domains.region.dataset gives it",
            base->path);
    json_t *global = tl_json_own(ctx, json_copy((json_t *)settings));
    json_object_set_new(global, "domains", json_null());
    return global;
}

/* `datasets` has the recipe's by their keys. The user's own are left to fail when they are opened. */
static void refuse_lacking(tl_ctx *ctx, const json_t *datasets, const json_t *stored, const json_t *folders)
{
    const char *key, *list = "", *keys = "";
    json_t *dataset;
    json_object_foreach ((json_t *)datasets, key, dataset) {
        if (!json_equal(dataset, json_object_get(stored, key)))
            continue;
        const json_t *lacking = lacking_leaves(ctx, dataset, folders);
        for (size_t i = 0; i < json_array_size(lacking); i++)
            list = tl_format(ctx, "%.1500s%s%s", list, *list ? ", " : "",
                             json_string_value(json_array_get(lacking, i)));
        if (json_array_size(lacking) > 0)
            keys = tl_format(ctx, "%.300s %s=PATH", keys, key);
    }
    if (*list)
        tl_fail_usage(ctx,
                      "the checkpoint's data does not exist here: %s; give the folders that now hold it as "
                      "data.search=[FOLDER,...], or give%s",
                      list, keys);
}

void tl_locate_datasets(tl_ctx *ctx, tl_recipe *recipe, const json_t *stored)
{
    const char ***texts = TL_NEW(ctx, const char **, recipe->n_domains + 1);
    json_t *by_key = tl_json_own(ctx, json_object()), *all = tl_json_own(ctx, json_array());
    bool needs_global = false;
    for (size_t d = 0; tl_ok(ctx) && d <= recipe->n_domains; d++) {
        tl_domain_recipe *domain = d < recipe->n_domains ? &recipe->domains[d] : NULL;
        const char **text = domain ? &domain->dataset : &recipe->global;
        needs_global |= domain && domain->rim == 0;
        json_t *definition = *text && (domain || needs_global) ? tl_definition_parse(ctx, *text) : NULL;
        if (!definition)
            continue;
        texts[json_array_size(all)] = text;
        json_array_append(all, definition);
        json_object_set(by_key, domain ? tl_domain_dataset_key(ctx, domain->name) : "global", definition);
    }
    refuse_lacking(ctx, by_key, stored, recipe->data.search);

    /* They are located together, so that no two of them are found at one path. */
    tl_search search = {.folders = recipe->data.search, .may_be_absent = true};
    const json_t *located = tl_ok(ctx) ? tl_definition_locate(ctx, all, search) : NULL;
    for (size_t i = 0; i < json_array_size(located); i++)
        *texts[i] = tl_definition_text(ctx, json_array_get(located, i));
}
