#include "nowcast/checkpoint.h"

#include "checkpoint/training_dates.h"
#include "nowcast/model.h"
#include "nowcast/prediff/pretrained.h"
#include "nowcast/settings.h"

/* A file that cannot be read is for whoever opens it to explain. */
bool tl_is_nowcaster(tl_ctx *ctx, const char *path)
{
    if (!tl_ok(ctx))
        return false;
    tl_scope scope = tl_scope_open(ctx);
    const json_t *description = tl_safetensors_read_description(ctx, tl_checkpoint_file(ctx, path));
    tl_recover(ctx);
    bool nowcasts =
        description ? tl_json_at(description, TL_NOWCASTER) != NULL : tl_pretrained_exists(ctx, path);
    tl_recover(ctx);
    tl_scope_close(ctx, scope);
    return nowcasts;
}

/* No tensor shows the dropout. */
static void set_unet(tl_unet_recipe *recipe, const tl_unet_shape *shape)
{
    *recipe = (tl_unet_recipe){.channels = shape->channels,
                               .depth = shape->depth,
                               .heads = shape->heads,
                               .groups = shape->groups,
                               .pattern = shape->pattern,
                               .dropout = recipe->dropout};
}

static void set_shape(tl_ctx *ctx, tl_recipe *recipe, const tl_prediff_shape *shape)
{
    json_t *widths = tl_json_own(ctx, json_array());
    for (int level = 0; level < shape->vae.levels; level++)
        json_array_append_new(widths, json_sprintf("%d", shape->vae.widths[level]));
    tl_nowcast_settings(recipe)->vae.widths = widths;
    tl_nowcast_settings(recipe)->vae.blocks = shape->vae.blocks;
    tl_nowcast_settings(recipe)->vae.latent_channels = shape->vae.latent_channels;
    tl_nowcast_settings(recipe)->vae.groups = shape->vae.groups;

    tl_nowcast_settings(recipe)->nowcast.context = shape->context;
    tl_nowcast_settings(recipe)->nowcast.frames = shape->frames;
    tl_nowcast_settings(recipe)->nowcast.crop = shape->crop;
    set_unet(&tl_nowcast_settings(recipe)->denoiser, &shape->denoiser);
    set_unet(&tl_nowcast_settings(recipe)->alignment, &shape->alignment);
}

static void add_tensors(tl_ctx *ctx, tl_checkpoint *base, const tl_pretrained *file)
{
    const char *part = tl_part_name(ctx, (int)file->kind);
    for (size_t i = 0; i < file->count; i++) {
        const char *name = tl_format(ctx, "%s.%s", part, file->tensors[i]->name);
        tl_checkpoint_add(base, (tl_checkpoint_tensor){.stored = file->tensors[i], .parameter = name});
    }

    tl_stored_tensor *buffers = TL_NEW(ctx, tl_stored_tensor, file->n_buffers);
    for (size_t i = 0; i < file->n_buffers; i++) {
        buffers[i].name = tl_format(ctx, "%s.%s", part, file->buffers[i]);
        tl_checkpoint_add(base, (tl_checkpoint_tensor){.stored = &buffers[i],
                                                       .reason = "indices that follow from the shape"});
    }
}

/* The released networks have learned SEVIR's VIL, on dates that are not known. */
static json_t *describe_released(tl_ctx *ctx, const tl_recipe *recipe, const tl_pretrained *files,
                                 size_t count)
{
    tl_parts parts = tl_parts_load(ctx, NULL);
    for (size_t f = 0; f < count; f++)
        parts.items[files[f].kind] = tl_part_learned(recipe, TL_VIL, 0);
    json_t *dates = json_array();
    tl_training_dates_add_unknown(dates, NULL);

    json_t *description = tl_json_own(
        ctx, json_pack("{sO so}", "recipe", tl_recipe_json(ctx, recipe, 0), TL_BASE_DATES, dates));
    tl_parts_store(ctx, &parts, description);
    return description;
}

/* The checkpoint has the path of the denoiser's file, or else of the first. */
static tl_checkpoint *join_files(tl_ctx *ctx, const tl_recipe *recipe, const tl_pretrained *files,
                                 size_t count)
{
    const tl_pretrained *main_file = &files[0];
    size_t tensors = 0;
    for (size_t f = 0; f < count; f++) {
        tensors += files[f].count + files[f].n_buffers;
        if (files[f].kind == TL_DENOISER)
            main_file = &files[f];
    }

    tl_checkpoint *base = TL_NEW(ctx, tl_checkpoint, 1);
    *base = (tl_checkpoint){.path = main_file->path,
                            .kind = "PreDiff's state dictionaries",
                            .description = describe_released(ctx, recipe, files, count),
                            .entries = TL_NEW(ctx, tl_checkpoint_tensor, tensors),
                            .index = tl_json_own(ctx, json_object()),
                            .opened = main_file->opened};
    for (size_t f = 0; f < count; f++)
        add_tensors(ctx, base, &files[f]);
    return base;
}

static tl_checkpoint *open_released(tl_ctx *ctx, const char *path, const json_t *settings)
{
    /* These settings describe SEVIR as PreDiff reduced it, and PreDiff's norms. */
    const json_t *sevir = tl_json_own(ctx, json_pack("{ss si sb si si}", "nowcast.timestep", "10m",
                                                     "nowcast.pixel_km", 3, "nowcast.normalise_latents",
                                                     false, "denoiser.groups", 32, "alignment.groups", 32));
    const tl_recipe *wished = tl_recipe_new(ctx, settings, sevir, TL_OF_MODEL);
    tl_recipe *recipe = tl_recipe_new(ctx, NULL, sevir, TL_OF_MODEL);
    if (!wished || !recipe)
        return NULL;

    tl_prediff_shape *shape = TL_NEW(ctx, tl_prediff_shape, 1);
    *shape = tl_nowcast_model_shape(ctx, wished);
    tl_pretrained files[3];
    size_t count = tl_ok(ctx) ? tl_pretrained_open(ctx, path, shape, files) : 0;
    if (!tl_ok(ctx) || count == 0)
        return NULL;

    set_shape(ctx, recipe, shape);
    return join_files(ctx, recipe, files, count);
}

tl_checkpoint *tl_nowcast_checkpoint_open(tl_ctx *ctx, const char *path, const json_t *settings)
{
    if (tl_ok(ctx) && tl_pretrained_exists(ctx, path))
        return open_released(ctx, path, settings);

    tl_checkpoint *base = tl_checkpoint_read(ctx, path);
    if (!base)
        return NULL;
    bool is_nowcaster = json_is_object(tl_json_at(base->description, TL_NOWCASTER ".parts")) &&
                        tl_recipe_is_of_extension(tl_json_at(base->description, "recipe"));
    tl_check(ctx, is_nowcaster, "%s is no nowcaster; tl-forecast runs models on graphs", path);
    return tl_ok(ctx) ? base : NULL;
}
