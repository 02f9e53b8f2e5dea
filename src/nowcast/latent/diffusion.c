#include "nowcast/latent/diffusion.h"

#include "base/ops.h"

#include <math.h>

/* PreDiff's "linear" schedule is linear in the root. */
static double beta_at(int t)
{
    double root = sqrt(1e-4) + (sqrt(0.02) - sqrt(1e-4)) * t / (TL_DIFFUSION_STEPS - 1);
    return root * root;
}

double tl_diffusion_signal_share(int t)
{
    double share = 1;
    for (int step = 0; step <= t; step++)
        share *= 1 - beta_at(step);
    return share;
}

/* The standard deviation of the noise that a step from one share of signal to another adds. */
static double deviation_of(double from, double to)
{
    return sqrt((1 - from / to) * (1 - to) / (1 - from));
}

/* How much of the latents such a step keeps. */
static double kept_of(double from, double to)
{
    return sqrt(from / to) * (1 - to) / (1 - from);
}

double tl_diffusion_part_of_noise(int from, int to, int t)
{
    double end = tl_diffusion_signal_share(to), next = tl_diffusion_signal_share(t - 1);
    return deviation_of(tl_diffusion_signal_share(t), next) * kept_of(next, end) /
           deviation_of(tl_diffusion_signal_share(from), end);
}

/* a x + b y */
static tl_tensor mix(tl_ctx *ctx, double a, tl_tensor x, double b, tl_tensor y)
{
    return TL_OP("add.Tensor", TL_T(tl_scale(ctx, x, a)), TL_T(y), TL_R(b));
}

static int tiles_of(const tl_diffusion *d)
{
    return d->tiling ? d->tiling->count : 1;
}

tl_tensor tl_diffusion_latents_of_tile(tl_ctx *ctx, const tl_diffusion *d, tl_tensor latents, int tile,
                                       double share)
{
    if (!d->tiling)
        return latents;
    tl_tensor shared = tl_nowcast_tiles_cut(ctx, d->tiling, latents, tile);
    return TL_OP("add.Tensor", TL_T(shared), TL_T(tl_select(ctx, d->offsets, tile)), TL_R(sqrt(share)));
}

/* Tiles that pass through a network together. They are numbered through all members. */
typedef struct {
    int first, count, *steps;
    tl_tensor noisy;
} batch;

static batch take_batch(tl_ctx *ctx, const tl_diffusion *d, tl_tensor latents, int first, int t)
{
    int tiles = tiles_of(d);
    int left = TL_MAX((int)tl_size(ctx, latents, 0) * tiles - first, 0);
    batch b = {.first = first, .count = TL_MIN(TL_MAX(d->at_once, 1), left)};
    b.steps = TL_NEW(ctx, int, (size_t)b.count);

    tl_tensor *parts = TL_NEW(ctx, tl_tensor, (size_t)b.count);
    double share = tl_diffusion_signal_share(t);
    for (int i = 0; i < b.count; i++) {
        parts[i] = tl_diffusion_latents_of_tile(ctx, d, tl_select(ctx, latents, (first + i) / tiles),
                                                (first + i) % tiles, share);
        b.steps[i] = t;
    }
    b.noisy = tl_stacked(ctx, parts, (size_t)b.count);
    return b;
}

/* Blends the batch's values into the fields of their members. */
static void put_batch(tl_ctx *ctx, const tl_diffusion *d, const batch *b, tl_tensor values, tl_tensor field)
{
    int tiles = tiles_of(d);
    for (int i = 0; i < b->count; i++) {
        tl_tensor member = tl_select(ctx, field, (b->first + i) / tiles), own = tl_select(ctx, values, i);
        if (d->tiling)
            tl_nowcast_tiles_blend(ctx, d->tiling, member, (b->first + i) % tiles, own);
        else
            tl_copy(ctx, member, own);
    }
}

/* The denoiser's estimate of the batch's clean latents, without the offsets of its tiles. */
static tl_tensor clean_of_batch(tl_ctx *ctx, const tl_diffusion *d, const batch *b, int t)
{
    int64_t *tiles = TL_NEW(ctx, int64_t, (size_t)b->count);
    for (int i = 0; i < b->count; i++)
        tiles[i] = (b->first + i) % tiles_of(d);
    tl_tensor which = tl_from_integers(ctx, tiles, d->pass.on.device, b->count);
    tl_tensor given =
        tl_denoise(ctx, d->denoiser, d->pass, b->noisy, tl_gather(ctx, d->context, 0, which), b->steps);

    double share = tl_diffusion_signal_share(t), signal = sqrt(share), noise = sqrt(1 - share);
    tl_tensor clean = d->velocity ? mix(ctx, signal, b->noisy, -noise, given)
                                  : mix(ctx, 1 / signal, b->noisy, -noise / signal, given);
    if (!d->tiling)
        return clean;
    return tl_sub(ctx, clean, TL_OP("unsqueeze", TL_T(tl_gather(ctx, d->offsets, 0, which)), TL_I(1)));
}

tl_tensor tl_diffusion_estimate_clean(tl_ctx *ctx, const tl_diffusion *d, tl_tensor latents, int t)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    tl_tensor clean = TL_OP("zeros_like", TL_T(latents));
    int total = (int)tl_size(ctx, latents, 0) * tiles_of(d);
    for (int first = 0; tl_ok(ctx) && first < total; first += TL_MAX(d->at_once, 1)) {
        tl_scope inner = tl_scope_open(ctx);
        batch b = take_batch(ctx, d, latents, first, t);
        put_batch(ctx, d, &b, clean_of_batch(ctx, d, &b, t), clean);
        tl_scope_close(ctx, inner);
    }

    if (d->tiling)
        clean = TL_OP("addcmul", TL_T(d->unseen), TL_T(clean), TL_T(d->seen));
    return tl_scope_return(ctx, scope, clean);
}

