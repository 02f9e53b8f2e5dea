#include "dataset/open.h"

#include "base/path.h"
#include "dataset/anemoi_store.h"
#include "dataset/description.h"
#include "dataset/from_files.h"
#include "dataset/views/evaluate.h"
#include "remote/address.h"

/* The first kind that recognises a path opens it. */
static const struct {
    bool (*recognises)(tl_ctx *ctx, const char *path);
    tl_dataset *(*open)(tl_ctx *ctx, const char *path);
} kinds[] = {
    {tl_description_recognises, tl_description_open},
    {tl_anemoi_store_recognises, tl_anemoi_store_open},
};

static tl_dataset *open_leaf(tl_ctx *ctx, const char *path)
{
    for (size_t k = 0; k < TL_COUNT(kinds); k++)
        if (kinds[k].recognises(ctx, path))
            return kinds[k].open(ctx, path);

    /* Any other path is taken for weather files, whose index says what is wrong with it. */
    return tl_from_files_open(ctx, path);
}

bool tl_dataset_is_defined(tl_ctx *ctx, const char *text)
{
    return tl_definition_is_inline(text) || tl_definition_is_file(ctx, text);
}

const char *tl_dataset_find(tl_ctx *ctx, const char *text)
{
    if (tl_path_is_address(text))
        return tl_address_admit(ctx, text);
    if (!*text || tl_path_exists(text) || tl_definition_is_inline(text))
        return text;
    const json_t *leaf = tl_definition_parse(ctx, text);
    tl_search search = {.may_be_absent = true};
    const char *path = json_string_value(tl_definition_locate(ctx, leaf, search));
    return path && !strpbrk(text, "*?[") ? path : text;
}

tl_dataset *tl_dataset_open_definition(tl_ctx *ctx, const json_t *definition, tl_search search)
{
    const json_t *located = tl_definition_locate(ctx, definition, search);
    if (json_is_string(located))
        return open_leaf(ctx, json_string_value(located));
    return located ? tl_view_evaluate(ctx, located, open_leaf) : NULL;
}

tl_dataset *tl_dataset_open(tl_ctx *ctx, const char *text)
{
    const json_t *definition = tl_definition_parse(ctx, text);
    if (!tl_path_exists(text)) {
        if (json_is_string(definition) && strpbrk(text, "*?[") && !tl_path_is_address(text))
            return open_leaf(ctx, text);
        return definition ? tl_dataset_open_definition(ctx, definition, (tl_search){0}) : NULL;
    }

    /* Messages call a path as it was given. */
    const json_t *located = tl_definition_locate(ctx, definition, (tl_search){0});
    if (!located || json_is_string(located))
        return located ? open_leaf(ctx, text) : NULL;
    tl_scope scope = tl_scope_labelled(ctx, text);
    tl_dataset *dataset = tl_view_evaluate(ctx, located, open_leaf);
    tl_scope_merge(ctx, scope);
    if (dataset)
        dataset->path = tl_format(ctx, "%s", text);
    return dataset;
}

void tl_dataset_protect(tl_ctx *ctx, tl_overwrite *overwrite, const char *text)
{
    if (!text || !*text)
        return;
    tl_overwrite_add_input(ctx, overwrite, text);
    const json_t *located =
        tl_definition_locate(ctx, tl_definition_parse(ctx, text), (tl_search){.may_be_absent = true});
    const json_t *leaves = tl_definition_leaves(ctx, located);
    for (size_t i = 0; i < json_array_size(leaves); i++)
        tl_overwrite_add_input(ctx, overwrite, json_string_value(json_array_get(leaves, i)));
}
