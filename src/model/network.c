#include "model/network.h"

#include "base/ops.h"
#include "base/random.h"
#include "model/constants.h"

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

/* The joined parameter that lies right behind this one, or NULL. It is the next of the same rank, since a
 * layer's bias comes between the weights of a pair. */
static tl_parameter *partner_of(const tl_network *network, tl_parameter *p)
{
    const tl_parameter *end = network->parameters + network->n_parameters;
    tl_parameter *next = p + 1;
    if (next < end && next->rank != p->rank)
        next++;
    bool is_partner = p->fan_in > 0 && next < end && next->joined && next->rank == p->rank;
    return is_partner ? next : NULL;
}

/* Gives memory to one parameter, or to a joined pair. A pair has gradients if either of them is trained. */
static void place_together(tl_ctx *ctx, tl_network *network, tl_parameter *const *parameters, int64_t count)
{
    const tl_parameter *first = parameters[0];
    int64_t rows = first->rank > 1 ? first->shape[0] : 1, columns = first->shape[first->rank - 1];
    bool trained = first->trained || parameters[count - 1]->trained;
    int64_t start = network->gradients.used.kept;
    tl_matrix values = tl_take(&network->values, count * rows, columns, TS_FLOAT32, true),
              gradients = tl_take(&network->gradients, count * rows, trained ? columns : 0, TS_FLOAT32, true);
    int64_t end = network->gradients.used.kept;

    /* The padding is zeroed too, since it is summed over the ranks. */
    tl_clear(&network->gradients,
             tl_float_matrix(gradients.data, (end - start) / TL_ALIGNMENT, TL_ALIGNMENT / 4));
    for (int64_t i = 0; i < count; i++) {
        tl_parameter *p = parameters[i];
        p->gradient_start = start;
        p->gradient_end = end;
        *p->weights = (tl_weights){.value = tl_rows(values, i * rows, rows),
                                   .gradient = tl_rows(gradients, i * rows, rows)};
        if (tl_live(&network->values))
            p->weights->tensor =
                tl_reshape(ctx, tl_view(&network->values, p->weights->value), (tl_shape){p->shape, p->rank});
    }
}

static void arrange(tl_ctx *ctx, tl_network *network)
{
    for (tl_parameter *p = network->parameters; p < network->parameters + network->n_parameters; p++) {
        if (p->joined)
            continue;
        tl_parameter *pair[] = {p, partner_of(network, p)};
        place_together(ctx, network, pair, pair[1] ? 2 : 1);
    }

    /* The models of further domains get the weights of the first, apart from their learned rows. */
    for (size_t d = 1; d < network->n_models; d++) {
        const tl_model *model = network->models[d];
        for (size_t p = 0; p < model->n_parameters; p++)
            if (model->parameters[p].set == TL_SETS)
                *model->parameters[p].weights = *network->models[0]->parameters[p].weights;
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
        tl_constants_upload(ctx, network->models[d], network->values.on);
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
