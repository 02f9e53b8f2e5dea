#include "nowcast/prediff/unet.h"

#include "nowcast/prediff/cuboid.h"

#include <math.h>

typedef struct {
    int in, out;
    bool timed; /* it takes the embedding of the diffusion step, as all but the net's first do */
    tl_affine norm1, conv1, time, norm2, conv2, skip;
} residual;

/* The one residual block runs before each of the stacks. */
typedef struct {
    residual block;
    tl_stack **stacks;
} level;

typedef struct {
    tl_unet_shape shape;
    int frames, side; /* of the first level */
    residual first;
    size_t positions[3]; /* the embeddings of frames, rows and columns */
    tl_affine time[2], merge_norm, merge;
    level down[2], up[2];
    tl_affine enlarge, last;
    size_t pool_positions; /* the alignment network has these, and no way up */
    tl_affine pool_norm, pool_qkv;
} unet;

static residual declare_residual(tl_ctx *ctx, tl_net *net, const char *name, int in, int out,
                                 int time_channels)
{
    residual r = {.in = in, .out = out, .timed = time_channels > 0};
    r.norm1 = tl_declare_norm(ctx, net, name, "in_layers.0", in);
    r.conv1 = tl_declare_product(ctx, net, name, "in_layers.2", TL_INIT_PLAIN, TL_SHAPE(out, in, 3, 3, 3));
    if (r.timed)
        r.time =
            tl_declare_product(ctx, net, name, "emb_layers.1", TL_INIT_UNIT, TL_SHAPE(out, time_channels));
    r.norm2 = tl_declare_norm(ctx, net, name, "out_layers.0", out);
    r.conv2 = tl_declare_product(ctx, net, name, "out_layers.3", TL_INIT_ZERO, TL_SHAPE(out, out, 3, 3, 3));
    if (in != out)
        r.skip =
            tl_declare_product(ctx, net, name, "skip_connection", TL_INIT_PLAIN, TL_SHAPE(out, in, 1, 1, 1));
    return r;
}

/* The second level has half the side, rounded up. */
static int side_at(const unet *u, int index)
{
    return (u->side + index) >> index;
}

static level declare_level(tl_ctx *ctx, tl_net *net, const unet *u, const char *way, int index)
{
    int channels = u->shape.channels << index;
    const char *section = net->kind == TL_DENOISER ? "denoiser" : "alignment";
    tl_pattern pattern = tl_pattern_named(u->shape.pattern, u->frames, side_at(u, index));
    tl_check(ctx, pattern.count > 0,
             "%s.pattern is '%s', but the patterns are " TL_PATTERN_NAMES ", with numbers for the capitals",
             section, u->shape.pattern);
    for (int i = 0; i < pattern.count; i++)
        tl_check(ctx, tl_cuboid_cells(&pattern.layers[i]) <= TL_MOST_CELLS,
                 "%s.pattern '%s' gives cuboids over the limit of %d cells; choose smaller ones", section,
                 u->shape.pattern, TL_MOST_CELLS);

    const char *name = tl_format(ctx, "%s_time_embed_blocks.%d", way, index);
    level l = {.block = declare_residual(ctx, net, name, channels, channels, 4 * u->shape.channels),
               .stacks = TL_NEW(ctx, tl_stack *, (size_t)u->shape.depth)};
    for (int i = 0; i < u->shape.depth; i++)
        l.stacks[i] = tl_declare_stack(ctx, net, tl_format(ctx, "%s_self_blocks.%d.%d", way, index, i),
                                       &pattern, channels, u->shape.heads);
    return l;
}

