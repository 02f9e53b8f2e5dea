/* workspace.h: where kernels run, and the one block of memory that a step works in.
 *
 * The block is two stacks, one from each end: what is kept for backward, and scratch. A trial has no block
 * and runs no kernel. It goes through the same code, and so finds the size of the block exactly. */
#pragma once
#include "base/tensor.h"
#include "kernels/cost.h"
#include "kernels/jobs.h"

typedef struct {
    ts_device device;
    ts_dtype products;
    int threads;       /* of the CPU */
    bool own_products; /* linear layers in float32 use the kernels' own products, and not libtorch's */
    const tl_kernels *kernels;   /* a GPU that is only planned for has no kernels, and empty transfers */
    bool compiles_products;      /* libtorch compiles code for each shape of product, and keeps it */
    int gpu;                     /* among those of the node */
    const tl_bf16_kernels *bf16; /* NULL if libtorch takes any products in bfloat16 */
} tl_placement;

static inline bool tl_like_gpu(tl_placement placement)
{
    return placement.kernels->transfers != NULL;
}

/* The type of activations other than the residual stream, which is float32. */
static inline ts_dtype tl_storage(tl_placement placement)
{
    return tl_like_gpu(placement) ? placement.products : TS_FLOAT32;
}

typedef struct {
    int64_t kept, scratch; /* bytes in use */
} tl_mark;

enum { TL_SHAPE_BITS = 8192 };

typedef struct {
    tl_ctx *ctx;
    tl_placement on;
    int64_t tile_rows; /* that a layer takes at once */
    char *block;       /* NULL in a trial */
    int64_t size;
    tl_mark used, peak;
    char *host; /* pinned, for what a GPU puts aside */
    int64_t host_size;
    int64_t library; /* the most bytes that libtorch's operators have needed beside the block */
    uint8_t
        shapes[TL_SHAPE_BITS / 8]; /* a bit for the hash of each shape of product that libtorch compiles */
    double operations;             /* in matrix products */
    int64_t halo_bytes;            /* sent to other shards */
    tl_bill bill;                  /* of a GPU's launches in a trial */
    bool unordered;                /* flash attention's backward may sum in any order, which is faster */
} tl_workspace;

/* Whether kernels are to run. */
static inline bool tl_live(const tl_workspace *w)
{
    return w->block && tl_ok(w->ctx);
}

/* Memory of the device, with any content. */
void *tl_reserve(tl_ctx *ctx, tl_placement on, int64_t bytes);
/* Memory of the host that a GPU can copy from and to while the host goes on. */
void *tl_pin(tl_ctx *ctx, tl_placement on, int64_t bytes);
/* Constants for kernels. The CPU borrows them. */
void *tl_upload(tl_ctx *ctx, tl_placement on, const void *values, int64_t bytes);
/* Between the device and pinned memory, in the order of the kernels. */
void tl_transfer_bytes(tl_workspace *w, void *to, const void *from, int64_t bytes);
/* Ends the trial: reserves what it needed at most. */
void tl_workspace_begin(tl_workspace *w);

/* Matrices start at multiples of so many bytes, which cuBLAS's fastest kernels need. */
enum { TL_ALIGNMENT = 256 };
/* A matrix with any content, from the stack of what is kept or from that of scratch. Assigning an earlier
 * value to w->used, or to one of its members, gives it back. */
tl_matrix tl_take(tl_workspace *w, int64_t rows, int64_t columns, ts_dtype type, bool kept);
/* Takes float32 from the stack of scratch. */
tl_matrix tl_scratch(tl_workspace *w, int64_t rows, int64_t columns);
/* The matrix as a tensor for libtorch's operators, on the same memory. */
tl_tensor tl_view(const tl_workspace *w, tl_matrix m);
/* Kept, zeroed float32 of rank 1 or 2. The tensor is undefined in a trial. */
tl_tensor tl_take_tensor(tl_workspace *w, tl_shape shape);
/* Of a contiguous float32 tensor; a vector is one row. */
tl_matrix tl_matrix_of(tl_ctx *ctx, tl_tensor tensor);

/* Notes a product [rows, depth] x [depth, columns] that libtorch takes. `form` tells apart those of one
 * shape. */
void tl_workspace_note_product(tl_workspace *w, int64_t rows, int64_t depth, int64_t columns, int form);
/* What libtorch needs beside the block, for all that has run in the workspace. */
int64_t tl_workspace_library_bytes(const tl_workspace *w);

/* How many threads of a GPU share so many columns. */
int tl_group_for(int64_t columns);
/* The instructions of a kernel whose groups walk along rows: so many for each thread, and for each run. */
double tl_row_instructions(int64_t rows, int64_t columns, double of_thread, double of_run);
/* Counts a launch, in a trial for a GPU. */
void tl_charge(tl_workspace *w, tl_cost cost);
/* `columns` is the size of an item, by which the CPU decides whether to wake other threads. */
void tl_launch(tl_workspace *w, tl_kernel *kernel, void *job, int64_t items, int64_t columns);
