#include "nowcast/prediff/cuboid.h"

#include "nowcast/prediff/fused.h"

#include <math.h>

typedef struct {
    tl_cuboids cuboids;
    int64_t counts[3]; /* of cuboids, along each axis */
    int64_t channels, heads;
    size_t table; /* the parameter with a bias for each offset between two cells */
    tl_affine norm, qkv, project, mlp_norm, expand, contract;
    ts_tensor *masks[TS_CUDA + 1]; /* of shifted cuboids: made at the first use, whose scope they outlive */
} layer;

struct tl_stack {
    layer *layers;
    int count;
};

static void free_masks(void *object)
{
    layer *l = object;
    for (size_t i = 0; i < TL_COUNT(l->masks); i++)
        ts_free(l->masks[i]);
}

tl_stack *tl_declare_stack(tl_ctx *ctx, tl_net *net, const char *name, const tl_pattern *pattern,
                           int channels, int heads)
{
    tl_stack *stack = TL_NEW(ctx, tl_stack, 1);
    *stack = (tl_stack){.layers = TL_NEW(ctx, layer, (size_t)pattern->count), .count = pattern->count};
    int64_t c = channels;
    for (int i = 0; i < pattern->count; i++) {
        layer *l = tl_own(ctx, &stack->layers[i], free_masks);
        *l = (layer){.cuboids = pattern->layers[i], .channels = c, .heads = heads};
        for (int a = 0; a < 3; a++)
            l->counts[a] = tl_divide_up(l->cuboids.volume[a], l->cuboids.size[a]);

        const char *attention = tl_format(ctx, "%s.attn_l.%d", name, i);
        l->table =
            tl_declare_parameter(ctx, net, tl_format(ctx, "%s.relative_position_bias_table", attention),
                                 TL_SHAPE(tl_cuboid_offsets(&l->cuboids), heads), 0, 0.02);
        l->norm = tl_declare_norm(ctx, net, attention, "norm", c);
        l->qkv = tl_declare_product(ctx, net, attention, "qkv", TL_INIT_UNBIASED, TL_SHAPE(3 * c, c));
        l->project = tl_declare_product(ctx, net, attention, "proj", TL_INIT_ZERO, TL_SHAPE(c, c));

        const char *mlp = tl_format(ctx, "%s.ffn_l.%d", name, i);
        l->mlp_norm = tl_declare_norm(ctx, net, mlp, "layer_norm", c);
        l->expand = tl_declare_product(ctx, net, mlp, "ffn_1", TL_INIT_UNIT, TL_SHAPE(4 * c, c));
        l->contract = tl_declare_product(ctx, net, mlp, "ffn_2", TL_INIT_ZERO, TL_SHAPE(c, 4 * c));
    }
    return stack;
}

static int64_t padded(const layer *l, int axis)
{
    return l->counts[axis] * l->cuboids.size[axis];
}

static bool is_shifted(const layer *l)
{
    return l->cuboids.shift[0] || l->cuboids.shift[1] || l->cuboids.shift[2];
}

/* Adds zeros at the far ends, up to whole cuboids; with a sign of -1, takes them off. */
static tl_tensor pad(tl_ctx *ctx, const layer *l, tl_tensor x, int sign)
{
    int64_t more[3];
    for (int a = 0; a < 3; a++)
        more[a] = sign * (padded(l, a) - l->cuboids.volume[a]);
    if (!more[0] && !more[1] && !more[2])
        return x;
    return TL_OP("constant_pad_nd", TL_T(x), TL_INTS(0, 0, 0, more[2], 0, more[1], 0, more[0]));
}

static tl_tensor roll(tl_ctx *ctx, const layer *l, tl_tensor x, int64_t sign)
{
    const int *shift = l->cuboids.shift;
    if (!is_shifted(l))
        return x;
    return TL_OP("roll", TL_T(x), TL_INTS(sign * shift[0], sign * shift[1], sign * shift[2]),
                 TL_INTS(1, 2, 3));
}

