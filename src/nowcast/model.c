#include "nowcast/model.h"

#include "base/ops.h"
#include "base/random.h"
#include "base/text.h"
#include "checkpoint/transfer.h"
#include "nowcast/evolution/network.h"
#include "nowcast/latent/diffusion.h"
#include "nowcast/settings.h"

#include <stdlib.h>

/* PreDiff's 32 groups, or fewer in a narrow net. A norm whose groups are single channels would take the
 * step's embedding out again. */
static int default_groups(int channels)
{
    int groups = TL_MAX(TL_MIN(channels / 4, 32), 1);
    while (channels % groups != 0)
        groups--;
    return groups;
}

static tl_unet_shape unet_shape(const tl_unet_recipe *recipe)
{
    return (tl_unet_shape){.channels = recipe->channels,
                           .depth = recipe->depth,
                           .heads = recipe->heads,
                           .pattern = recipe->pattern,
                           .dropout = recipe->dropout,
                           .groups = recipe->groups > 0 ? recipe->groups : default_groups(recipe->channels)};
}

/* Returns whether the list is valid. */
static bool parse_widths(const json_t *widths, tl_vae_shape *vae)
{
    size_t levels = json_array_size(widths);
    if (levels == 0 || levels > TL_MOST_VAE_LEVELS)
        return false;

    vae->levels = (int)levels;
    for (size_t level = 0; level < levels; level++) {
        char *end;
        long width = strtol(json_string_value(json_array_get(widths, level)), &end, 10);
        if (*end || width <= 0 || width > 4096)
            return false;
        vae->widths[level] = (int)width;
    }
    return true;
}

tl_prediff_shape tl_nowcast_model_shape(tl_ctx *ctx, const tl_recipe *recipe)
{
    tl_prediff_shape shape = {
        .context = tl_nowcast_settings(recipe)->nowcast.context,
        .frames = tl_nowcast_settings(recipe)->nowcast.frames,
        .crop = tl_nowcast_settings(recipe)->nowcast.crop,
        .vae = {.levels = 1,
                .blocks = tl_nowcast_settings(recipe)->vae.blocks,
                .latent_channels = tl_nowcast_settings(recipe)->vae.latent_channels,
                .groups = tl_nowcast_settings(recipe)->vae.groups,
                .discriminator_channels = tl_nowcast_settings(recipe)->vae.discriminator_channels},
        .denoiser = unet_shape(&tl_nowcast_settings(recipe)->denoiser),
        .alignment = unet_shape(&tl_nowcast_settings(recipe)->alignment)};
    if (!parse_widths(tl_nowcast_settings(recipe)->vae.widths, &shape.vae))
        tl_fail_usage(
            ctx, "vae.widths is not a list of 1 to %d whole numbers up to 4096, such as [128,256,512,512]",
            TL_MOST_VAE_LEVELS);
    return shape;
}

static tl_net *declare(tl_ctx *ctx, const tl_nowcast_model *model, int part)
{
    const tl_nowcast_recipe *settings = tl_nowcast_settings(model->recipe);
    if (part == TL_EVOLUTION)
        return tl_evolution_declare(ctx, settings->evolution.channels, settings->evolution.depth);
    return tl_net_declare(ctx, (tl_net_kind)TL_MIN(part, TL_ALIGNER), &model->shape);
}

static void refuse_other_shape(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings, int part)
{
    static const unsigned shaping[] = {[TL_VAE] = TL_SHAPES_VAE,
                                       [TL_DISCRIMINATOR] = TL_SHAPES_VAE,
                                       [TL_DENOISER] = TL_SHAPES_DENOISER,
                                       [TL_ALIGNER] = TL_SHAPES_ALIGNER,
                                       [TL_EVOLUTION] = TL_SHAPES_EVOLUTION};
    const char *change = tl_recipe_change(ctx, settings, tl_json_at(base->description, "recipe"),
                                          shaping[tl_part_is_aligner(part) ? TL_ALIGNER : part], NULL);
    if (change)
        tl_fail_usage(ctx,
                      "%s differs from that of the %s in %s, whose weights depend on it; leave it out, or "
                      "train from scratch",
                      change, tl_part_name(ctx, part), base->path);
}

static void list_parameter(tl_ctx *ctx, tl_nowcast_model *model, int part, tl_net_parameter *view,
                           bool trained)
{
    int64_t rows = view->shape[0];
    bool is_block_matrix =
        view->rank == 2 && strstr(view->name, "self_blocks") && !strstr(view->name, "position");

    size_t index = model->network.n_parameters++;
    model->views[index] = view;
    model->network.parameters[index] =
        (tl_parameter){.name = tl_format(ctx, "%s.%s", tl_part_name(ctx, part), view->name),
                       .rank = TL_MIN(view->rank, 2),
                       .shape = {rows, tl_net_parameter_size(view) / rows},
                       .set = TL_SETS,
                       .weights = TL_NEW(ctx, tl_weights, 1),
                       .adaptable = is_block_matrix,
                       .fixed = !trained};
}

static void list_parameters(tl_ctx *ctx, tl_nowcast_model *model, const bool *trained)
{
    size_t most = TL_NOWCAST_PARTS;
    for (int part = 0; part < TL_NOWCAST_PARTS; part++)
        most += model->nets[part] ? model->nets[part]->n_parameters : 0;
    model->network.parameters = TL_NEW(ctx, tl_parameter, most);
    model->views = TL_NEW(ctx, tl_net_parameter *, most);

    for (int part = 0; part < TL_NOWCAST_PARTS; part++) {
        tl_net *net = model->nets[part];
        if (!net)
            continue;
        for (size_t p = 0; p < net->n_parameters; p++)
            list_parameter(ctx, model, part, &net->parameters[p], trained[part]);
        if (model->log_variances[part].name)
            list_parameter(ctx, model, part, &model->log_variances[part], trained[part]);
    }
}