void tl_unet_declare(tl_ctx *ctx, tl_net *net)
{
    bool denoiser = net->kind == TL_DENOISER;
    unet *u = TL_NEW(ctx, unet, 1);
    u->shape = denoiser ? net->shape->denoiser : net->shape->alignment;
    u->frames = net->shape->frames + (denoiser ? net->shape->context : 0);
    u->side = tl_latent_side(net->shape);
    int latent = net->shape->vae.latent_channels;
    int64_t c = u->shape.channels, cells = (int64_t)side_at(u, 1) * side_at(u, 1);

    u->first = declare_residual(ctx, net, "first_proj", latent + denoiser, u->shape.channels, 0);
    for (int a = 0; a < 3; a++)
        u->positions[a] =
            tl_declare_parameter(ctx, net, tl_format(ctx, "pos_embed.%c_embed.weight", "THW"[a]),
                                 TL_SHAPE(a == 0 ? u->frames : u->side, c), 0, 0.02);
    u->time[0] = tl_declare_product(ctx, net, "time_embed", "layer.0", TL_INIT_PLAIN, TL_SHAPE(4 * c, c));
    u->time[1] = tl_declare_product(ctx, net, "time_embed", "layer.2", TL_INIT_PLAIN, TL_SHAPE(4 * c, 4 * c));

    u->down[0] = declare_level(ctx, net, u, "down", 0);
    u->merge_norm = tl_declare_norm(ctx, net, "downsample_layers.0", "norm", 4 * c);
    u->merge = tl_declare_product(ctx, net, "downsample_layers.0", "reduction", TL_INIT_UNBIASED,
                                  TL_SHAPE(2 * c, 4 * c));
    u->down[1] = declare_level(ctx, net, u, "down", 1);

    if (denoiser) {
        u->up[1] = declare_level(ctx, net, u, "up", 1);
        u->enlarge = tl_declare_product(ctx, net, "upsample_layers.0", "conv", TL_INIT_PLAIN,
                                        TL_SHAPE(c, 2 * c, 3, 3));
        u->up[0] = declare_level(ctx, net, u, "up", 0);
        u->last = tl_declare_product(ctx, net, "", "final_proj", TL_INIT_ZERO, TL_SHAPE(latent, c));
    } else {
        u->pool_norm = tl_declare_norm(ctx, net, "out", "0", 2 * c);
        u->pool_positions = tl_declare_parameter(ctx, net, "out.2.positional_embedding",
                                                 TL_SHAPE(2 * c, cells + 1), 0, 1 / sqrt(2 * (double)c));
        u->pool_qkv =
            tl_declare_product(ctx, net, "out.2", "qkv_proj", TL_INIT_PLAIN, TL_SHAPE(6 * c, 2 * c, 1));
        u->last = tl_declare_product(ctx, net, "out.2", "c_proj", TL_INIT_PLAIN, TL_SHAPE(1, 2 * c, 1));
    }
    net->layers = u;
}

static tl_tensor norm_and_silu(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x)
{
    int64_t channels = flow->net->parameters[layer.weight].shape[0];
    int64_t groups = ((const unet *)flow->net->layers)->shape.groups;
    tl_group_norm norm = {
        .layer = layer, .groups = channels % groups == 0 ? groups : channels, .epsilon = 1e-5, .silu = true};
    return tl_flow_group_norm(ctx, flow, norm, x);
}

static tl_tensor run_residual(tl_ctx *ctx, tl_flow *flow, const residual *r, tl_tensor x, tl_tensor time)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor h = tl_flow_convolve(ctx, flow, r->conv1, norm_and_silu(ctx, flow, r->norm1, x), 1, 1);
    if (r->timed)
        h = tl_add(ctx, h, tl_flow_linear(ctx, flow, r->time, time));
    h = norm_and_silu(ctx, flow, r->norm2, h);
    h = tl_flow_convolve(ctx, flow, r->conv2, r->timed ? h : tl_flow_dropout(ctx, flow, h), 1, 1);
    if (r->in != r->out)
        x = tl_flow_linear(ctx, flow, r->skip, x);
    return tl_scope_return(ctx, scope, tl_add(ctx, x, h));
}

static tl_tensor run_level(tl_ctx *ctx, tl_flow *flow, const level *l, tl_tensor x, tl_tensor time)
{
    const unet *u = flow->net->layers;
    tl_scope scope = tl_scope_open(ctx);
    for (int i = 0; i < u->shape.depth; i++) {
        x = run_residual(ctx, flow, &l->block, x, time);
        x = tl_scope_return(ctx, scope, tl_flow_stack(ctx, flow, l->stacks[i], x));
    }
    return x;
}

