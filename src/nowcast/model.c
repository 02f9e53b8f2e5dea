#include "nowcast/model.h"

#include "base/ops.h"
#include "base/random.h"
#include "base/text.h"
#include "checkpoint/transfer_report.h"

#include <stdlib.h>

const char *tl_part_name(tl_ctx *ctx, int part)
{
    static const char *const names[] = {"vae", "discriminator", "denoiser"};
    return part < TL_ALIGNER ? names[part]
                             : tl_format(ctx, "alignment.%s", tl_constraints[part - TL_ALIGNER].name);
}

json_t *tl_part_state(tl_ctx *ctx, const json_t *state, int part)
{
    return json_object_get(tl_json_at(state, "parts"), tl_part_name(ctx, part));
}

bool tl_part_is_usable(tl_ctx *ctx, const json_t *state, int part)
{
    return json_is_true(tl_json_at(tl_part_state(ctx, state, part), "usable"));
}

json_t *tl_learned_state(const tl_recipe *recipe, tl_echo echo, json_int_t steps)
{
    return json_pack("{sI sb ss sI sf}", "steps", steps, "usable", true, "quantity", tl_echoes[echo].name,
                     "timestep_seconds", (json_int_t)recipe->nowcast.timestep, "pixel_km",
                     recipe->nowcast.pixel_km);
}

size_t tl_part_size(const tl_net *net)
{
    size_t size = 0;
    for (const tl_slot *slot = net->slots; slot < net->slots + net->n_slots; slot++) {
        size_t own = 1;
        for (int axis = 0; axis < slot->rank; axis++)
            own *= (size_t)slot->shape[axis];
        size += own;
    }
    return size;
}

/* A norm whose groups are single channels would take the step's embedding out again. */
static tl_unet_shape unet_of(const tl_unet_recipe *recipe)
{
    int groups = TL_MAX(TL_MIN(recipe->channels / 4, 32), 1);
    while (recipe->channels % groups != 0)
        groups--;
    return (tl_unet_shape){recipe->channels, recipe->depth,   recipe->heads,
                           recipe->pattern,  recipe->dropout, recipe->groups > 0 ? recipe->groups : groups};
}

tl_prediff_shape tl_shape_of_recipe(tl_ctx *ctx, const tl_recipe *r)
{
    size_t levels = json_array_size(r->vae.widths);
    bool sound = levels > 0 && levels <= TL_MOST_VAE_LEVELS;
    tl_prediff_shape shape = {r->nowcast.context,
                              r->nowcast.frames,
                              r->nowcast.crop,
                              {{0},
                               sound ? (int)levels : 1,
                               r->vae.blocks,
                               r->vae.latent_channels,
                               r->vae.groups,
                               r->vae.discriminator_channels},
                              unet_of(&r->denoiser),
                              unet_of(&r->alignment)};
    for (size_t level = 0; sound && level < levels; level++) {
        char *end;
        long width = strtol(json_string_value(json_array_get(r->vae.widths, level)), &end, 10);
        sound = !*end && width > 0 && width <= 4096;
        shape.vae.widths[level] = (int)width;
    }
    if (!sound)
        tl_fail_usage(
            ctx, "vae.widths is not a list of 1 to %d whole numbers up to 4096, such as [128,256,512,512]",
            TL_MOST_VAE_LEVELS);
    return shape;
}

static void keep_shape(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings, int part)
{
    const char *change = tl_recipe_change(ctx, settings, tl_json_at(base->description, "recipe"),
                                          part >= TL_ALIGNER    ? TL_SHAPES_ALIGNER
                                          : part == TL_DENOISER ? TL_SHAPES_DENOISER
                                                                : TL_SHAPES_VAE,
                                          NULL);
    if (change)
        tl_fail_usage(ctx,
                      "%s differs from that of the %s in %s, whose weights depend on it; leave it out, or "
                      "train from scratch",
                      change, tl_part_name(ctx, part), base->path);
}

/* A parameter is stored as the matrix of its first axis by all others. */
static void list_slot(tl_ctx *ctx, tl_nowcast_model *model, int part, tl_slot *slot, bool trained)
{
    size_t index = model->network.n_parameters++;
    tl_parameter *p = &model->network.parameters[index];
    *p = (tl_parameter){tl_format(ctx, "%s.%s", tl_part_name(ctx, part), slot->name),
                        TL_MIN(slot->rank, 2),
                        {slot->shape[0], 1},
                        .set = TL_SETS,
                        .weights = TL_NEW(ctx, tl_weights, 1),
                        .adaptable = slot->rank == 2 && strstr(slot->name, "self_blocks") &&
                                     !strstr(slot->name, "position"),
                        .fixed = !trained};
    for (int axis = 1; axis < slot->rank; axis++)
        p->shape[1] *= slot->shape[axis];
    model->slots[index] = slot;
}