/* [n, padded volume..., channel] to [n, cuboid, head, cell, channel of the head]. */
static tl_tensor cut(tl_ctx *ctx, const layer *l, tl_tensor x)
{
    const int *size = l->cuboids.size;
    const int64_t *count = l->counts, n = tl_size(ctx, x, 0), each = l->channels / l->heads;
    if (l->cuboids.dilated) {
        x = tl_reshape(ctx, x,
                       TL_SHAPE(n, size[0], count[0], size[1], count[1], size[2], count[2], l->heads, each));
        x = TL_PERMUTE(x, 0, 2, 4, 6, 7, 1, 3, 5, 8);
    } else {
        x = tl_reshape(ctx, x,
                       TL_SHAPE(n, count[0], size[0], count[1], size[1], count[2], size[2], l->heads, each));
        x = TL_PERMUTE(x, 0, 1, 3, 5, 7, 2, 4, 6, 8);
    }
    return tl_reshape(ctx, x, TL_SHAPE(n, -1, l->heads, tl_cuboid_cells(&l->cuboids), each));
}

static tl_tensor join(tl_ctx *ctx, const layer *l, tl_tensor x)
{
    const int *size = l->cuboids.size;
    const int64_t *count = l->counts, n = tl_size(ctx, x, 0);
    x = tl_reshape(ctx, x,
                   TL_SHAPE(n, count[0], count[1], count[2], l->heads, size[0], size[1], size[2], -1));
    x = l->cuboids.dilated ? TL_PERMUTE(x, 0, 5, 1, 6, 2, 7, 3, 4, 8)
                           : TL_PERMUTE(x, 0, 1, 5, 2, 6, 3, 7, 4, 8);
    return tl_reshape(ctx, x, TL_SHAPE(n, padded(l, 0), padded(l, 1), padded(l, 2), l->channels));
}

/* [head, key, query]. Along each axis, key j and query i take entry i - j + size - 1 of the table, so the
 * rows are windows that slide back over it. Their gradient needs no atomic sums, as that of an index would.
 */
static tl_tensor position_bias(tl_ctx *ctx, const tl_flow *flow, const layer *l)
{
    const int64_t t = l->cuboids.size[0], h = l->cuboids.size[1], w = l->cuboids.size[2];
    tl_tensor bias = tl_transpose(ctx, tl_flow_parameter(flow, l->table));
    bias = tl_reshape(ctx, bias, TL_SHAPE(l->heads, 2 * t - 1, 2 * h - 1, 2 * w - 1));
    for (int a = 0; a < 3; a++)
        bias = TL_OP("unfold", TL_T(bias), TL_I(a + 1), TL_I(l->cuboids.size[a]), TL_I(1));
    bias = TL_OP("flip", TL_T(bias), TL_INTS(1, 2, 3));
    return tl_reshape(ctx, bias, TL_SHAPE(l->heads, t * h * w, t * h * w));
}

/* A bit for each axis along which the roll has brought this cell from the other end. */
static float wrapped_axes(const layer *l, int64_t cuboid, int64_t cell)
{
    int bits = 0;
    for (int a = 2; a >= 0; a--) {
        int64_t size = l->cuboids.size[a], at = cuboid % l->counts[a] * size + cell % size;
        bits = 2 * bits + (at >= padded(l, a) - l->cuboids.shift[a]);
        cuboid /= l->counts[a];
        cell /= size;
    }
    return (float)bits;
}

/* [cuboid, 1, cell, cell]: minus infinity between cells that only the roll has made neighbours. */
static tl_tensor shift_mask(tl_ctx *ctx, layer *l, ts_device device)
{
    if (!l->masks[device]) {
        int64_t cuboids = l->counts[0] * l->counts[1] * l->counts[2], cells = tl_cuboid_cells(&l->cuboids);
        float *bits = TL_NEW(ctx, float, (size_t)(cuboids * cells));
        for (int64_t i = 0; i < cuboids * cells; i++)
            bits[i] = wrapped_axes(l, i / cells, i % cells);
        tl_tensor rows = tl_from_floats(ctx, bits, device, TL_SHAPE(cuboids, 1, cells, 1));
        tl_tensor together = TL_OP("eq.Tensor", TL_T(rows), TL_T(TL_OP("mT", TL_T(rows))));
        ts_arg mask = TL_T(TL_OP("log", TL_T(tl_cast(ctx, together, TS_FLOAT32))));
        if (!tl_require(ctx, ts_share(mask.as.tensor, &l->masks[device]), "%s", ts_error()))
            return (tl_tensor){0};
    }
    return TL_OP("alias", (ts_arg){.kind = TS_TENSOR, .as.tensor = l->masks[device]});
}

/* [head, key, query], and with shifted cuboids one for each. */
static tl_tensor logit_bias(tl_ctx *ctx, const tl_flow *flow, layer *l)
{
    tl_tensor bias = position_bias(ctx, flow, l);
    return is_shifted(l) ? tl_add(ctx, bias, shift_mask(ctx, l, flow->pass.on.device)) : bias;
}