tl_nowcast_model *tl_nowcast_model_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_checkpoint *base,
                                       const json_t *settings, const bool *trained, tl_placement on)
{
    tl_nowcast_model *model = TL_NEW(ctx, tl_nowcast_model, 1);
    *model = (tl_nowcast_model){
        .recipe = recipe,
        .shape = tl_nowcast_model_shape(ctx, recipe),
        .on = on,
        .parts = tl_parts_load(ctx, base ? base->description : NULL),
        .log_variances = {
            [TL_VAE] = {.name = "log_variance", .rank = 1, .shape = {1}},
            [TL_DENOISER] = {.name = "log_variance", .rank = 1, .shape = {TL_DIFFUSION_STEPS}}}};

    for (int part = 0; tl_ok(ctx) && part < TL_NOWCAST_PARTS; part++) {
        bool *present = &model->parts.items[part].present;
        if (base && *present)
            refuse_other_shape(ctx, base, settings, part);
        *present |= trained[part];
        if (*present && tl_ok(ctx))
            model->nets[part] = declare(ctx, model, part);
    }
    if (!tl_ok(ctx))
        return NULL;

    list_parameters(ctx, model, trained);
    return model;
}

void tl_nowcast_model_bind(tl_ctx *ctx, tl_nowcast_model *model)
{
    const tl_network *network = &model->network;
    for (size_t p = 0; tl_ok(ctx) && p < network->n_parameters; p++) {
        tl_net_parameter *view = model->views[p];
        const tl_weights *weights = network->parameters[p].weights;
        tl_shape shape = {view->shape, view->rank};
        view->tensor =
            TL_OP("detach", TL_T(tl_reshape(ctx, tl_view(&network->values, weights->value), shape)));
        if (!network->parameters[p].trained)
            continue;

        tl_require_gradient(ctx, view->tensor, true);
        tl_set_gradient(ctx, view->tensor,
                        tl_reshape(ctx, tl_view(&network->gradients, weights->gradient), shape));
    }
}

typedef struct {
    const tl_nowcast_model *model;
    tl_parts of_base;
    bool base_is_released; /* it is PreDiff's own files, which keep the variances of the losses elsewhere */
} loading;

static bool may_be_new(tl_ctx *ctx, const loading *l, const char *name)
{
    if (l->base_is_released && tl_equal(tl_last_part(name), "log_variance"))
        return true;
    for (int part = 0; part < TL_NOWCAST_PARTS; part++)
        if (l->of_base.items[part].present && tl_after(name, tl_part_name(ctx, part)))
            return false;
    return true;
}

/* They are uniform, with the mean and the standard deviation that the net has declared. */
static const float *initial_values(tl_ctx *ctx, size_t index, const void *payload)
{
    const loading *l = payload;
    const tl_parameter *parameter = &l->model->network.parameters[index];
    const tl_net_parameter *view = l->model->views[index];
    if (!may_be_new(ctx, l, parameter->name))
        return NULL;

    tl_random random = tl_random_stream((uint64_t)l->model->recipe->train.seed, ~(uint64_t)index);
    float *values = TL_NEW(ctx, float, tl_parameter_size(parameter));
    double limit = sqrt(3) * view->deviation;
    for (size_t i = 0; i < tl_parameter_size(parameter); i++)
        values[i] = view->start + (float)tl_random_uniform(&random, -limit, limit);
    return values;
}

json_t *tl_nowcast_model_load(tl_ctx *ctx, const tl_nowcast_model *model, const tl_checkpoint *base,
                              const tl_tensor *moments)
{
    loading payload = {.model = model,
                       .of_base = tl_parts_load(ctx, base ? base->description : NULL),
                       .base_is_released = base && !base->file};
    tl_named_transfer transfer = {.moments = moments, .initial_values = initial_values, .payload = &payload};
    return tl_transfer_by_name(ctx, base, &model->network, transfer);
}

void tl_nowcast_model_place_statistics(tl_ctx *ctx, tl_nowcast_model *model)
{
    if (!tl_nowcast_settings(model->recipe)->nowcast.normalise_latents)
        return;
    const tl_latent_statistics *statistics = &model->parts.latents;
    size_t channels = (size_t)model->shape.vae.latent_channels;
    float *mean = TL_NEW(ctx, float, channels), *deviation = TL_NEW(ctx, float, channels);

    bool sound = statistics->channels == channels;
    for (size_t c = 0; sound && c < channels; c++) {
        mean[c] = (float)statistics->mean[c];
        deviation[c] = (float)statistics->deviation[c];
        sound = isfinite(statistics->deviation[c]) && deviation[c] > 0;
    }
    tl_check(ctx, sound, "the statistics of the latents are damaged");

    model->latent_mean = tl_from_floats(ctx, mean, model->on.device, TL_SHAPE((int64_t)channels));
    model->latent_deviation = tl_from_floats(ctx, deviation, model->on.device, TL_SHAPE((int64_t)channels));
}

tl_tensor tl_nowcast_model_normalise(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor latents)
{
    if (!tl_defined(model->latent_mean))
        return latents;
    return TL_OP("div.Tensor", TL_T(tl_sub(ctx, latents, model->latent_mean)), TL_T(model->latent_deviation));
}

tl_tensor tl_nowcast_model_denormalise(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor latents)
{
    if (!tl_defined(model->latent_mean))
        return latents;
    return TL_OP("addcmul", TL_T(model->latent_mean), TL_T(latents), TL_T(model->latent_deviation));
}
