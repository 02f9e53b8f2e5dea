/* slots.h: where operations find their values and gradients while a tape is replayed. */
#pragma once
#include "tape/node.h"

/* No matrix for no value. */
static inline tl_matrix tl_slot_data(const tl_replay *at, tl_value node)
{
    return node ? node->results[at->member].data : TL_NO_MATRIX;
}

/* The rows of a whole matrix that a view of this side has. */
static inline tl_matrix tl_slot_rows_of(const tl_replay *at, tl_matrix whole, tl_side side)
{
    if (side == TL_EDGES)
        return tl_edges_of_tile(whole, at->tile);
    return side == TL_TARGETS ? tl_of_tile(whole, at->tile) : whole;
}

/* Whether what the node computes in this pass has to last until backward. */
static inline bool tl_slot_is_kept(const tl_replay *at, tl_value node)
{
    return at->keep && !node->in_result;
}

/* Memory for the node's value, with any content. */
tl_matrix tl_slot_new_data(const tl_replay *at, tl_value node, int64_t rows);
/* For an operation in place: the node's value, which starts as its first input. */
tl_matrix tl_slot_data_in_place(const tl_replay *at, tl_value node);

/* The memory of the node's gradient. It holds the gradient when the node's own backward is called. */
tl_matrix tl_slot_gradient(const tl_replay *at, tl_value node);

/* Where a kernel puts a term of a gradient: out = term + earlier. */
typedef struct {
    tl_matrix out;
    tl_matrix earlier; /* missing for the first term, and otherwise `out` itself */
} tl_gradient_sum;

/* The caller must write the term. */
tl_gradient_sum tl_slot_begin_term(const tl_replay *at, tl_value node);
/* The same, but both matrices are missing if the node needs no gradient. */
tl_gradient_sum tl_slot_term_if_needed(const tl_replay *at, tl_value node);
/* For the node's backward, unless a further term arrives. They are scratch from `bottom` to the top. */
void tl_slot_leave_by_products(const tl_replay *at, tl_value node, tl_by_products by_products,
                               int64_t bottom);
/* For a kernel that can only add: the gradient so far, which is zero at first. */
tl_matrix tl_slot_gradient_to_add(const tl_replay *at, tl_value node);
/* For a kernel that can only write. It is an error if the gradient has a term already. */
tl_matrix tl_slot_gradient_to_write(const tl_replay *at, tl_value node);
/* Makes the whole gradient of `from` a term of that of `to`, which takes over its memory where it can. It is
 * the last thing that a backward does with that gradient. */
void tl_slot_pass_gradient(const tl_replay *at, tl_value from, tl_value to);
/* Gives the memory of a gradient back after its node's backward, if it is the topmost scratch. */
void tl_slot_release_gradient(const tl_replay *at, tl_value node);
