#include "dataset/views/search_path.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "catalog/files.h"
#include "formats/toml.h"
#include "remote/address.h"

static json_t *read_settings(tl_ctx *ctx, const char *path)
{
    if (tl_yaml_has_suffix(path))
        return tl_yaml_read_tree(ctx, path);
    return tl_has_ending(path, "json") ? tl_json_read(ctx, path) : tl_toml_read(ctx, path);
}

const tl_search_path *tl_search_path_read(tl_ctx *ctx)
{
    const char *file = tl_path_absolute(ctx, NULL, "~/.config/anemoi/settings.toml");
    const char *older_file = tl_path_absolute(ctx, NULL, "~/.anemoi.toml");
    if (!tl_path_exists(file) && tl_path_exists(older_file))
        file = older_file;

    json_t *settings = tl_json_own(ctx, json_object());
    if (tl_path_exists(file))
        json_object_update_recursive(settings, read_settings(ctx, file));
    const char *override = tl_environment("ANEMOI_CONFIG_OVERRIDE_PATH");
    if (override)
        json_object_update_recursive(settings, read_settings(ctx, override));

    tl_search_path *search_path = TL_NEW(ctx, tl_search_path, 1);
    *search_path = (tl_search_path){
        .file = override ? override : file,
        .folders = tl_json_at(settings, "datasets.path"),
        .named = tl_json_at(settings, "datasets.named"),
        .finds_paths = json_is_true(tl_json_at(settings, "datasets.use_search_path_not_found"))};
    tl_check(ctx, !search_path->folders || json_is_array(search_path->folders),
             "%s: [datasets] path must be a list of folders, such as [\"/data\"]", search_path->file);
    return search_path;
}

static bool is_path_of_store(const char *name)
{
    return tl_has_ending(name, "zarr") || tl_has_ending(name, "zip");
}

static const char *find_in_folders(tl_ctx *ctx, const json_t *folders, const char *name, bool remote)
{
    for (size_t i = 0; i < json_array_size(folders); i++) {
        const char *folder = json_string_value(json_array_get(folders, i));
        if (!folder || tl_path_is_address(folder) != remote)
            continue;
        folder = tl_path_absolute(ctx, NULL, tl_address_admit(ctx, folder));
        const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
        const char *path = tl_format(ctx, "%s%s%s.zarr", folder, slash, name);
        if (remote ? tl_files_exist(ctx, path) : tl_path_exists(path))
            return path;
    }
    return NULL;
}

const char *tl_search_path_find(tl_ctx *ctx, const tl_search_path *search_path, const char *name)
{
    if (is_path_of_store(name)) {
        if (!search_path->finds_paths)
            return NULL;
        const char *base_name = tl_path_name(ctx, name), *dot = strrchr(base_name, '.');
        name = dot ? tl_format(ctx, "%.*s", (int)(dot - base_name), base_name) : base_name;
    }

    const char *named = json_string_value(json_object_get(search_path->named, name));
    if (named)
        return tl_path_absolute(ctx, NULL, tl_address_admit(ctx, named));

    /* A local copy comes before any remote one. */
    const char *local = find_in_folders(ctx, search_path->folders, name, false);
    return local || strpbrk(name, "/*?[") ? local : find_in_folders(ctx, search_path->folders, name, true);
}

const char *tl_search_path_advice(tl_ctx *ctx, const tl_search_path *search_path, const char *name)
{
    if (is_path_of_store(name) || strpbrk(name, "/*?["))
        return "";

    return tl_format(ctx, " or, if it is the name of %s.zarr, list its folder under [datasets] path in %s",
                     name, search_path->file);
}
