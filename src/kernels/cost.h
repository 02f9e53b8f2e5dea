/* cost.h: the time that a GPU would take, estimated from the launches of a trial. docs/memory.md explains it.
 *
 * A launch takes as long as the slowest of its bytes, its instructions, its operations and its waits. */
#pragma once
#include "kernels/matrix.h"

typedef enum {
    TL_COST_PRODUCTS,
    TL_COST_WINDOW,
    TL_COST_GRAPH,
    TL_COST_NORMS,
    TL_COST_GELU,
    TL_COST_SUMS,
    TL_COST_COPIES,
    TL_COST_OTHER,
    TL_COST_PARTS
} tl_cost_part;
extern const char *const tl_cost_names[TL_COST_PARTS];

/* What does the operations of a launch. */
typedef enum { TL_FP32_PRODUCT, TL_BF16_PRODUCT, TL_FLASH_PRODUCT, TL_PRODUCT_KINDS } tl_product_kind;

typedef struct {
    const char *name;
    bool calibrated; /* the rates have been fitted to steps measured on such a card */
    int multiprocessors;
    double bytes, instructions, operations[TL_PRODUCT_KINDS]; /* a second */
    double host_bytes;                                        /* a second, to or from pinned memory */
} tl_gpu;

enum { TL_GPUS = 2 };
extern const tl_gpu tl_gpus[TL_GPUS];

typedef struct {
    tl_cost_part part;
    double bytes;        /* of the GPU's memory; a row that several threads read counts once */
    double instructions; /* of all threads, as counted in the code for sm_90 */
    double operations;   /* in matrix products */
    tl_product_kind product;
    int64_t waits;         /* trips to memory that a thread makes one after another, if they are many */
    int64_t more_launches; /* than one, for libtorch's operators */
    double host_bytes;
    /* Of flash attention's deterministic backward: its heads, the blocks of keys of each, and the bytes of dq
     * in float32. */
    int64_t ordered_heads, ordered_blocks;
    double ordered_bytes;
} tl_cost;

typedef struct {
    double launches, bytes, instructions, operations, seconds[TL_GPUS];
} tl_total;

/* The sum of many costs. */
typedef struct {
    tl_total parts[TL_COST_PARTS];
} tl_bill;

void tl_bill_add(tl_bill *bill, tl_cost cost);
/* bill += share * other */
void tl_bill_merge(tl_bill *bill, const tl_bill *other, double share);
double tl_bill_launches(const tl_bill *bill);
/* The sum of the parts or, if that is longer, what the host takes to queue them. */
double tl_bill_seconds(const tl_bill *bill, int gpu);

static inline double tl_bytes_of(tl_matrix m)
{
    return (double)m.rows * (double)(m.columns * tl_type_size(m.type));
}
