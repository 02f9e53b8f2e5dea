#include "inspect/prediff.h"

#include "base/text.h"
#include "nowcast/checkpoint.h"
#include "nowcast/parts.h"
#include "nowcast/prediff/pretrained.h"
#include "nowcast/prediff/state_dict.h"

/* In a folder, only files that are named as weights are opened. */
static tl_paths find_networks(tl_ctx *ctx, const char *path)
{
    bool is_folder = tl_path_is_folder(path);
    char *itself = tl_format(ctx, "%s", path);
    tl_paths all = is_folder ? tl_path_glob(ctx, path, "*") : (tl_paths){.items = &itself, .count = 1};
    tl_paths found = {.items = TL_NEW(ctx, char *, all.count)};
    for (size_t i = 0; i < all.count; i++)
        if ((!is_folder || tl_pretrained_is_named_as_weights(all.items[i])) &&
            tl_pretrained_exists(ctx, all.items[i]))
            found.items[found.count++] = all.items[i];
    return found;
}

/* The sizes that the file's tensors show. The others are such as suit any network. */
static tl_prediff_shape shape_in(tl_ctx *ctx, const char *path)
{
    tl_prediff_shape shape = {.frames = 1,
                              .crop = 1,
                              .vae = {.levels = 1, .groups = 1},
                              .denoiser.groups = 1,
                              .alignment.groups = 1};
    tl_scope scope = tl_scope_labelled(ctx, path);
    tl_state_dict dictionary;
    if (tl_state_dict_open(ctx, path, &dictionary)) {
        tl_state_dict_shape(ctx, &dictionary, &shape);
        if (dictionary.kind == TL_VAE)
            shape.crop = 1 << (shape.vae.levels - 1);
    }
    tl_scope_merge(ctx, scope);
    return shape;
}

/* A new reference. A denoiser's frames are those of the context and those to come together. */
static json_t *sizes_of(tl_net_kind kind, const tl_prediff_shape *shape)
{
    if (kind == TL_VAE) {
        json_t *widths = json_array();
        for (int level = 0; level < shape->vae.levels; level++)
            json_array_append_new(widths, json_integer(shape->vae.widths[level]));
        return json_pack("{so si si}", "widths", widths, "blocks", shape->vae.blocks, "latent_channels",
                         shape->vae.latent_channels);
    }

    const tl_unet_shape *unet = kind == TL_DENOISER ? &shape->denoiser : &shape->alignment;
    return json_pack("{si si si ss si si si}", "channels", unet->channels, "depth", unet->depth, "heads",
                     unet->heads, "pattern", unet->pattern, "frames", shape->context + shape->frames,
                     "latent_side", tl_latent_side(shape), "latent_channels", shape->vae.latent_channels);
}

static void add_network(tl_ctx *ctx, const char *path, json_t *networks)
{
    static const char *const names[] = {
        [TL_VAE] = "vae", [TL_DENOISER] = "denoiser", [TL_ALIGNER] = "alignment"};
    tl_prediff_shape shape = shape_in(ctx, path);
    tl_pretrained files[3];
    if (!tl_ok(ctx) || tl_pretrained_open(ctx, path, &shape, files) == 0)
        return;

    size_t parameters = 0;
    for (size_t i = 0; i < files->count; i++) {
        tl_scope scope = tl_scope_labelled(ctx, path);
        tl_stored_floats(ctx, files->tensors[i]);
        parameters += files->tensors[i]->count;
        tl_scope_close(ctx, scope);
    }

    json_t *network = json_pack("{ss ss sI}", "path", path, "sha256", tl_opened_sha256(ctx, files->opened),
                                "parameters", (json_int_t)parameters);
    tl_check(ctx, network, "the path %s is not valid UTF-8; rename it", path);
    json_object_update_new(network, sizes_of(files->kind, &shape));

    const char *name = names[files->kind];
    json_object_set_new(networks,
                        json_object_get(networks, name)
                            ? tl_format(ctx, "%s %zu", name, json_object_size(networks) + 1)
                            : name,
                        network);
}

json_t *tl_inspect_prediff_instead(tl_ctx *ctx, const char *path)
{
    tl_ctx trial = {0};
    bool has_any = find_networks(&trial, path).count > 0;
    tl_ctx_close(&trial);
    if (!has_any)
        return NULL;
    tl_recover(ctx);

    json_t *report = tl_json_own(
        ctx, json_pack("{ss ss s{}}", "kind", "PreDiff's state dictionaries", "path", path, "networks"));
    tl_paths paths = find_networks(ctx, path);
    for (size_t i = 0; i < paths.count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        add_network(ctx, paths.items[i], json_object_get(report, "networks"));
        tl_scope_close(ctx, scope);
    }
    if (!tl_ok(ctx))
        return NULL;

    tl_scope scope = tl_scope_open(ctx);
    if (!tl_nowcast_checkpoint_open(ctx, path, NULL))
        json_object_set_new(report, "import_needs", json_string(tl_recover(ctx)));
    tl_scope_close(ctx, scope);
    return report;
}