/* [n, 1, 1, 1, 4 channels]. The angles are rounded to float32 at each step, as those of released weights
 * were. */
static tl_tensor embed_time(tl_ctx *ctx, const tl_flow *flow, const int *steps, int64_t n)
{
    const unet *u = flow->net->layers;
    tl_scope scope = tl_scope_open(ctx);
    int64_t channels = u->shape.channels, half = channels / 2;
    float *waves = TL_NEW(ctx, float, (size_t)(n * channels));
    for (int64_t c = 0; c < half; c++) {
        float frequency = expf(-logf(10000) * (float)c / (float)half);
        for (int64_t i = 0; i < n; i++) {
            waves[i * channels + c] = cosf((float)steps[i] * frequency);
            waves[i * channels + half + c] = sinf((float)steps[i] * frequency);
        }
    }

    tl_tensor time = tl_from_floats(ctx, waves, flow->pass.on.device, TL_SHAPE(n, 1, 1, 1, channels));
    for (int i = 0; i < 2; i++)
        time = tl_silu(ctx, tl_flow_linear(ctx, flow, u->time[i], time));
    return tl_scope_return(ctx, scope, time);
}

static tl_tensor embed(tl_ctx *ctx, tl_flow *flow, tl_tensor x)
{
    const unet *u = flow->net->layers;
    tl_scope scope = tl_scope_open(ctx);
    int64_t c = u->shape.channels;
    tl_tensor frame = tl_reshape(ctx, tl_flow_parameter(flow, u->positions[0]), TL_SHAPE(-1, 1, 1, c));
    tl_tensor row = tl_reshape(ctx, tl_flow_parameter(flow, u->positions[1]), TL_SHAPE(-1, 1, c));
    tl_tensor place = tl_add(ctx, tl_add(ctx, frame, row), tl_flow_parameter(flow, u->positions[2]));
    x = run_residual(ctx, flow, &u->first, x, (tl_tensor){0});
    return tl_scope_return(ctx, scope, tl_add(ctx, x, place));
}

/* Each patch of 2 x 2 cells becomes one cell. */
static tl_tensor merge_patches(tl_ctx *ctx, const tl_flow *flow, tl_tensor x)
{
    const unet *u = flow->net->layers;
    tl_scope scope = tl_scope_open(ctx);
    int64_t side = side_at(u, 1), c = u->shape.channels;
    if (u->side % 2)
        x = TL_OP("constant_pad_nd", TL_T(x), TL_INTS(0, 0, 0, 1, 0, 1));
    x = TL_PERMUTE(tl_reshape(ctx, x, TL_SHAPE(-1, 2, side, 2 * c)), 0, 2, 1, 3);
    x = tl_reshape(ctx, x, TL_SHAPE(-1, u->frames, side, side, 4 * c));
    x = tl_flow_linear(ctx, flow, u->merge, tl_flow_layer_norm(ctx, flow, u->merge_norm, x));
    return tl_scope_return(ctx, scope, x);
}

/* Adds a channel that is 1 in the context's frames and 0 in the others. */
static tl_tensor join_frames(tl_ctx *ctx, tl_tensor context, tl_tensor noisy)
{
    tl_scope scope = tl_scope_open(ctx);
    context = TL_OP("constant_pad_nd", TL_T(context), TL_INTS(0, 1), TL_R(1));
    noisy = TL_OP("constant_pad_nd", TL_T(noisy), TL_INTS(0, 1), TL_R(0));
    return tl_scope_return(ctx, scope, TL_CAT(1, context, noisy));
}

static int64_t samples_in(tl_ctx *ctx, const tl_net *net, const char *what, tl_tensor latents, int frames)
{
    int side = tl_latent_side(net->shape);
    return tl_samples_in(ctx, what, latents, TL_SHAPE(frames, side, side, net->shape->vae.latent_channels));
}

