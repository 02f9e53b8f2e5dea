#include "model/network.h"

#include "base/ops.h"
#include "base/random.h"

const char *tl_graph_prefix(tl_ctx *ctx, const tl_graph *graph)
{
    return graph->domain ? tl_format(ctx, "domains.%s.", graph->domain) : "";
}

tl_network *tl_network_declare(tl_ctx *ctx, const tl_model_config *config, const tl_graph *graphs,
                               size_t count)
{
    if (!tl_ok(ctx) || count == 0)
        return NULL;
    tl_network *network = TL_NEW(ctx, tl_network, 1);
    *network = (tl_network){config, graphs, TL_NEW(ctx, tl_model *, count), .n_models = count};
    for (size_t d = 0; d < count; d++) {
        const tl_model *model = network->models[d] = tl_model_declare(ctx, config, &graphs[d]);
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

/* The parameter that lies right behind this one, or NULL. */
static tl_parameter *partner_of(const tl_network *network, tl_parameter *p)
{
    tl_parameter *next =
        p + (p + 1 < network->parameters + network->n_parameters && p[1].rank != p->rank ? 2 : 1);
    return p->fan_in > 0 && !p->joined && next < network->parameters + network->n_parameters &&
                   next->joined && next->rank == p->rank
               ? next
               : NULL;
}

static void arrange(tl_ctx *ctx, tl_network *network)
{
    for (tl_parameter *p = network->parameters; p < network->parameters + network->n_parameters; p++) {
        if (p->joined)
            continue;
        tl_parameter *both[] = {p, partner_of(network, p)};
        int64_t start = network->gradients.used.kept;
        int64_t count = both[1] ? 2 : 1, rows = p->rank > 1 ? p->shape[0] : 1,
                columns = p->shape[p->rank - 1];
        bool trained = p->trained || (both[1] && both[1]->trained);
        tl_matrix values = tl_take(&network->values, count * rows, columns, TS_FLOAT32, true),
                  gradients =
                      tl_take(&network->gradients, count * rows, trained ? columns : 0, TS_FLOAT32, true);
        /* The padding too, which is summed over the ranks. */
        tl_clear(&network->gradients,
                 tl_float_matrix(gradients.data, (network->gradients.used.kept - start) / TL_ALIGNMENT,
                                 TL_ALIGNMENT / 4));
        for (int64_t i = 0; i < count; i++) {
            both[i]->gradient_start = start;
            both[i]->gradient_end = network->gradients.used.kept;
            tl_weights *weights = both[i]->weights;
            *weights = (tl_weights){.value = tl_rows(values, i * rows, rows),
                                    .gradient = tl_rows(gradients, i * rows, rows)};
            if (tl_live(&network->values))
                weights->tensor =
                    tl_reshape(ctx, tl_view(&network->values, weights->value), (tl_shape){p->shape, p->rank});
        }
    }
    for (size_t d = 0; d < network->n_models; d++) {
        tl_model *model = network->models[d];
        model->lowest_trained = model->config->layers + 2;
        for (size_t p = 0; p < model->n_parameters; p++) {
            const tl_parameter *own = &model->parameters[p];
            if (own->set == TL_SETS)
                *own->weights = *network->models[0]->parameters[p].weights;
            if (tl_has(own->weights->gradient))
                model->lowest_trained = TL_MIN(model->lowest_trained, own->depth);
        }
    }
}

void tl_network_lay_out(tl_ctx *ctx, tl_network *network, tl_placement on)
{
    network->values = network->gradients = (tl_workspace){.ctx = ctx, .on = on};
    arrange(ctx, network);
}

void tl_network_place(tl_ctx *ctx, tl_network *network)
{
    tl_workspace_begin(&network->values);
    tl_workspace_begin(&network->gradients);
    arrange(ctx, network);
    for (size_t d = 0; tl_ok(ctx) && d < network->n_models; d++)
        tl_model_upload(ctx, network->models[d], network->values.on);
}

float *tl_initial_values(tl_ctx *ctx, const tl_parameter *parameter, size_t index, uint64_t seed)
{
    /* Streams from 0 upwards shuffle the samples. */
    tl_random random = tl_random_stream(seed, ~(uint64_t)index);
    float *values = TL_NEW(ctx, float, tl_parameter_size(parameter));
    double limit = parameter->fan_in > 0 ? 1 / sqrt((double)parameter->fan_in) : 0;
    for (size_t i = 0; i < tl_parameter_size(parameter); i++)
        values[i] = parameter->start + (float)tl_random_uniform(&random, -limit, limit);
    return values;
}

void tl_network_initialise(tl_ctx *ctx, tl_network *network, uint64_t seed)
{
    for (const tl_parameter *p = network->parameters;
         tl_ok(ctx) && p < network->parameters + network->n_parameters; p++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_copy(ctx, p->weights->tensor,
                tl_from_floats(ctx, tl_initial_values(ctx, p, (size_t)(p - network->parameters), seed),
                               TS_CPU, (tl_shape){p->shape, p->rank}));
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
