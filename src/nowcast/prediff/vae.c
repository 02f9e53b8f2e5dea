#include "nowcast/prediff/vae.h"

#include "nowcast/prediff/layers.h"

#include <math.h>

typedef struct {
    tl_affine norm1, conv1, norm2, conv2, shortcut;
    bool resized;
} residual;

typedef struct {
    residual *blocks;
    int n_blocks;
    tl_affine resample; /* of each level but the last */
} level;

typedef struct {
    residual before, after;
    tl_affine norm, query, key, value, project;
} middle;

/* The encoder or the decoder. */
typedef struct {
    tl_affine first, norm, last;
    tl_affine latent; /* the 1 x 1 convolution that is next to the latents */
    level levels[TL_MOST_VAE_LEVELS];
    middle middle;
} half;

typedef struct {
    half encoder, decoder;
} autoencoder;

static tl_affine declare_conv(tl_ctx *ctx, tl_net *net, const char *prefix, const char *name, int in, int out,
                              int side)
{
    return tl_declare_product(ctx, net, prefix, name, TL_INIT_PLAIN, TL_SHAPE(out, in, side, side));
}

static residual declare_residual(tl_ctx *ctx, tl_net *net, const char *prefix, int index, int in, int out)
{
    const char *name = tl_format(ctx, "%s.resnets.%d", prefix, index);
    residual r = {.resized = in != out};
    r.norm1 = tl_declare_norm(ctx, net, name, "norm1", in);
    r.conv1 = declare_conv(ctx, net, name, "conv1", in, out, 3);
    r.norm2 = tl_declare_norm(ctx, net, name, "norm2", out);
    r.conv2 = declare_conv(ctx, net, name, "conv2", out, out, 3);
    if (r.resized)
        r.shortcut = declare_conv(ctx, net, name, "conv_shortcut", in, out, 1);
    return r;
}

/* `resampler` may be NULL. */
static level declare_level(tl_ctx *ctx, tl_net *net, const char *name, int n_blocks, int in, int out,
                           const char *resampler)
{
    level l = {.blocks = TL_NEW(ctx, residual, (size_t)n_blocks), .n_blocks = n_blocks};
    for (int i = 0; i < n_blocks; i++)
        l.blocks[i] = declare_residual(ctx, net, name, i, i == 0 ? in : out, out);
    if (resampler)
        l.resample = declare_conv(ctx, net, name, resampler, out, out, 3);
    return l;
}

static middle declare_middle(tl_ctx *ctx, tl_net *net, const char *name, int width)
{
    const char *attention = tl_format(ctx, "%s.attentions.0", name);
    middle m;
    m.before = declare_residual(ctx, net, name, 0, width, width);
    m.norm = tl_declare_norm(ctx, net, attention, "group_norm", width);
    m.query = tl_declare_product(ctx, net, attention, "query", TL_INIT_PLAIN, TL_SHAPE(width, width));
    m.key = tl_declare_product(ctx, net, attention, "key", TL_INIT_PLAIN, TL_SHAPE(width, width));
    m.value = tl_declare_product(ctx, net, attention, "value", TL_INIT_PLAIN, TL_SHAPE(width, width));
    m.project = tl_declare_product(ctx, net, attention, "proj_attn", TL_INIT_PLAIN, TL_SHAPE(width, width));
    m.after = declare_residual(ctx, net, name, 1, width, width);
    return m;
}

void tl_vae_declare(tl_ctx *ctx, tl_net *net)
{
    const tl_vae_shape *shape = &net->shape->vae;
    const int *widths = shape->widths;
    int last = TL_MAX(shape->levels - 1, 0), latent = shape->latent_channels;
    autoencoder *vae = TL_NEW(ctx, autoencoder, 1);

    half *h = &vae->encoder;
    h->first = declare_conv(ctx, net, "encoder", "conv_in", 1, widths[0], 3);
    for (int i = 0; i <= last; i++)
        h->levels[i] =
            declare_level(ctx, net, tl_format(ctx, "encoder.down_blocks.%d", i), shape->blocks,
                          widths[TL_MAX(i - 1, 0)], widths[i], i < last ? "downsamplers.0.conv" : NULL);
    h->middle = declare_middle(ctx, net, "encoder.mid_block", widths[last]);
    h->norm = tl_declare_norm(ctx, net, "encoder", "conv_norm_out", widths[last]);
    h->last = declare_conv(ctx, net, "encoder", "conv_out", widths[last], 2 * latent, 3);
    h->latent = declare_conv(ctx, net, "", "quant_conv", 2 * latent, 2 * latent, 1);

    h = &vae->decoder;
    h->latent = declare_conv(ctx, net, "", "post_quant_conv", latent, latent, 1);
    h->first = declare_conv(ctx, net, "decoder", "conv_in", latent, widths[last], 3);
    h->middle = declare_middle(ctx, net, "decoder.mid_block", widths[last]);
    for (int i = 0; i <= last; i++)
        h->levels[i] = declare_level(ctx, net, tl_format(ctx, "decoder.up_blocks.%d", i), shape->blocks + 1,
                                     widths[last - TL_MAX(i - 1, 0)], widths[last - i],
                                     i < last ? "upsamplers.0.conv" : NULL);
    h->norm = tl_declare_norm(ctx, net, "decoder", "conv_norm_out", widths[0]);
    h->last = declare_conv(ctx, net, "decoder", "conv_out", widths[0], 1, 3);
    net->layers = vae;
}

static tl_group_norm norm_of(const tl_flow *flow, tl_affine layer)
{
    return (tl_group_norm){.layer = layer, .groups = flow->net->shape->vae.groups, .epsilon = 1e-6};
}

