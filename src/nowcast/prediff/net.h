/* net.h: one network of a nowcaster, as the list of its parameters. */
#pragma once
#include "kernels/workspace.h"
#include "nowcast/prediff/shape.h"

/* A parameter, with the name and the shape that it has in the released state dictionaries. */
typedef struct {
    const char *name;
    int rank;
    int64_t shape[5];
    float start, deviation; /* the mean and the standard deviation of its initial values */
    tl_tensor tensor;       /* contiguous float32; the owner of the network sets it */
} tl_net_parameter;

static inline int64_t tl_net_parameter_size(const tl_net_parameter *parameter)
{
    int64_t size = 1;
    for (int axis = 0; axis < parameter->rank; axis++)
        size *= parameter->shape[axis];
    return size;
}

typedef struct {
    tl_net_kind kind; /* only a network of PreDiff has this and the shape */
    const tl_prediff_shape *shape;
    tl_net_parameter *parameters;
    size_t n_parameters, capacity;
    void *layers; /* which only the file of its kind knows */
} tl_net;

/* How a network is evaluated. */
typedef struct {
    tl_placement on;      /* products and convolutions are in on.products */
    const uint64_t *keys; /* [sample], on the host, on which alone its dropout depends; NULL for no dropout */
    bool forward_only;    /* no gradient will be asked for, so a CPU may use its own kernels */
} tl_pass;