/* By how much each tile of the batch misses the target: the root mean square over its frames if each is to
 * meet it, and else their mean, which has a sign. */
static tl_tensor miss_of_batch(tl_ctx *ctx, const tl_diffusion *d, const batch *b)
{
    tl_pass with_gradients = {.on = d->pass.on, .keys = d->pass.keys};
    tl_tensor off = TL_OP("sub.Scalar", TL_T(tl_align(ctx, d->aligner, with_gradients, b->noisy, b->steps)),
                          TL_R(d->target));
    if (!d->each_frame)
        return TL_OP("mean.dim", TL_T(off), TL_INTS(1));
    tl_tensor norm = TL_OP("linalg_vector_norm", TL_T(off), TL_I(2), TL_INTS(1));
    return tl_scale(ctx, norm, 1 / sqrt((double)tl_size(ctx, off, 1)));
}

/* How the members miss the target. */
typedef struct {
    tl_tensor slopes; /* the gradient of the miss, in the shape of the latents */
    double *misses;   /* [member], summed over its tiles */
    double *squares;  /* [member]: the sum of the squared gradients of its tiles */
} misses;

static void add_misses(tl_ctx *ctx, const tl_diffusion *d, const batch *b, const misses *all)
{
    tl_require_gradient(ctx, b->noisy, true);
    tl_tensor miss = miss_of_batch(ctx, d, b);
    tl_tensor slope = tl_differentiate(ctx, tl_sum(ctx, miss, 0), b->noisy);
    put_batch(ctx, d, b, slope, all->slopes);

    tl_tensor squared = tl_reshape(ctx, tl_mul(ctx, slope, slope), TL_SHAPE(b->count, -1));
    const float *own = tl_read(ctx, miss), *square = tl_read(ctx, tl_sum(ctx, squared, 1));
    for (int i = 0; tl_ok(ctx) && i < b->count; i++) {
        int member = (b->first + i) / tiles_of(d);
        all->misses[member] += own[i] - (d->corrections ? d->corrections[member] : 0);
        all->squares[member] += square[i];
    }
}

/* What to subtract from each member: `reach` times the gradient of its distance from the target. If `capped`,
 * no more than would reach the target, since a stride is too long for the gradient's sign to hold. */
static tl_tensor guidance(tl_ctx *ctx, const tl_diffusion *d, tl_tensor latents, int t, double reach,
                          bool capped)
{
    tl_scope scope = tl_scope_open(ctx);
    int members = (int)tl_size(ctx, latents, 0);
    misses all = {.slopes = TL_OP("zeros_like", TL_T(latents)),
                  .misses = TL_NEW(ctx, double, (size_t)members),
                  .squares = TL_NEW(ctx, double, (size_t)members)};
    for (int first = 0; tl_ok(ctx) && first < members * tiles_of(d); first += TL_MAX(d->at_once, 1)) {
        tl_scope inner = tl_scope_open(ctx);
        batch b = take_batch(ctx, d, latents, first, t);
        add_misses(ctx, d, &b, &all);
        tl_scope_close(ctx, inner);
    }

    float *factors = TL_NEW(ctx, float, (size_t)members);
    for (int m = 0; m < members; m++) {
        double size = capped ? fmin(reach, fabs(all.misses[m]) / all.squares[m]) : reach;
        factors[m] = (float)copysign(size, all.misses[m]);
    }
    tl_tensor shift = tl_mul(ctx, all.slopes,
                             tl_from_floats(ctx, factors, d->pass.on.device, TL_SHAPE(members, 1, 1, 1, 1)));
    return tl_scope_return(ctx, scope, d->tiling ? tl_mul(ctx, shift, d->seen) : shift);
}

/* The ancestral steps between the two would shift by so many gradients in all. */
static double reach_of(int from, int to)
{
    double reach = 0, share = tl_diffusion_signal_share(to);
    for (int t = to + 1; t <= from; t++) {
        reach += deviation_of(share * (1 - beta_at(t)), share);
        share *= 1 - beta_at(t);
    }
    return reach;
}

/* With memory, it is the stochastic DPM-Solver++(2M) of Lu et al. (2022). */
tl_tensor tl_diffusion_step(tl_ctx *ctx, const tl_diffusion *d, tl_tensor latents, int from, int to,
                            tl_tensor noise, tl_stride_memory *memory)
{
    tl_scope scope = tl_scope_open(ctx);
    double before = tl_diffusion_signal_share(from), after = tl_diffusion_signal_share(to);
    tl_tensor clean = tl_diffusion_estimate_clean(ctx, d, latents, from);

    tl_tensor aim = clean;
    if (memory && to >= 0) {
        double length = log(after / (1 - after) * (1 - before) / before) / 2;
        if (memory->length > 0)
            aim =
                mix(ctx, 1 + length / memory->length / 2, clean, -length / memory->length / 2, memory->clean);
        tl_copy(ctx, memory->clean, clean);
        memory->length = length;
    }

    tl_tensor next =
        mix(ctx, kept_of(before, after), latents, sqrt(after) * (1 - before / after) / (1 - before), aim);
    if (d->aligner && from > 0)
        next = tl_sub(ctx, next,
                      guidance(ctx, d, latents, from, d->strength * reach_of(from, to), memory != NULL));
    return tl_scope_return(ctx, scope,
                           TL_OP("add.Tensor", TL_T(next), TL_T(noise), TL_R(deviation_of(before, after))));
}
