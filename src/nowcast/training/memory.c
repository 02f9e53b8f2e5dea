#include "nowcast/training/memory.h"

#include "base/memory.h"
#include "nowcast/latent/latents.h"
#include "nowcast/prediff/pattern.h"
#include "nowcast/radar/files.h"
#include "nowcast/settings.h"
#include "parallel/comm.h"
#include "plan/estimate.h"
#include "plan/host.h"

enum { PROGRAM, WEIGHTS, GRADIENTS, OPTIMISER, READING, CACHES, ACTIVATIONS };
const char *const tl_nowcast_component_names[TL_NOWCAST_COMPONENTS] = {
    [PROGRAM] = "program", [WEIGHTS] = "weights", [GRADIENTS] = "gradients",    [OPTIMISER] = "optimiser",
    [READING] = "reading", [CACHES] = "caches",   [ACTIVATIONS] = "activations"};

/* Autograd owns the activations, so these counts of tensors are fitted to measured peaks, with some to spare.
 */
enum { TENSORS_OF_RESIDUAL_BLOCK = 10, TENSORS_OF_LAYER = 28, TENSORS_OF_DROPOUT = 8 };
/* The logits of attention are kept so many times, twice that with dropout. Backward makes more, for one layer
 * at a time. */
enum { KEPT_LOGITS = 2, PASSING_LOGITS = 5 };
enum { FLOATS_OF_EVOLVED_PIXEL = 640, TENSORS_OF_HIDDEN_LAYER = 3 };
/* The code that a step loads, and libtorch's own buffers. */
enum { HOST_ALLOWANCE = 64 << 20, THREAD_ALLOWANCE = 2 << 20, GPU_ALLOWANCE = 1 << 30 };

static int64_t vae_sample_bytes(const tl_nowcast_model *model)
{
    const tl_prediff_shape *shape = &model->shape;
    int64_t crop = shape->crop;
    bool discriminates = tl_nowcast_settings(model->recipe)->vae.adversarial_weight > 0;
    int64_t floats = discriminates ? crop * crop * shape->vae.discriminator_channels : 0;
    /* A level has so many blocks in the encoder and the decoder together. */
    int blocks = 2 * shape->vae.blocks + 2;
    for (int level = 0; level < shape->vae.levels; level++)
        floats += (crop >> level) * (crop >> level) * shape->vae.widths[level] * blocks;
    return 4 * floats * TENSORS_OF_RESIDUAL_BLOCK;
}

/* For so many passes through both levels. The second has half the side, and twice the channels. */
static int64_t unet_bytes(const tl_unet_shape *unet, int side, int frames, int passes)
{
    bool drops = unet->dropout > 0;
    int64_t of_stacks = 0, most_logits = 0;
    for (int level = 0; level < 2; level++) {
        int own_side = (side + level) >> level;
        int64_t cells = (int64_t)own_side * own_side * frames;
        tl_pattern pattern = tl_pattern_named(unet->pattern, frames, own_side);
        for (const tl_cuboids *layer = pattern.layers; layer < pattern.layers + pattern.count; layer++) {
            int64_t logits = cells * tl_cuboid_cells(layer) * unet->heads;
            of_stacks +=
                cells * (unet->channels << level) * (TENSORS_OF_LAYER + (drops ? TENSORS_OF_DROPOUT : 0));
            of_stacks += logits * KEPT_LOGITS * (drops ? 2 : 1);
            most_logits = TL_MAX(most_logits, logits);
        }
    }
    return 4 * (of_stacks * unet->depth * passes + PASSING_LOGITS * most_logits);
}

/* Beside the hidden layers, a pixel has its features, its quantiles and its members. */
static int64_t evolution_sample_bytes(const tl_nowcast_recipe *settings)
{
    int64_t floats = FLOATS_OF_EVOLVED_PIXEL + (int64_t)TENSORS_OF_HIDDEN_LAYER *
                                                   settings->evolution.channels * settings->evolution.depth;
    return 4 * floats * settings->nowcast.crop * settings->nowcast.crop;
}

/* The activations of one sample. The denoiser passes through each level twice. */
static int64_t sample_bytes(const tl_nowcast_model *model, int part)
{
    const tl_prediff_shape *shape = &model->shape;
    if (part == TL_EVOLUTION)
        return evolution_sample_bytes(tl_nowcast_settings(model->recipe));
    if (part == TL_VAE)
        return vae_sample_bytes(model);
    if (part == TL_DENOISER)
        return unet_bytes(&shape->denoiser, tl_latent_side(shape), shape->context + shape->frames, 2);
    return unet_bytes(&shape->alignment, tl_latent_side(shape), shape->frames, 1);
}

