#include "model/parameters.h"

tl_namespace tl_namespace_child(tl_namespace parent, const char *name)
{
    tl_namespace child = parent;
    child.prefix = tl_format(parent.ctx, "%s%s.", parent.prefix, name);
    return child;
}

tl_parameter *tl_parameter_declare(tl_namespace in, const char *name, tl_parameter parameter)
{
    tl_parameter_list *list = in.list;
    list->items = tl_make_room(in.ctx, list->items, &list->capacity, list->count, sizeof *list->items);

    parameter.name = tl_format(in.ctx, "%s%s", in.prefix, name);
    parameter.depth = in.depth;
    parameter.set = TL_SETS;
    parameter.rank = parameter.shape[1] > 0 ? 2 : 1;
    parameter.shape[1] = TL_MAX(parameter.shape[1], 1);
    list->items[list->count] = parameter;
    return &list->items[list->count++];
}

void tl_parameter_declare_linear(tl_namespace in, const char *name, tl_layer *layer, tl_linear_shape shape)
{
    tl_namespace own = tl_namespace_child(in, name);
    tl_parameter common = {.fan_in = shape.in, .group = shape.group, .joined = shape.joined};

    tl_parameter weight = common;
    weight.weights = &layer->weight;
    weight.shape[0] = shape.out;
    weight.shape[1] = shape.in;
    weight.axis = shape.axis;
    weight.adaptable = shape.adaptable;
    tl_parameter_declare(own, "weight", weight);
    if (shape.without_bias)
        return;

    tl_parameter bias = common;
    bias.weights = &layer->bias;
    bias.shape[0] = shape.out;
    bias.axis = shape.axis == TL_OUTPUT_ROWS ? TL_OUTPUT_ROWS : TL_NO_VARIABLES;
    tl_parameter_declare(own, "bias", bias);
}

void tl_parameter_declare_norm(tl_namespace in, const char *name, tl_layer *layer, int64_t width, bool bias)
{
    tl_namespace own = tl_namespace_child(in, name);
    tl_parameter_declare(own, "weight",
                         (tl_parameter){.shape = {width}, .start = 1, .weights = &layer->weight});
    if (bias)
        tl_parameter_declare(own, "bias", (tl_parameter){.shape = {width}, .weights = &layer->bias});
}