tl_tensor tl_denoise(tl_ctx *ctx, const tl_net *denoiser, tl_pass pass, tl_tensor noisy, tl_tensor context,
                     const int *steps)
{
    if (!tl_ok(ctx))
        return (tl_tensor){0};
    const unet *u = denoiser->layers;
    const tl_prediff_shape *shape = denoiser->shape;
    tl_flow flow = {.net = denoiser, .pass = pass, .dropout = u->shape.dropout};
    tl_scope scope = tl_scope_open(ctx);
    samples_in(ctx, denoiser, "the latents of the context", context, shape->context);
    int64_t n = samples_in(ctx, denoiser, "the noisy latents", noisy, shape->frames);

    tl_tensor time = embed_time(ctx, &flow, steps, n);
    tl_tensor x = embed(ctx, &flow, join_frames(ctx, context, noisy));
    tl_tensor fine = run_level(ctx, &flow, &u->down[0], x, time);
    x = run_level(ctx, &flow, &u->down[1], merge_patches(ctx, &flow, fine), time);

    x = run_level(ctx, &flow, &u->up[1], x, time);
    x = tl_flow_enlarge(ctx, &flow, u->enlarge, TL_OP("flatten.using_ints", TL_T(x), TL_I(0), TL_I(1)),
                        u->side);
    x = run_level(ctx, &flow, &u->up[0], tl_add(ctx, fine, TL_OP("reshape_as", TL_T(x), TL_T(fine))), time);

    x = TL_OP("contiguous", TL_T(tl_narrow(ctx, x, 1, shape->context, shape->frames)));
    return tl_scope_return(ctx, scope, tl_flow_linear(ctx, &flow, u->last, x));
}

/* [frame, side, side, channel] to [frame, 1]: the mean of a frame's cells attends to itself and to them. */
static tl_tensor pool(tl_ctx *ctx, tl_flow *flow, tl_tensor x)
{
    const unet *u = flow->net->layers;
    tl_scope scope = tl_scope_open(ctx);
    int64_t frames = tl_size(ctx, x, 0), heads = u->shape.heads, each = 2 * (u->shape.channels / heads);
    x = TL_OP("flatten.using_ints", TL_T(norm_and_silu(ctx, flow, u->pool_norm, x)), TL_I(1), TL_I(2));
    x = TL_CAT(1, TL_OP("mean.dim", TL_T(x), TL_INTS(1), TL_B(true)), x);
    x = tl_add(ctx, x, tl_transpose(ctx, tl_flow_parameter(flow, u->pool_positions)));

    x = tl_reshape(ctx, tl_flow_linear(ctx, flow, u->pool_qkv, x), TL_SHAPE(frames, -1, 3 * heads, each));
    x = TL_PERMUTE(x, 0, 2, 1, 3);
    tl_tensor q =
        tl_scale(ctx, tl_narrow(ctx, tl_narrow(ctx, x, 1, 0, heads), 2, 0, 1), 1 / sqrt((double)each));
    tl_tensor k = tl_narrow(ctx, x, 1, heads, heads);
    tl_tensor v = tl_narrow(ctx, x, 1, 2 * heads, heads);
    x = tl_reshape(ctx, tl_flow_attend(ctx, flow, q, k, v, (tl_tensor){0}), TL_SHAPE(frames, -1));
    return tl_scope_return(ctx, scope, tl_flow_linear(ctx, flow, u->last, x));
}

tl_tensor tl_align(tl_ctx *ctx, const tl_net *aligner, tl_pass pass, tl_tensor noisy, const int *steps)
{
    if (!tl_ok(ctx))
        return (tl_tensor){0};
    const unet *u = aligner->layers;
    tl_flow flow = {.net = aligner, .pass = pass, .dropout = u->shape.dropout};
    tl_scope scope = tl_scope_open(ctx);
    int64_t n = samples_in(ctx, aligner, "the noisy latents", noisy, u->frames);

    tl_tensor time = embed_time(ctx, &flow, steps, n);
    tl_tensor x = run_level(ctx, &flow, &u->down[0], embed(ctx, &flow, noisy), time);
    x = run_level(ctx, &flow, &u->down[1], merge_patches(ctx, &flow, x), time);

    flow.dropout = 0;
    x = pool(ctx, &flow, TL_OP("flatten.using_ints", TL_T(x), TL_I(0), TL_I(1)));
    return tl_scope_return(ctx, scope, tl_reshape(ctx, x, TL_SHAPE(n, u->frames)));
}