static tl_tensor norm_and_convolve(tl_ctx *ctx, const tl_flow *flow, tl_affine norm, tl_affine conv,
                                   tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_group_norm activated = norm_of(flow, norm);
    activated.silu = true;
    x = tl_flow_group_norm(ctx, flow, activated, x);
    return tl_scope_return(ctx, scope, tl_flow_convolve(ctx, flow, conv, x, 1, 1));
}

static tl_tensor run_residual(tl_ctx *ctx, const tl_flow *flow, const residual *r, tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor h = norm_and_convolve(ctx, flow, r->norm1, r->conv1, x);
    h = norm_and_convolve(ctx, flow, r->norm2, r->conv2, h);
    if (r->resized)
        x = tl_flow_linear(ctx, flow, r->shortcut, x);
    return tl_scope_return(ctx, scope, tl_add(ctx, x, h));
}

static tl_tensor run_blocks(tl_ctx *ctx, const tl_flow *flow, const level *l, tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    for (int i = 0; i < l->n_blocks; i++)
        x = tl_scope_return(ctx, scope, run_residual(ctx, flow, &l->blocks[i], x));
    return x;
}

/* One head attends over all cells. */
static tl_tensor run_middle(tl_ctx *ctx, tl_flow *flow, const middle *m, tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    x = run_residual(ctx, flow, &m->before, x);

    tl_tensor cells = tl_flow_group_norm(ctx, flow, norm_of(flow, m->norm), x);
    cells = TL_OP("flatten.using_ints", TL_T(cells), TL_I(1), TL_I(2));
    double scale = 1 / sqrt((double)flow->net->parameters[m->norm.weight].shape[0]);
    tl_tensor q = tl_scale(ctx, tl_flow_linear(ctx, flow, m->query, cells), scale);
    tl_tensor k = tl_flow_linear(ctx, flow, m->key, cells);
    tl_tensor v = tl_flow_linear(ctx, flow, m->value, cells);
    tl_tensor h = tl_flow_linear(ctx, flow, m->project, tl_flow_attend(ctx, flow, q, k, v, (tl_tensor){0}));
    x = tl_add(ctx, x, TL_OP("reshape_as", TL_T(h), TL_T(x)));
    return tl_scope_return(ctx, scope, run_residual(ctx, flow, &m->after, x));
}

tl_tensor tl_vae_encode(tl_ctx *ctx, const tl_net *vae, tl_pass pass, tl_tensor frames)
{
    if (!tl_ok(ctx))
        return (tl_tensor){0};
    const half *h = &((const autoencoder *)vae->layers)->encoder;
    const tl_vae_shape *shape = &vae->shape->vae;
    tl_flow flow = {.net = vae, .pass = pass};
    tl_scope scope = tl_scope_open(ctx);
    tl_samples_in(ctx, "the frames", frames, TL_SHAPE(vae->shape->crop, vae->shape->crop));

    tl_tensor x = tl_flow_convolve(ctx, &flow, h->first, TL_OP("unsqueeze", TL_T(frames), TL_I(3)), 1, 1);
    for (int i = 0; i < shape->levels; i++) {
        x = run_blocks(ctx, &flow, &h->levels[i], x);
        if (i + 1 < shape->levels) {
            x = TL_OP("constant_pad_nd", TL_T(x), TL_INTS(0, 0, 0, 1, 0, 1)); /* right and below */
            x = tl_flow_convolve(ctx, &flow, h->levels[i].resample, x, 2, 0);
        }
        x = tl_scope_return(ctx, scope, x);
    }

    x = norm_and_convolve(ctx, &flow, h->norm, h->last, run_middle(ctx, &flow, &h->middle, x));
    x = tl_flow_linear(ctx, &flow, h->latent, x);

    int latent = shape->latent_channels;
    tl_tensor mean = tl_narrow(ctx, x, 3, 0, latent);
    tl_tensor log_variance = TL_OP("clamp", TL_T(tl_narrow(ctx, x, 3, latent, latent)), TL_R(-30), TL_R(20));
    return tl_scope_return(ctx, scope, TL_CAT(3, mean, log_variance));
}

tl_tensor tl_vae_decode(tl_ctx *ctx, const tl_net *vae, tl_pass pass, tl_tensor latents)
{
    if (!tl_ok(ctx))
        return (tl_tensor){0};
    const half *h = &((const autoencoder *)vae->layers)->decoder;
    const tl_vae_shape *shape = &vae->shape->vae;
    int64_t side = tl_latent_side(vae->shape);
    tl_flow flow = {.net = vae, .pass = pass};
    tl_scope scope = tl_scope_open(ctx);
    tl_samples_in(ctx, "the latents", latents, TL_SHAPE(side, side, shape->latent_channels));

    tl_tensor x =
        tl_flow_convolve(ctx, &flow, h->first, tl_flow_linear(ctx, &flow, h->latent, latents), 1, 1);
    x = run_middle(ctx, &flow, &h->middle, x);
    for (int i = 0; i < shape->levels; i++) {
        x = run_blocks(ctx, &flow, &h->levels[i], x);
        if (i + 1 < shape->levels)
            x = tl_flow_enlarge(ctx, &flow, h->levels[i].resample, x, side << (i + 1));
        x = tl_scope_return(ctx, scope, x);
    }

    x = norm_and_convolve(ctx, &flow, h->norm, h->last, x);
    return tl_scope_return(ctx, scope, TL_OP("squeeze.dim", TL_T(x), TL_I(3)));
}

const tl_net_parameter *tl_vae_last_layer(const tl_net *vae)
{
    return &vae->parameters[((const autoencoder *)vae->layers)->decoder.last.weight];
}
