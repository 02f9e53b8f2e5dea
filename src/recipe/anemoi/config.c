#include "recipe/anemoi/config.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "checkpoint/anemoi/read.h"
#include "recipe/anemoi/resolve.h"

static bool is_torch_file(tl_ctx *ctx, const char *path)
{
    char start[5] = "";
    FILE *stream = tl_file_open(ctx, path, NULL);
    return stream && fread(start, 1, sizeof start - 1, stream) > 0 && tl_equal(start, "PK\3\4");
}

/* NULL if the file is no YAML or JSON. The reader of recipes then says what is wrong with it. */
static const json_t *read_text(tl_ctx *ctx, const char *path)
{
    const json_t *tree = tl_has_ending(path, "json") ? tl_json_read(ctx, path) : tl_yaml_read_tree(ctx, path);
    if (tl_ok(ctx))
        return tree;
    tl_recover(ctx);
    return NULL;
}

static bool names_a_class(const json_t *tree)
{
    bool found = json_object_get(tree, "_target_") != NULL;
    const char *key;
    json_t *child;
    json_object_foreach ((json_t *)tree, key, child)
        found = found || names_a_class(child);
    for (size_t i = 0; !found && i < json_array_size(tree); i++)
        found = names_a_class(json_array_get(tree, i));
    return found;
}

/* The first section that every config has and this one lacks, or NULL. */
static const char *missing_section(const json_t *tree)
{
    static const char *const sections[] = {"data", "dataloader", "model", "training"};
    for (size_t i = 0; i < TL_COUNT(sections); i++)
        if (!json_is_object(tl_json_at(tree, sections[i])))
            return sections[i];
    return NULL;
}

static void refuse_uncomposed(tl_ctx *ctx, const char *path)
{
    char *name = tl_path_name(ctx, path);
    if (tl_yaml_has_suffix(name))
        *strrchr(name, '.') = '\0';
    const char *folder = tl_path_parent(ctx, tl_path_absolute(ctx, NULL, path));
    tl_fail_usage(ctx,
                  "it has a defaults list, so Hydra has yet to compose it; give the resolved.yaml that this "
                  "command writes: anemoi-training config dump --config-path %s --config-name %s --output "
                  "resolved.yaml",
                  tl_shell_word(ctx, folder), tl_shell_word(ctx, name));
}

/* Whether the tree is a whole config. Fails for what is Anemoi's but less than that. */
static bool is_config(tl_ctx *ctx, const char *path, const json_t *tree)
{
    const char *missing = missing_section(tree);
    if (json_is_array(tl_json_at(tree, "defaults")))
        refuse_uncomposed(ctx, path);
    else if (missing && names_a_class(tree))
        tl_fail_usage(
            ctx,
            "it has Anemoi's classes, but no section '%s'; give the whole config, as 'anemoi-training "
            "config dump' writes it, or a checkpoint that was trained with it",
            missing);
    return tl_ok(ctx) && !missing;
}

const tl_anemoi_config *tl_anemoi_config_open(tl_ctx *ctx, const char *path)
{
    if (!tl_ok(ctx) || !tl_path_is_file(path))
        return NULL;
    bool is_checkpoint = is_torch_file(ctx, path);
    if (!tl_ok(ctx))
        return NULL;

    tl_scope scope = tl_scope_labelled(ctx, path);
    const json_t *tree =
        is_checkpoint ? tl_anemoi_metadata(ctx, tl_torch_open(ctx, path)) : read_text(ctx, path);
    tl_anemoi_config *config = TL_NEW(ctx, tl_anemoi_config, 1);
    config->path = path;
    if (json_is_object(tl_json_at(tree, "config"))) {
        config->metadata = tree;
        tree = tl_json_at(tree, "config");
    }

    /* A checkpoint may be a stranger's, and must not bring the user's secrets into paths and messages. */
    if (tl_ok(ctx) && is_config(ctx, path, tree))
        config->tree = tl_resolve_config(
            ctx, tree, is_checkpoint || config->metadata ? TL_WITHIN_CONFIG : TL_WITH_ENVIRONMENT);
    else if (is_checkpoint)
        tl_fail_usage(ctx, "it holds no config of anemoi-training; give a recipe, a config or a checkpoint");
    tl_scope_merge(ctx, scope);
    return config->tree ? config : NULL;
}
