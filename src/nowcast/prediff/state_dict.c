#include "nowcast/prediff/state_dict.h"

#include "base/text.h"
#include "nowcast/prediff/pattern.h"

/* What precedes the mark in the first key that has it, or NULL. */
static const char *prefix_of(tl_ctx *ctx, const tl_py *fields, const char *mark)
{
    for (size_t i = 0; i < tl_py_pairs(fields); i++) {
        const char *key = tl_py_text(fields->items[2 * i], ""), *at = strstr(key, mark);
        if (at && (at == key || at[-1] == '.'))
            return tl_format(ctx, "%.*s", (int)(at - key), key);
    }
    return NULL;
}

bool tl_state_dict_open(tl_ctx *ctx, const char *path, tl_state_dict *d)
{
    static const struct {
        tl_net_kind kind;
        const char *mark;
    } marks[] = {{TL_DENOISER, "up_self_blocks."},
                 {TL_ALIGNER, "down_self_blocks."},
                 {TL_VAE, "encoder.down_blocks."}};

    *d = (tl_state_dict){.path = path, .file = tl_torch_open(ctx, path)};
    const tl_py *root = tl_torch_root(d->file), *wrapped = tl_py_get(root, "state_dict");
    d->fields = tl_py_fields(wrapped ? wrapped : root);

    const char *prefix = NULL;
    for (size_t m = 0; !prefix && m < TL_COUNT(marks); m++) {
        prefix = prefix_of(ctx, d->fields, marks[m].mark);
        d->kind = marks[m].kind;
    }
    if (!prefix)
        return false;

    d->index = tl_json_own(ctx, json_object());
    for (size_t i = 0; i < tl_py_pairs(d->fields); i++) {
        const char *name = tl_after(tl_py_text(d->fields->items[2 * i], ""), prefix);
        /* Lightning keeps the VAE's loss and its discriminator in the VAE's module or beside it. */
        if (name && !(d->kind == TL_VAE && tl_after(name, "loss.")))
            json_object_set_new_nocheck(d->index, name, json_integer(2 * (json_int_t)i + 1));
    }
    return true;
}

const tl_stored_tensor *tl_state_dict_tensor(tl_ctx *ctx, const tl_state_dict *d, const char *name)
{
    const json_t *place = json_object_get(d->index, name);
    if (!tl_require(ctx, place, "the tensor %s is missing", name))
        return NULL;
    return tl_torch_tensor(ctx, d->file, tl_py_item(d->fields, (size_t)json_integer_value(place)), name);
}

static int size_of(tl_ctx *ctx, const tl_state_dict *d, const char *name, int axis)
{
    const tl_stored_tensor *stored = tl_state_dict_tensor(ctx, d, name);
    if (!stored ||
        !tl_require(ctx, axis < stored->rank && stored->shape[axis] > 0 && stored->shape[axis] < 1 << 24,
                    "the tensor %s cannot have the shape %s", name,
                    tl_shape_text(ctx, stored->shape, stored->rank)))
        return 0;
    return (int)stored->shape[axis];
}

static bool has_part(const tl_state_dict *d, const char *part)
{
    for (void *at = json_object_iter(d->index); at; at = json_object_iter_next(d->index, at))
        if (tl_after(json_object_iter_key(at), part))
            return true;
    return false;
}

/* How many of list.0, list.1 and so on there are. */
static int length_of(tl_ctx *ctx, const tl_state_dict *d, const char *list, int most)
{
    int length = 0;
    while (length < most && has_part(d, tl_format(ctx, "%s.%d.", list, length)))
        length++;
    return length;
}

static void vae_shape(tl_ctx *ctx, const tl_state_dict *d, tl_vae_shape *vae)
{
    vae->levels = TL_MAX(length_of(ctx, d, "encoder.down_blocks", TL_MOST_VAE_LEVELS), 1);
    memset(vae->widths, 0, sizeof vae->widths);
    for (int i = 0; i < vae->levels; i++)
        vae->widths[i] =
            size_of(ctx, d, tl_format(ctx, "encoder.down_blocks.%d.resnets.0.conv1.weight", i), 0);
    vae->blocks = length_of(ctx, d, "encoder.down_blocks.0.resnets", 100);
    vae->latent_channels = size_of(ctx, d, "post_quant_conv.weight", 0);
}

