#include "nowcast/prediff/nets.h"

tl_net *tl_net_declare(tl_ctx *ctx, tl_net_kind kind, const tl_prediff_shape *shape)
{
    tl_prediff_shape_check(ctx, kind, shape);
    if (!tl_ok(ctx))
        return NULL;

    tl_net *net = TL_NEW(ctx, tl_net, 1);
    *net = (tl_net){.kind = kind, .shape = shape};
    if (kind == TL_VAE)
        tl_vae_declare(ctx, net);
    else if (kind == TL_DISCRIMINATOR)
        tl_discriminator_declare(ctx, net);
    else
        tl_unet_declare(ctx, net);
    return tl_ok(ctx) ? net : NULL;
}

size_t tl_net_size(const tl_net *net)
{
    size_t size = 0;
    for (size_t p = 0; p < net->n_parameters; p++)
        size += (size_t)tl_net_parameter_size(&net->parameters[p]);
    return size;
}
