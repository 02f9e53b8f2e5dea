/* node.h: what a tape consists of, for its operations and for the code that replays it. */
#pragma once
#include "kernels/one_pass.h"
#include "tape/value.h"

typedef struct tl_stage tl_stage;

/* One pass over a stage, and where it has got to. */
typedef struct {
    tl_workspace *w;
    tl_stage *stage;
    int first, count;           /* the members that take part */
    bool keep;                  /* backward will read the values of this pass */
    const tl_tile *tile;        /* NULL before the first tile and after the last */
    int member;                 /* whose turn it is */
    tl_matrix destination;      /* of this member's result */
    tl_matrix edge_destination; /* of its result for the edges */
} tl_replay;

typedef struct {
    /* May be NULL. Gets the weights ready for a pass, in scratch. `passes` has TL_FORWARD and TL_BACKWARD. */
    void (*prepare)(tl_workspace *w, tl_value node, unsigned passes);
    void (*forward)(const tl_replay *at, tl_value node);
    /* Takes the node's gradient to its inputs and weights. It may overwrite that gradient. */
    void (*backward)(const tl_replay *at, tl_value node);
    /* May be NULL. After the last tile of a backward pass, adds what `prepare` set up to the gradients. */
    void (*finish)(tl_workspace *w, tl_value node);
    bool in_place; /* the result starts as the first input, and takes its memory if nothing else reads that */
    bool is_view;  /* the result is a part of the first input */
    bool reads_result;           /* backward reads the node's own value */
    bool stateless;              /* backward reads no value */
    bool last_input_is_residual; /* it is only added to the result, which may have its memory */
    bool any_type;               /* its kernels take values and gradients in bfloat16 on a CPU too */
    bool takes_by_products; /* backward starts with a product of its gradient, which it leaves as it is */
} tl_operation;

/* A node's matrices for one member. */
typedef struct {
    tl_matrix data;
    tl_matrix saved; /* what else the operation's backward needs of its forward */
} tl_results;

typedef struct {
    tl_matrix matrix;           /* missing until it is first needed */
    bool written;               /* it holds the terms that have arrived so far */
    bool of_output;             /* it is the memory in which the gradient of the stage's result arrived */
    int64_t bottom, top;        /* its place on the stack of scratch; both are 0 if the memory is borrowed */
    tl_by_products by_products; /* of the terms so far */
} tl_gradient_slot;

struct tl_node {
    /* The operation gives these when it is recorded. */
    const tl_operation *operation; /* NULL for a whole value */
    void *settings;                /* the operation's own */
    tl_value *inputs;              /* some may be NULL */
    int n_inputs;
    tl_side side;
    int64_t columns;
    int64_t rows; /* of a whole value, or of a gradient that is not shaped like its value; otherwise 0 */
    bool float32; /* otherwise it has the workspace's type for activations */
    bool trained; /* the operation has weights with gradients */
    bool summed;  /* its gradient is a sum over edges, and therefore float32 */
    bool read_by_tiles; /* of sources or a whole value: each tile adds to its gradient */
    bool repeated;      /* it is so cheap that backward computes it again, whatever the plan keeps */
    bool rounded;  /* a GPU's product rounds it, so there it needs no more than the type of the products */
    tl_value home; /* its gradient lies within that of this node, from home_column on */
    int64_t home_column;

    /* Recording works these out. */
    tl_tape *tape;
    tl_stage *producer;  /* of a whole value; NULL for an input */
    bool shared;         /* it is the same for all members */
    bool needs_gradient; /* it depends on something that has a gradient */
    int readers;         /* operations that read it or, of a whole value, stages */
    bool overwrites;     /* it may take the memory of its first input */
    bool in_result;      /* it lies in the memory of a result of the stage, and is therefore never kept */
    bool transient;      /* backward does not read it, so it is never kept either */
    bool narrow;         /* only operations of any type touch it, so it can have the type of the products */

    tl_results *results;         /* [member] */
    tl_gradient_slot *gradients; /* [member] */
    tl_results *kept;            /* [member, tile], if the stage keeps its tiles */
};

typedef struct {
    tl_value *items;
    size_t count;
} tl_node_list;

struct tl_stage {
    tl_stage_plan plan;
    tl_node_list nodes;   /* those that the result depends on, in the order of recording */
    tl_value result;      /* of a tile */
    tl_value output;      /* whole */
    tl_value stream_rows; /* the tile's rows of the plan's stream, or NULL */
    /* These three are for the edges what the three above are for the targets, and may be NULL. The edges'
     * stream is the edge output of the stage that gave the plan's stream. */
    tl_value edge_result, edge_output, edge_stream_rows;
    bool overwrites_edge_stream;
    bool needs_values;      /* some operation's backward reads values */
    bool overwrites_stream; /* the result may be written over the stream */
    bool kept;              /* a forward pass has kept its tiles */
    tl_stage *previous, *next;
};

struct tl_tape {
    tl_ctx *ctx;
    int members;
    tl_stage *first, *last;
    tl_node_list recorded; /* in the stage that is open */
    size_t capacity;       /* of that list */
    bool in_stage;
    bool on_gpu;
};

/* A node that belongs to no stage: a whole value. */
tl_value tl_node_new(tl_tape *tape, struct tl_node fields);
/* Appends an operation to the open stage. Copies the list of inputs. Unless `fields.side` is given, it is
 * that of the first input. */
tl_value tl_node_record(struct tl_node fields);
#define TL_INPUTS(...) .inputs = (tl_value[]){__VA_ARGS__}, .n_inputs = TL_COUNT(((tl_value[]){__VA_ARGS__}))

static inline bool tl_node_reads(tl_value node, tl_value input)
{
    for (int k = 0; k < node->n_inputs; k++)
        if (node->inputs[k] == input)
            return true;
    return false;
}

/* Whether it is the result of tl_tape_targets, tl_tape_sources or tl_tape_edges. */
static inline bool tl_node_views_whole(tl_value node)
{
    return node->operation && node->operation->is_view && node->inputs[0]->side == TL_WHOLE;
}

/* The whole value that the edge output replaces, or NULL. */
static inline tl_value tl_stage_edge_stream(const tl_stage *stage)
{
    return stage->edge_stream_rows ? stage->edge_stream_rows->inputs[0] : NULL;
}

static inline bool tl_stage_gathers(const tl_stage *stage)
{
    return stage->plan.tiling && stage->plan.tiling->links.gathered;
}