tl_nowcast_model *tl_nowcast_model_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_checkpoint *base,
                                       const json_t *settings, const bool *trained, tl_placement on)
{
    tl_nowcast_model *model = TL_NEW(ctx, tl_nowcast_model, 1);
    const json_t *before = base ? tl_json_at(base->description, TL_NOWCASTER) : NULL;
    *model = (tl_nowcast_model){
        recipe, tl_shape_of_recipe(ctx, recipe), on,
        .log_variances = {[TL_VAE] = {"log_variance", 1, .shape = {1}},
                          [TL_DENOISER] = {"log_variance", 1, .shape = {TL_DIFFUSION_STEPS}}},
        .state = tl_json_own(ctx, before ? json_deep_copy(before) : json_pack("{s{}}", "parts"))};
    size_t count = 0;
    for (int part = 0; tl_ok(ctx) && part < TL_NOWCAST_PARTS; part++) {
        if (base && tl_part_state(ctx, before, part))
            keep_shape(ctx, base, settings, part);
        else if (trained[part])
            json_object_set_new(tl_json_at(model->state, "parts"), tl_part_name(ctx, part),
                                json_pack("{si sb}", "steps", 0, "usable", false));
        else
            continue;
        model->nets[part] =
            tl_ok(ctx) ? tl_net_declare(ctx, (tl_net_kind)TL_MIN(part, TL_ALIGNER), &model->shape) : NULL;
        count += model->nets[part] ? model->nets[part]->n_slots + 1 : 0;
    }
    if (!tl_ok(ctx))
        return NULL;
    model->network.parameters = TL_NEW(ctx, tl_parameter, count);
    model->slots = TL_NEW(ctx, tl_slot *, count);
    for (int part = 0; part < TL_NOWCAST_PARTS; part++) {
        for (size_t s = 0; model->nets[part] && s < model->nets[part]->n_slots; s++)
            list_slot(ctx, model, part, &model->nets[part]->slots[s], trained[part]);
        if (model->nets[part] && model->log_variances[part].name)
            list_slot(ctx, model, part, &model->log_variances[part], trained[part]);
    }
    return model;
}

void tl_nowcast_model_bind(tl_ctx *ctx, tl_nowcast_model *model)
{
    const tl_network *network = &model->network;
    for (size_t p = 0; tl_ok(ctx) && p < network->n_parameters; p++) {
        tl_slot *slot = model->slots[p];
        const tl_weights *weights = network->parameters[p].weights;
        tl_shape shape = {slot->shape, slot->rank};
        slot->tensor =
            TL_OP("detach", TL_T(tl_reshape(ctx, tl_view(&network->values, weights->value), shape)));
        if (!network->parameters[p].trained)
            continue;
        tl_require_gradient(ctx, slot->tensor, true);
        tl_set_gradient(ctx, slot->tensor,
                        tl_reshape(ctx, tl_view(&network->gradients, weights->gradient), shape));
    }
}

static void fill(tl_ctx *ctx, const tl_parameter *p, tl_tensor to, const float *values)
{
    tl_copy(ctx, to, tl_from_floats(ctx, values, TS_CPU, (tl_shape){p->shape, p->rank}));
}

static void copy_stored(tl_ctx *ctx, const tl_parameter *p, tl_tensor to, const tl_stored_tensor *stored)
{
    if (!tl_require(
            ctx, stored->rank > 0 && stored->shape[0] == p->shape[0] && stored->count == tl_parameter_size(p),
            "the tensor %s has the shape %s, but the model needs %s", stored->name,
            tl_shape_text(ctx, stored->shape, stored->rank), tl_shape_text(ctx, p->shape, p->rank)))
        return;
    const float *values = tl_stored_floats(ctx, stored);
    int finite = 1;
    for (size_t i = 0; values && i < stored->count; i++)
        finite &= isfinite(values[i]) != 0;
    if (tl_require(ctx, finite, "the tensor %s is not finite; start from an earlier checkpoint",
                   stored->name))
        fill(ctx, p, to, values);
}

static void start_anew(tl_ctx *ctx, const tl_nowcast_model *model, size_t index)
{
    const tl_parameter *p = &model->network.parameters[index];
    tl_random random = tl_random_stream((uint64_t)model->recipe->train.seed, ~(uint64_t)index);
    float *values = TL_NEW(ctx, float, tl_parameter_size(p));
    double limit = sqrt(3) * model->slots[index]->deviation;
    for (size_t i = 0; i < tl_parameter_size(p); i++)
        values[i] = model->slots[index]->start + (float)tl_random_uniform(&random, -limit, limit);
    fill(ctx, p, p->weights->tensor, values);
}

