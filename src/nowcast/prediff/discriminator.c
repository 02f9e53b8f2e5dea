#include "nowcast/prediff/discriminator.h"

#include "nowcast/prediff/layers.h"

enum { MOST_HALVINGS = 3 };

typedef struct {
    int halvings;
    tl_affine convs[MOST_HALVINGS + 2], norms[MOST_HALVINGS + 1]; /* the first convolution has no norm */
} patch_gan;

/* `index` is the layer's place in the released nn.Sequential, which counts norms and activations too. */
static tl_affine declare_conv(tl_ctx *ctx, tl_net *net, int index, int in, int out, tl_initialiser start)
{
    tl_affine conv =
        tl_declare_product(ctx, net, "main", tl_format(ctx, "%d", index), start, TL_SHAPE(out, in, 4, 4));
    net->parameters[conv.weight].deviation = 0.02F;
    return conv;
}

void tl_discriminator_declare(tl_ctx *ctx, tl_net *net)
{
    patch_gan *gan = TL_NEW(ctx, patch_gan, 1);
    gan->halvings = MOST_HALVINGS;
    while (net->shape->crop >> gan->halvings < 3) /* the last two convolutions take off a cell each */
        gan->halvings--;

    int width = net->shape->vae.discriminator_channels;
    gan->convs[0] = declare_conv(ctx, net, 0, 1, width, TL_INIT_PLAIN);
    for (int i = 1; i <= gan->halvings; i++) {
        gan->convs[i] = declare_conv(ctx, net, 3 * i - 1, width, 2 * width, TL_INIT_UNBIASED);
        gan->norms[i] = tl_declare_norm(ctx, net, "main", tl_format(ctx, "%d", 3 * i), 2 * (int64_t)width);
        net->parameters[gan->norms[i].weight].deviation = 0.02F;
        width *= 2;
    }
    gan->convs[gan->halvings + 1] = declare_conv(ctx, net, 3 * gan->halvings + 2, width, 1, TL_INIT_PLAIN);
    net->layers = gan;
}

tl_tensor tl_discriminate(tl_ctx *ctx, const tl_net *discriminator, tl_pass pass, tl_tensor frames)
{
    if (!tl_ok(ctx))
        return (tl_tensor){0};
    const patch_gan *gan = discriminator->layers;
    tl_flow flow = {.net = discriminator, .pass = pass};
    tl_scope scope = tl_scope_open(ctx);
    tl_samples_in(ctx, "the frames", frames,
                  TL_SHAPE(discriminator->shape->crop, discriminator->shape->crop));

    tl_tensor x = TL_OP("unsqueeze", TL_T(frames), TL_I(3));
    for (int i = 0; i <= gan->halvings; i++) {
        x = tl_flow_convolve(ctx, &flow, gan->convs[i], x, i < gan->halvings ? 2 : 1, 1);
        if (i > 0)
            x = tl_flow_group_norm(ctx, &flow,
                                   (tl_group_norm){.layer = gan->norms[i], .groups = 1, .epsilon = 1e-5}, x);
        x = tl_scope_return(ctx, scope, TL_OP("leaky_relu", TL_T(x), TL_R(0.2)));
    }
    x = tl_flow_convolve(ctx, &flow, gan->convs[gan->halvings + 1], x, 1, 1);
    return tl_scope_return(ctx, scope, TL_OP("flatten.using_ints", TL_T(x), TL_I(1)));
}