/* Two threads may each read a frame, as doubles and as floats. Open files keep chunks unpacked. */
static int64_t reading_bytes(const tl_radar *radar)
{
    enum { READERS = 2, OF_A_PIXEL = 20, OF_A_LISTED_FRAME = 96 };
    return (int64_t)READERS * OF_A_PIXEL * radar->rows * radar->columns +
           tl_radar_files_most_kept(radar->files) + OF_A_LISTED_FRAME * (int64_t)radar->n_frames;
}

/* What does not depend on the plan. */
static tl_nowcast_memory fixed_memory(const tl_job *job, const tl_nowcast_needs *needs)
{
    const tl_nowcast_model *model = needs->model;
    tl_nowcast_memory fixed = {.bytes = {[PROGRAM] = GPU_ALLOWANCE,
                                         [WEIGHTS] = model->network.values.peak.kept,
                                         [GRADIENTS] = model->network.gradients.peak.kept,
                                         [OPTIMISER] = needs->optimiser->memory.peak.kept}};
    if (model->on.device == TS_CPU) {
        tl_return_freed_memory();
        fixed.bytes[PROGRAM] = tl_resident_bytes() + HOST_ALLOWANCE +
                               (int64_t)THREAD_ALLOWANCE * model->on.threads +
                               tl_estimate_transfer_bytes(job);
        for (size_t d = 0; needs->domains && d < job->recipe->n_domains; d++)
            fixed.bytes[READING] += reading_bytes(needs->domains[d].radar);
    }

    /* The other parts encode a group of frames for the cache. */
    if (tl_part_learns_from_latents(needs->part))
        fixed.bytes[ACTIVATIONS] = 16LL * model->shape.crop * model->shape.crop * model->shape.vae.widths[0] *
                                   TENSORS_OF_RESIDUAL_BLOCK;
    for (int c = 0; c < TL_NOWCAST_COMPONENTS; c++)
        fixed.total += fixed.bytes[c];
    return fixed;
}

/* The most that the domain's caches could ever hold, since the run draws only so many clips. */
static tl_nowcast_caches wanted_caches(const tl_job *job, const tl_nowcast_needs *needs, size_t index,
                                       int at_once)
{
    enum { VALIDATED_CLIPS = 1024, MOST_AHEAD = 256 << 20 };
    const tl_nowcast_domain *domain = &needs->domains[index];
    const tl_prediff_shape *shape = &needs->model->shape;
    double clips = (double)job->recipe->train.steps * job->recipe->train.batch / job->ranks + VALIDATED_CLIPS;
    int length = needs->part == TL_VAE ? 1 : shape->context + 1;
    if (tl_part_learns_from_latents(needs->part))
        length = shape->context + shape->frames + 2 * (TL_LATENT_GROUP - 1);
    double frames = fmin((double)domain->radar->n_frames, clips * length);
    double frame_bytes = (double)sizeof(float) * domain->rows * domain->columns;

    tl_nowcast_caches wanted = {
        .ahead = (int64_t)fmin(fmin(2.0 * at_once * length, frames) * frame_bytes, MOST_AHEAD),
        .frames = (int64_t)(frames * frame_bytes)};
    if (tl_part_learns_from_latents(needs->part))
        wanted.latents = tl_latent_cache_most_bytes(needs->model, domain, clips * length);
    return wanted;
}

/* Reading ahead comes first, with up to a quarter. Latents save more time than frames, so they get two thirds
 * of the rest, and each gets what the other leaves. */
static tl_nowcast_caches share_out(tl_nowcast_caches wanted, int64_t spare)
{
    tl_nowcast_caches given = {.ahead = TL_MIN(wanted.ahead, spare / 4)};
    spare -= given.ahead;
    given.frames = TL_MIN(wanted.frames, spare - TL_MIN(wanted.latents, spare / 3 * 2));
    given.latents = TL_MIN(wanted.latents, spare - given.frames);
    return given;
}

typedef struct {
    const tl_job *job;
    tl_nowcast_needs needs;
    tl_nowcast_memory fixed;
    int64_t each; /* the activations of one sample */
} planner;