/* The released files keep the variances of the losses elsewhere. */
static bool may_be_new(tl_ctx *ctx, const tl_checkpoint *base, const char *name)
{
    bool had = false;
    for (int part = 0; base && part < TL_NOWCAST_PARTS; part++)
        had |= tl_after(name, tl_part_name(ctx, part)) &&
               tl_part_state(ctx, tl_json_at(base->description, TL_NOWCASTER), part);
    return !had || (!base->file && tl_equal(tl_last_part(name), "log_variance"));
}

static void account_for_rest(tl_ctx *ctx, const tl_checkpoint *base, const bool *used, bool kept_moments,
                             json_t *account)
{
    bool has_moments = false;
    for (const tl_entry *entry = base->entries; entry < base->entries + base->n_entries; entry++) {
        has_moments |= entry->moments[0] != NULL;
        if (!entry->parameter)
            tl_transfer_report_add(account, entry->stored->name, "dropped", entry->reason, NULL);
        else
            tl_check(ctx, used[entry - base->entries],
                     "tlkit's model has no place for the tensor %s, and will not drop it",
                     entry->stored->name);
    }
    if (has_moments)
        tl_transfer_report_add(
            account, "optimiser", kept_moments ? "copied" : "dropped",
            kept_moments ? "the optimiser's moments" : "the optimiser's moments, which start anew", NULL);
}

json_t *tl_nowcast_model_load(tl_ctx *ctx, tl_nowcast_model *model, const tl_checkpoint *base,
                              const tl_tensor *moments)
{
    json_t *account = tl_json_own(ctx, json_array());
    tl_scope whole = base ? tl_scope_labelled(ctx, base->path) : tl_scope_open(ctx);
    bool *used = TL_NEW(ctx, bool, base ? base->n_entries : 0);
    for (size_t index = 0; tl_ok(ctx) && index < model->network.n_parameters; index++) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_parameter *p = &model->network.parameters[index];
        const tl_entry *entry = base ? tl_checkpoint_entry(base, p->name) : NULL;
        if (entry) {
            used[entry - base->entries] = true;
            copy_stored(ctx, p, p->weights->tensor, entry->stored);
        } else if (tl_require(ctx, may_be_new(ctx, base, p->name),
                              "the file has no tensor for %s, which its model needs", p->name)) {
            start_anew(ctx, model, index);
        }
        for (size_t m = 0; moments && base && m < TL_MOMENTS; m++) {
            bool has = entry && entry->moments[m];
            tl_check(ctx,
                     has || !tl_defined(moments[index * TL_MOMENTS + m]) ||
                         (base->file && tl_json_int(base->description, "optimiser_step", 0) == 0),
                     "it has no AdamW moments for %s; start the optimiser anew", p->name);
            if (has && tl_defined(moments[index * TL_MOMENTS + m]))
                copy_stored(ctx, p, moments[index * TL_MOMENTS + m], entry->moments[m]);
        }
        tl_transfer_report_add(account, p->name, entry ? "copied" : "new",
                               tl_format(ctx, "of the %.*s", (int)strcspn(p->name, "."), p->name), NULL);
        tl_scope_close(ctx, scope);
    }
    if (base)
        account_for_rest(ctx, base, used, moments != NULL, account);
    tl_scope_close(ctx, whole);
    return account;
}

static tl_tensor statistic(tl_ctx *ctx, const tl_nowcast_model *model, const char *path, bool positive)
{
    const json_t *list = tl_json_at(model->state, path);
    size_t count = (size_t)model->shape.vae.latent_channels;
    float *values = TL_NEW(ctx, float, count);
    for (size_t c = 0; c < count; c++) {
        values[c] = (float)json_number_value(json_array_get(list, c));
        tl_check(ctx, json_array_size(list) == count && (!positive || values[c] > 0),
                 "the statistics of the latents are damaged");
    }
    return tl_from_floats(ctx, values, model->on.device, TL_SHAPE((int64_t)count));
}

void tl_nowcast_model_scale(tl_ctx *ctx, tl_nowcast_model *model)
{
    if (!model->recipe->nowcast.normalise_latents)
        return;
    model->latent_mean = statistic(ctx, model, "latents.mean", false);
    model->latent_deviation = statistic(ctx, model, "latents.deviation", true);
}

tl_tensor tl_normalise_latents(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor latents)
{
    return tl_defined(model->latent_mean)
               ? TL_OP("div.Tensor", TL_T(tl_sub(ctx, latents, model->latent_mean)),
                       TL_T(model->latent_deviation))
               : latents;
}

tl_tensor tl_restore_latents(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor latents)
{
    return tl_defined(model->latent_mean)
               ? TL_OP("addcmul", TL_T(model->latent_mean), TL_T(latents), TL_T(model->latent_deviation))
               : latents;
}