/* [1, cuboid, 1, cell, 1]: the cells of the volume, numbered from 1 and cut into cuboids. Padding is 0. */
static tl_tensor places_of_cells(tl_ctx *ctx, const layer *l)
{
    const int *volume = l->cuboids.volume;
    size_t count = (size_t)volume[0] * (size_t)volume[1] * (size_t)volume[2];
    float *numbers = TL_NEW(ctx, float, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = (float)(i + 1);

    layer one_channel = *l;
    one_channel.channels = one_channel.heads = 1;
    tl_tensor places = tl_from_floats(ctx, numbers, TS_CPU, TL_SHAPE(1, volume[0], volume[1], volume[2], 1));
    return cut(ctx, &one_channel, roll(ctx, l, pad(ctx, l, places, 1), -1));
}

/* The kernel finds the cells of each cuboid where they are, so nothing is rearranged. */
static tl_tensor attend_fused(tl_ctx *ctx, const tl_flow *flow, layer *l, tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor qkv = tl_fused_linear(ctx, flow, (tl_fused_layer){.layer = l->qkv, .norm = &l->norm}, x);
    tl_tensor h =
        tl_fused_attend(ctx, flow, qkv, places_of_cells(ctx, l), logit_bias(ctx, flow, l), l->heads);
    h = tl_fused_linear(ctx, flow, (tl_fused_layer){.layer = l->project, .residual = x}, h);
    return tl_scope_return(ctx, scope, h);
}

/* The zeros of padding are attended to, as in the released networks. */
static tl_tensor attend(tl_ctx *ctx, tl_flow *flow, layer *l, tl_tensor x)
{
    if (tl_fused_applies(flow) &&
        tl_fused_takes_cuboids(tl_cuboid_cells(&l->cuboids), l->channels / l->heads))
        return attend_fused(ctx, flow, l, x);

    tl_scope scope = tl_scope_open(ctx);
    tl_tensor h = roll(ctx, l, pad(ctx, l, tl_flow_layer_norm(ctx, flow, l->norm, x), 1), -1);

    tl_tensor qkv[3];
    for (int i = 0; i < 3; i++) {
        tl_scope part = tl_scope_open(ctx);
        tl_tensor weight =
            tl_narrow(ctx, tl_flow_parameter(flow, l->qkv.weight), 0, i * l->channels, l->channels);
        if (i == 0)
            weight = tl_scale(ctx, weight, sqrt((double)l->heads / (double)l->channels));
        qkv[i] =
            tl_scope_return(ctx, part, cut(ctx, l, tl_flow_product(ctx, flow, h, weight, (tl_tensor){0})));
    }

    h = join(ctx, l, tl_flow_attend(ctx, flow, qkv[0], qkv[1], qkv[2], logit_bias(ctx, flow, l)));
    h = tl_flow_linear(ctx, flow, l->project, pad(ctx, l, roll(ctx, l, h, 1), -1));
    return tl_scope_return(ctx, scope, tl_add(ctx, x, tl_flow_dropout(ctx, flow, h)));
}

static tl_tensor feed_forward(tl_ctx *ctx, tl_flow *flow, const layer *l, tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    if (tl_fused_applies(flow)) {
        tl_tensor wide =
            tl_fused_linear(ctx, flow, (tl_fused_layer){.layer = l->expand, .norm = &l->mlp_norm}, x);
        tl_fused_layer contract = {.layer = l->contract, .gelu = true, .residual = x};
        return tl_scope_return(ctx, scope, tl_fused_linear(ctx, flow, contract, wide));
    }

    tl_tensor h = tl_flow_linear(ctx, flow, l->expand, tl_flow_layer_norm(ctx, flow, l->mlp_norm, x));
    h = tl_flow_dropout(ctx, flow, TL_OP("gelu", TL_T(h)));
    h = tl_flow_dropout(ctx, flow, tl_flow_linear(ctx, flow, l->contract, h));
    return tl_scope_return(ctx, scope, tl_add(ctx, x, h));
}

tl_tensor tl_flow_stack(tl_ctx *ctx, tl_flow *flow, tl_stack *stack, tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    for (layer *l = stack->layers; l < stack->layers + stack->count; l++)
        x = tl_scope_return(ctx, scope, feed_forward(ctx, flow, l, attend(ctx, flow, l, x)));
    return x;
}
