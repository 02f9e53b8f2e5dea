#include "nowcast/evolution/network.h"

#include "nowcast/domain.h"
#include "nowcast/evolution/bands.h"
#include "nowcast/evolution/features.h"
#include "nowcast/evolution/roots.h"
#include "nowcast/prediff/layers.h"

enum { CENTRE, SPREAD, FIRST_BAND, OUTPUTS = FIRST_BAND + TL_BANDS };

typedef struct {
    int count;
    tl_affine *layers;
} perceptron;

tl_net *tl_evolution_declare(tl_ctx *ctx, int channels, int depth)
{
    perceptron *p = TL_NEW(ctx, perceptron, 1);
    *p = (perceptron){.count = depth + 1, .layers = TL_NEW(ctx, tl_affine, (size_t)depth + 1)};
    tl_net *net = TL_NEW(ctx, tl_net, 1);
    net->layers = p;

    for (int i = 0; i < depth; i++)
        p->layers[i] = tl_declare_product(ctx, net, "hidden", tl_format(ctx, "%d", i), TL_INIT_PLAIN,
                                          TL_SHAPE(channels, i == 0 ? TL_FEATURES : channels));
    p->layers[depth] = tl_declare_product(ctx, net, "", "head", TL_INIT_ZERO, TL_SHAPE(OUTPUTS, channels));
    return net;
}

tl_tensor tl_evolution_evaluate(tl_ctx *ctx, const tl_net *net, tl_pass pass, tl_tensor features)
{
    const perceptron *p = net->layers;
    tl_flow flow = {.net = net, .pass = pass};
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor x = tl_flow_linear(ctx, &flow, p->layers[0], features);
    for (int i = 1; i < p->count; i++)
        x = tl_flow_linear(ctx, &flow, p->layers[i], tl_silu(ctx, x));

    /* The network gives only the centre's departure from extrapolation. */
    tl_tensor extrapolated =
        TL_OP("constant_pad_nd", TL_T(tl_narrow(ctx, features, -1, 0, 1)), TL_INTS(0, OUTPUTS - 1));
    return tl_scope_return(ctx, scope, tl_add(ctx, x, extrapolated));
}

tl_distribution tl_evolution_distribution(tl_ctx *ctx, tl_tensor outputs)
{
    /* Untrained, the spread is about an eighth, and all bands have the same weight. */
    tl_tensor planes = TL_OP("contiguous", TL_T(TL_PERMUTE(outputs, 0, 3, 1, 2)));
    tl_tensor raw_spread = TL_OP("sub.Scalar", TL_T(tl_narrow(ctx, planes, 1, SPREAD, 1)), TL_R(1));
    tl_tensor log_shares =
        TL_OP("log_softmax.int", TL_T(tl_narrow(ctx, planes, 1, FIRST_BAND, TL_BANDS)), TL_I(1));
    return (tl_distribution){.centre = tl_narrow(ctx, planes, 1, CENTRE, 1),
                             .spread = tl_scale(ctx, TL_OP("softplus", TL_T(raw_spread)), 0.4),
                             .weights = TL_OP("exp", TL_T(tl_scale(ctx, log_shares, 0.5)))};
}

tl_tensor tl_evolution_value(tl_ctx *ctx, tl_echo echo, tl_distribution distribution, tl_tensor z)
{
    tl_root_scale scale = tl_roots_scale(echo);
    float highest = tl_roots_of(scale, tl_value_of(echo, INFINITY));
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor x = TL_OP("addcmul", TL_T(distribution.centre), TL_T(distribution.spread), TL_T(z));
    x = TL_OP("hardtanh", TL_T(x), TL_R(0), TL_R(highest));
    for (int i = 0; i < scale.squarings; i++)
        x = TL_OP("square", TL_T(x));
    return tl_scope_return(ctx, scope, scale.unit == 1 ? x : tl_scale(ctx, x, scale.unit));
}