/* The caches of all domains take up to `spare` bytes. Beside a GPU they lie on the host, and do not count. */
static tl_nowcast_memory memory_with(const planner *p, int at_once, int64_t spare)
{
    tl_nowcast_memory memory = p->fixed;
    memory.at_once = at_once;
    memory.bytes[ACTIVATIONS] += at_once * p->each;
    memory.total += at_once * p->each;

    size_t n_domains = p->needs.domains && p->job->recipe->train.steps > 0 ? p->job->recipe->n_domains : 0;
    for (size_t d = 0; d < n_domains; d++) {
        tl_nowcast_caches given =
            share_out(wanted_caches(p->job, &p->needs, d, at_once), spare / (int64_t)(n_domains - d));
        int64_t bytes = given.ahead + given.frames + given.latents;
        memory.caches[d] = given;
        spare -= bytes;
        if (p->job->work.on.device == TS_CPU)
            memory.bytes[CACHES] += bytes;
    }
    memory.total += memory.bytes[CACHES];
    return memory;
}

static int fastest_at_once(const planner *p)
{
    const tl_recipe *recipe = p->job->recipe;
    /* More would be no faster, and with this much the rounding does not depend on what is free. */
    int64_t ample = p->job->work.on.device == TS_CPU ? 512LL << 20 : 16LL << 30;
    int64_t at_once =
        p->needs.at_once_before > 0 ? p->needs.at_once_before : TL_MAX(ample / TL_MAX(p->each, 1), 1);
    if (recipe->train.tile > 0)
        at_once = recipe->train.tile;
    return (int)TL_MIN(at_once, tl_divide_up(recipe->train.batch, p->job->ranks));
}

tl_nowcast_memory_plan tl_nowcast_memory_plan_new(tl_ctx *ctx, const tl_job *job, tl_nowcast_needs needs)
{
    const tl_recipe *recipe = job->recipe;
    planner p = {.job = job,
                 .needs = needs,
                 .fixed = fixed_memory(job, &needs),
                 .each = recipe->train.steps > 0 ? sample_bytes(needs.model, needs.part) : 1};
    tl_nowcast_memory_plan plan = {
        .limit = tl_memory_limit_of(ctx, recipe, job->work.on, tl_job_is_only_planned(job))};
    int64_t room = plan.limit.bytes - (int64_t)tl_comm_max(ctx, (double)p.fixed.total);

    int fastest = fastest_at_once(&p), fewest = recipe->train.tile > 0 ? fastest : 1;
    int at_once = (int)TL_MAX(TL_MIN(fastest, room / TL_MAX(p.each, 1)), fewest);
    int64_t left = room - at_once * p.each;
    plan.fits = left >= 0;

    /* A quarter of what is left stays free, for the error of the estimates. */
    int64_t spare = TL_MAX(left, 0) / 4 * 3;
    if (job->work.on.device != TS_CPU)
        spare = tl_available_bytes(ctx, "") / TL_MAX(tl_comm_own().local_size, 1) / 2;
    plan.chosen = memory_with(&p, at_once, spare);
    plan.fastest = memory_with(&p, fastest, INT64_MAX / 2);
    plan.leanest = memory_with(&p, fewest, 0);
    return plan;
}

void tl_nowcast_memory_require(tl_ctx *ctx, const tl_nowcast_memory_plan *plan)
{
    const tl_nowcast_memory *least = &plan->leanest;
    tl_check(
        ctx, plan->fits, "the job needs about %s of memory (%s), but %s is %s; %s",
        tl_bytes_label(least->total).text,
        tl_largest_parts(ctx, tl_nowcast_component_names, least->bytes, TL_NOWCAST_COMPONENTS, least->total),
        plan->limit.origin, tl_bytes_label(plan->limit.bytes).text,
        least->at_once > 1 ? "lower train.tile" : "tl-plan shows what would make it fit");
}

const char *tl_nowcast_memory_text(tl_ctx *ctx, const tl_nowcast_memory *memory)
{
    int64_t cached = 0;
    for (const tl_nowcast_caches *c = memory->caches; c < memory->caches + TL_MAX_DOMAINS; c++)
        cached += c->ahead + c->frames + c->latents;
    return tl_format(ctx, "%d sample%s at once, %s of caches", memory->at_once,
                     memory->at_once > 1 ? "s" : "", tl_bytes_label(cached).text);
}