/* The rows of a tensor of positions in the level's first stack, or 0 if it has no such tensor. */
static int rows_of(tl_ctx *ctx, const tl_state_dict *d, int level, int layer, const char *what)
{
    const char *name =
        tl_format(ctx, "down_self_blocks.%d.0.attn_l.%d.relative_position_%s", level, layer, what);
    return json_object_get(d->index, name) ? size_of(ctx, d, name, 0) : 0;
}

/* How many tensors of positions speak against the pattern. */
static int misfits(tl_ctx *ctx, const tl_state_dict *d, const char *name, int frames, int side)
{
    tl_scope scope = tl_scope_open(ctx);
    int count = 0;
    for (int level = 0; level < 2; level++) {
        tl_pattern pattern = tl_pattern_named(name, frames, (side + level) >> level);
        for (int i = 0; i < (int)TL_COUNT(pattern.layers); i++) {
            const tl_cuboids *c = &pattern.layers[i];
            int cells = rows_of(ctx, d, level, i, "index");
            int64_t offsets = i < pattern.count ? tl_cuboid_offsets(c) : 0;
            count += rows_of(ctx, d, level, i, "bias_table") != offsets;
            count += cells > 0 && cells != tl_cuboid_cells(c);
        }
    }
    tl_scope_close(ctx, scope);
    return count;
}

/* The given pattern, unless one that the released code knows fits better. */
static const char *best_pattern(tl_ctx *ctx, const tl_state_dict *d, const char *given, int frames, int side)
{
    const char *names[4 + 6 * 6 + 3] = {given ? given : "axial", "axial", "full", "divided_st"};
    size_t count = 4, best = 0;
    for (int m = 1; m <= 32; m *= 2) {
        for (int p = 1; p <= 16; p *= 2)
            names[count++] = tl_format(ctx, "video_swin_%dx%d", TL_MIN(p, 10), m);
        names[count++] = tl_format(ctx, "spatial_lg_%d", m);
        if (m >= 2 && m <= 8)
            names[count++] = tl_format(ctx, "axial_space_dilate_%d", m);
    }

    for (size_t i = 1; i < count; i++)
        if (misfits(ctx, d, names[i], frames, side) < misfits(ctx, d, names[best], frames, side))
            best = i;
    return names[best];
}

static void unet_shape(tl_ctx *ctx, const tl_state_dict *d, tl_prediff_shape *shape)
{
    bool denoiser = d->kind == TL_DENOISER;
    tl_unet_shape *unet = denoiser ? &shape->denoiser : &shape->alignment;
    int frames = size_of(ctx, d, "pos_embed.T_embed.weight", 0);
    int side = size_of(ctx, d, "pos_embed.H_embed.weight", 0);
    unet->channels = size_of(ctx, d, "pos_embed.T_embed.weight", 1);
    unet->heads = size_of(ctx, d, "down_self_blocks.0.0.attn_l.0.relative_position_bias_table", 1);
    unet->depth = length_of(ctx, d, "down_self_blocks.0", 100);
    shape->vae.latent_channels = size_of(ctx, d, "first_proj.in_layers.0.weight", 0) - denoiser;

    if (denoiser)
        shape->context = frames - shape->frames;
    else
        shape->frames = frames;
    if (shape->vae.levels >= 1 && shape->vae.levels <= TL_MOST_VAE_LEVELS)
        shape->crop = side << (shape->vae.levels - 1);
    if (tl_ok(ctx) && frames <= 1024 && side <= 4096) /* larger ones are refused later */
        unet->pattern = best_pattern(ctx, d, unet->pattern, frames, side);
}

void tl_state_dict_shape(tl_ctx *ctx, const tl_state_dict *d, tl_prediff_shape *shape)
{
    if (d->kind == TL_VAE)
        vae_shape(ctx, d, &shape->vae);
    else
        unet_shape(ctx, d, shape);
}
