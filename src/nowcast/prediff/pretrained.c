#include "nowcast/prediff/pretrained.h"

#include "base/file.h"
#include "base/text.h"
#include "nowcast/prediff/state_dict.h"

#include <strings.h>

static const char *const kind_names[] = {
    [TL_VAE] = "VAE", [TL_DENOISER] = "denoiser", [TL_ALIGNER] = "alignment network"};

static tl_paths files_of(tl_ctx *ctx, const char *path)
{
    if (tl_path_is_folder(path))
        return tl_path_glob(ctx, path, "*");
    tl_paths one = {TL_NEW(ctx, char *, 1), 1};
    one.items[0] = tl_format(ctx, "%s", path);
    return one;
}

static bool holds_network(const char *file)
{
    tl_ctx trial = {0};
    tl_state_dict dictionary;
    bool found = tl_state_dict_open(&trial, file, &dictionary);
    tl_ctx_close(&trial);
    return found;
}

bool tl_pretrained_exists(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_paths paths = files_of(ctx, path);
    bool found = false;
    for (size_t i = 0; tl_ok(ctx) && !found && i < paths.count; i++)
        found = holds_network(paths.items[i]);
    tl_scope_close(ctx, scope);
    return found;
}

bool tl_pretrained_is_named_as_weights(const char *path)
{
    const char *ending = tl_last_part(path);
    return !strcasecmp(ending, "pt") || !strcasecmp(ending, "pth") || !strcasecmp(ending, "ckpt");
}

/* `found` is by kind. In a folder, other files are passed over, unless they are damaged weights. */
static void find_files(tl_ctx *ctx, const char *path, tl_state_dict *found)
{
    bool folder = tl_path_is_folder(path), any = false;
    tl_paths paths = files_of(ctx, path);
    for (size_t i = 0; i < paths.count; i++) {
        const char *file = paths.items[i];
        if (folder && !tl_pretrained_is_named_as_weights(file) && !holds_network(file))
            continue;
        tl_scope scope = tl_scope_labelled(ctx, file);
        tl_state_dict d;
        if (tl_state_dict_open(ctx, file, &d)) {
            tl_check(ctx, !found[d.kind].path, "%s holds a %s too; keep one of them in the folder",
                     found[d.kind].path, kind_names[d.kind]);
            found[d.kind] = d;
            any = true;
        }
        tl_scope_merge(ctx, scope);
    }
    tl_check(ctx, any, "%s holds no state dictionary of PreDiff's VAE, denoiser or alignment network", path);
}

/* The VAE's levels turn the side of latents into the crop, and the alignment network's frames split the
 * denoiser's, so the order matters. */
static void find_shape(tl_ctx *ctx, const tl_state_dict *found, tl_prediff_shape *shape)
{
    static const tl_net_kind order[] = {TL_VAE, TL_ALIGNER, TL_DENOISER};
    const tl_state_dict *earlier = NULL;
    for (size_t i = 0; tl_ok(ctx) && i < TL_COUNT(order); i++) {
        const tl_state_dict *d = &found[order[i]];
        if (!d->path)
            continue;
        tl_scope scope = tl_scope_labelled(ctx, d->path);
        tl_prediff_shape before = *shape;
        tl_state_dict_shape(ctx, d, shape);
        if (earlier) {
            tl_check(ctx, shape->vae.latent_channels == before.vae.latent_channels,
                     "its latents have %d channels, but those of %s have %d", shape->vae.latent_channels,
                     earlier->path, before.vae.latent_channels);
            tl_check(ctx, earlier->kind == TL_VAE || shape->crop == before.crop,
                     "it takes crops of %d pixels, but %s takes %d", shape->crop, earlier->path, before.crop);
        }
        if (d->kind == TL_DENOISER && !found[TL_ALIGNER].path)
            tl_check(ctx, shape->context == before.context,
                     "it takes %d frames, and does not say how many of them are the context; set "
                     "nowcast.context and nowcast.frames, which are now %d and %d",
                     shape->context + shape->frames, before.context, before.frames);
        tl_scope_merge(ctx, scope);
        earlier = d;
    }
}

static void check_tensor(tl_ctx *ctx, const tl_stored_tensor *stored, const tl_net_parameter *parameter)
{
    if (!stored)
        return;
    tl_check(
        ctx,
        stored->rank == parameter->rank &&
            memcmp(stored->shape, parameter->shape, (size_t)parameter->rank * sizeof *parameter->shape) == 0,
        "the tensor %s has the shape %s, where the others call for %s", parameter->name,
        tl_shape_text(ctx, stored->shape, stored->rank),
        tl_shape_text(ctx, parameter->shape, parameter->rank));
    tl_check(ctx,
             stored->type == TL_F32 || stored->type == TL_F16 || stored->type == TL_BF16 ||
                 stored->type == TL_F64,
             "the tensor %s holds whole numbers, and not weights", parameter->name);
}

/* Takes each name that it knows out of the dictionary's index. */
static tl_pretrained take_tensors(tl_ctx *ctx, const tl_state_dict *d, const tl_net *net)
{
    tl_pretrained file = {.path = d->path,
                          .opened = tl_torch_opened(d->file),
                          .kind = d->kind,
                          .tensors = TL_NEW(ctx, const tl_stored_tensor *, net->n_parameters),
                          .count = net->n_parameters,
                          .buffers = TL_NEW(ctx, const char *, net->n_parameters)};
    for (size_t i = 0; i < net->n_parameters; i++) {
        const char *name = net->parameters[i].name, *table = strstr(name, "bias_table");
        file.tensors[i] = tl_state_dict_tensor(ctx, d, name);
        check_tensor(ctx, file.tensors[i], &net->parameters[i]);
        json_object_del(d->index, name);

        /* The released code stores an index beside each table of position biases. */
        const char *buffer = table ? tl_format(ctx, "%.*sindex", (int)(table - name), name) : NULL;
        if (buffer && json_object_del(d->index, buffer) == 0)
            file.buffers[file.n_buffers++] = buffer;
    }
    tl_check(ctx, json_object_size(d->index) == 0, "the tensor %s is no part of the %s that tlkit runs",
             json_object_iter_key(json_object_iter(d->index)), kind_names[d->kind]);
    return file;
}

size_t tl_pretrained_open(tl_ctx *ctx, const char *path, tl_prediff_shape *shape, tl_pretrained *files)
{
    tl_state_dict found[TL_COUNT(kind_names)] = {0};
    find_files(ctx, path, found);
    find_shape(ctx, found, shape);

    size_t count = 0;
    for (const tl_state_dict *d = found; d < found + TL_COUNT(found); d++) {
        if (!d->path)
            continue;
        tl_scope scope = tl_scope_labelled(ctx, d->path);
        const tl_net *net = tl_net_declare(ctx, d->kind, shape);
        if (net)
            files[count++] = take_tensors(ctx, d, net);
        tl_scope_merge(ctx, scope);
    }
    return tl_ok(ctx) ? count : 0;
}
