/* The reference field as an input. anemoi-models 0.12 to 0.19 have the key condition_on_residual, and fail in
 * their forward pass if it is on, so an export says the same in other ways. Declared in parts.h.
 *
 * Without truncation the reference is the latest state, whose weights take in those of the reference. With
 * truncation, a last pre-processor puts the truncated state in front of the others, as one more input time.
 * It consists of Anemoi's and PyTorch's own modules, and no config can build it. */
#include "export/parts.h"

bool tl_export_has_truncated_state(const tl_model_config *config)
{
    return config->reference_input && config->truncation > 0;
}

int64_t tl_export_columns(const tl_model_config *config, const tl_parameter *parameter)
{
    if (parameter->axis != TL_INPUT_COLUMNS)
        return parameter->shape[1];
    return parameter->shape[1] - tl_model_reference_inputs(config) +
           (tl_export_has_truncated_state(config) ? config->variables.n_inputs : 0);
}

const float *tl_export_move_reference(tl_ctx *ctx, const tl_model_config *config,
                                      const tl_parameter *parameter, int which, const float *values)
{
    if (!values || !config->reference_input || parameter->axis != TL_INPUT_COLUMNS)
        return values;

    const tl_variables *variables = &config->variables;
    const int64_t *places =
        tl_weight_order(ctx, variables->items, variables->n_inputs, 1) + variables->n_forcings;
    bool as_state = tl_export_has_truncated_state(config);
    int64_t width = tl_export_columns(config, parameter), reference = tl_model_reference_inputs(config),
            states = (int64_t)config->input_times * variables->n_inputs,
            features = parameter->shape[1] - states - reference;
    int64_t first_state = as_state ? variables->n_inputs : 0,
            receiver = as_state ? 0 : states - variables->n_inputs;

    float *moved = TL_NEW(ctx, float, (size_t)(parameter->shape[0] * width));
    for (int64_t r = 0; r < parameter->shape[0]; r++) {
        const float *from = values + r * parameter->shape[1];
        float *to = moved + r * width;
        memcpy(to + first_state, from, (size_t)states * sizeof *to);
        memcpy(to + first_state + states, from + states + reference, (size_t)features * sizeof *to);
        /* Two weights on one input have the same gradient, so the state's moments stand for their sum. */
        for (int64_t c = 0; (as_state || which == TL_WEIGHTS) && c < reference; c++)
            to[receiver + places[c]] += from[states + c];
    }
    return moved;
}

/* A way of the truncation, whose sources start at `first_source`. Its targets are followed by `count` more,
 * which copy the sources from `first_copied` on. */
typedef struct {
    const tl_edges *way;
    size_t first_source, targets, first_copied, count;
} extension;

static tl_edges extended(tl_ctx *ctx, extension by)
{
    tl_edges edges = tl_weights_new(ctx, by.way->count + by.count);
    for (size_t e = 0; e < by.way->count; e++)
        tl_weights_add(&edges, (int32_t)by.first_source + by.way->source[e], by.way->target[e],
                       by.way->features[e]);
    for (size_t i = 0; i < by.count; i++)
        tl_weights_add(&edges, (int32_t)(by.first_copied + i), (int32_t)(by.targets + i), 1);
    return edges;
}

/* Gives [batch, ...] the three axes of a batch of states that come before the variables. */
static void add_reshape(tl_ctx *ctx, tl_object *sequence, int times, size_t points)
{
    tl_module_append(ctx, sequence, TL_PY_RESULT("torch.nn.Flatten", TL_LITERAL("1"), TL_LITERAL("-2")));
    tl_module_append(
        ctx, sequence,
        TL_PY_RESULT("torch.nn.Unflatten", TL_LITERAL("1"),
                     TL_PY_TUPLE(TL_LITERAL("%d", times), TL_LITERAL("1"), TL_LITERAL("%zu", points))));
}

/* The states of all times pass through a TruncatedConnection as one long field. */
tl_object *tl_export_truncated_state(tl_ctx *ctx, const tl_exporter *e)
{
    const tl_graph *graph = &e->hetero->graph;
    int times = e->config->input_times;
    size_t points = graph->points.count, coarse = graph->truncation.nodes, all = (size_t)times * points;

    tl_edges *ways = TL_NEW(ctx, tl_edges, TL_WAYS);
    ways[TL_TO_COARSE] =
        extended(ctx, (extension){&graph->truncation.ways[TL_TO_COARSE], .first_source = all - points,
                                  .targets = coarse, .count = all});
    ways[TL_TO_POINTS] = extended(ctx, (extension){&graph->truncation.ways[TL_TO_POINTS], .targets = points,
                                                   .first_copied = coarse, .count = all});
    const size_t counts[] = {all, coarse + all, points + all};

    tl_object *sequence = tl_module(ctx, "torch.nn.Sequential", NULL);
    add_reshape(ctx, sequence, 1, all);
    tl_module_append(ctx, sequence, tl_hetero_chain(ctx, ways, counts));
    add_reshape(ctx, sequence, times + 1, points);

    /* Anemoi's MLP runs any sequence, and accepts the keyword arguments that a pre-processor is given. */
    tl_object *module =
        tl_module(ctx, "anemoi.models.layers.mlp.MLP", tl_template(ctx, "{'layer_norm': null}"));
    tl_module_add(ctx, module, "mlp", sequence);
    return module;
}
