/* parameters.h: the list of a model's parameters, and how its layers declare them under Anemoi's names. */
#pragma once
#include "graph/graph.h"
#include "kernels/rows.h"

/* An axis of a parameter that has an entry for each variable. */
typedef enum { TL_NO_VARIABLES, TL_INPUT_COLUMNS, TL_OUTPUT_ROWS } tl_variable_axis;

/* Parameters that have a learning rate of their own, since they must learn faster in a new setting. */
typedef enum {
    TL_ORDINARY,
    TL_LEARNED,    /* the learned rows of nodes and edges, on a new graph */
    TL_EDGE_LAYER, /* the layers that read edges, on a new graph */
    TL_ATTENTION,  /* queries and keys, on a new graph */
    TL_NOISE_GAIN, /* what lets the noise in, in a new ensemble */
    TL_GROUPS
} tl_group;

typedef struct {
    const char *name;
    int rank;
    int64_t shape[2];    /* the second is 1 for a vector */
    int64_t fan_in;      /* of a linear layer's weight or bias, else 0 */
    float start;         /* the initial value where there is no fan-in */
    tl_set set;          /* the edges or nodes that its rows belong to, else TL_SETS */
    tl_weights *weights; /* float32 */
    tl_variable_axis axis;
    tl_group group;
    bool adaptable; /* LoRA adapts it: it is a large matrix of a block */
    size_t domain;  /* of learned rows, in a network */
    int depth;      /* of the first stage that reads it */
    bool joined;    /* it lies right behind its counterpart in the layer before, so one product serves both */
    bool fixed;     /* the run carries it along, and does not train it whatever the recipe says */
    bool trained;
    int64_t gradient_start, gradient_end; /* in bytes of the network's; both cover a joined pair */
} tl_parameter;

static inline size_t tl_parameter_size(const tl_parameter *parameter)
{
    return (size_t)(parameter->shape[0] * parameter->shape[1]);
}

typedef struct {
    tl_parameter *items;
    size_t count, capacity;
} tl_parameter_list;

/* A place in the tree of modules, such as "encoder.proc". */
typedef struct {
    tl_ctx *ctx;
    tl_parameter_list *list;
    const char *prefix; /* empty, or ending in a dot */
    int depth;
} tl_namespace;

tl_namespace tl_namespace_child(tl_namespace parent, const char *name);

/* Appends a parameter. Its name and depth come from the namespace, and its rank from the shape, whose second
 * entry is 0 for a vector. The result is valid until the next declaration. */
tl_parameter *tl_parameter_declare(tl_namespace in, const char *name, tl_parameter parameter);

typedef struct {
    int64_t out, in;
    bool without_bias;
    bool adaptable, joined;
    tl_group group;
    tl_variable_axis axis;
} tl_linear_shape;

/* Declares <name>.weight and <name>.bias. */
void tl_parameter_declare_linear(tl_namespace in, const char *name, tl_layer *layer, tl_linear_shape shape);
/* The same for a norm, whose weight starts as 1 and whose bias as 0. */
void tl_parameter_declare_norm(tl_namespace in, const char *name, tl_layer *layer, int64_t width, bool bias);
