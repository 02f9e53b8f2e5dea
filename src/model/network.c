#include "model/network.h"

#include "base/ops.h"
#include "base/random.h"

const char *tl_graph_prefix(tl_ctx *ctx, const tl_graph *graph)
{
    return graph->domain ? tl_format(ctx, "domains.%s.", graph->domain) : "";
}

tl_network *tl_network_declare(tl_ctx *ctx, const tl_spec *spec, const tl_graph *graphs, size_t count)
{
    if (!tl_ok(ctx) || count == 0)
        return NULL;
    tl_network *network = TL_NEW(ctx, tl_network, 1);
    *network = (tl_network){spec, graphs, TL_NEW(ctx, tl_model *, count), count, NULL, 0};
    for (size_t d = 0; d < count; d++) {
        const tl_model *model = network->models[d] = tl_model_declare(ctx, spec, &graphs[d]);
        if (d == 0)
            network->parameters = TL_NEW(ctx, tl_parameter, model->n_parameters + count * TL_SETS);
        for (const tl_parameter *p = model->parameters; p < model->parameters + model->n_parameters; p++) {
            if (d > 0 && p->set == TL_SETS)
                continue;
            tl_parameter *listed = &network->parameters[network->n_parameters++];
            *listed = *p;
            listed->domain = d;
            if (p->set < TL_SETS)
                listed->name = tl_format(ctx, "%s%s", tl_graph_prefix(ctx, &graphs[d]), p->name);
        }
    }
    return network;
}

void tl_network_place(tl_ctx *ctx, tl_network *network, tl_placement placement)
{
    if (!tl_ok(ctx))
        return;
    for (const tl_parameter *p = network->parameters; p < network->parameters + network->n_parameters; p++) {
        *p->value = tl_empty(ctx, TS_FLOAT32, placement.device, (tl_shape){p->shape, p->rank});
        tl_require_gradient(ctx, *p->value, true);
    }
    for (size_t d = 0; d < network->n_models; d++) {
        tl_model *model = network->models[d];
        for (size_t p = 0; p < model->n_parameters; p++)
            if (model->parameters[p].set == TL_SETS)
                *model->parameters[p].value = *network->models[0]->parameters[p].value;
        tl_model_place(ctx, model, placement);
    }
}

void tl_network_initialise(tl_ctx *ctx, tl_network *network, uint64_t seed)
{
    for (size_t p = 0; tl_ok(ctx) && p < network->n_parameters; p++) {
        const tl_parameter *parameter = &network->parameters[p];
        tl_scope scope = tl_scope_open(ctx);
        /* Streams from 0 upwards shuffle the samples. */
        tl_random random = tl_random_stream(seed, ~(uint64_t)p);
        float *values = TL_NEW(ctx, float, tl_parameter_size(parameter));
        double limit = parameter->fan_in > 0 ? 1 / sqrt((double)parameter->fan_in) : 0;
        for (size_t i = 0; i < tl_parameter_size(parameter); i++)
            values[i] = parameter->start + (float)tl_random_uniform(&random, -limit, limit);
        tl_no_gradients(ctx);
        tl_copy(ctx, *parameter->value,
                tl_from_floats(ctx, values, TS_CPU, (tl_shape){parameter->shape, parameter->rank}));
        tl_scope_close(ctx, scope);
    }
}

size_t tl_network_size(const tl_network *network)
{
    size_t size = 0;
    for (size_t i = 0; i < network->n_parameters; i++)
        size += tl_parameter_size(&network->parameters[i]);
    return size;
}
