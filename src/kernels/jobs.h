/* jobs.h: what kernels are given. They see raw pointers only. CUDA code reads this too. */
#pragma once
#include "kernels/matrix.h"

#define TL_NORM_EPSILON 1e-5F

/* A thread takes this many columns at a time; on the CPU, attention takes this many heads. */
enum { TL_LANES = 8 };
/* In attention on a GPU, a thread takes more channels, and a head must fit a warp. */
enum { TL_WARP = 32, TL_ATTENTION_LANES = 2 * TL_LANES, TL_GPU_HEAD_WIDTH = 256 };

/* Does the items from begin to end - 1. On a GPU, the work is queued on the default stream, which is
 * libtorch's. Every job of common/ starts with `group`: how many threads share an item, a power of two up to
 * TL_WARP. */
typedef void tl_kernel(void *job, int64_t begin, int64_t end);

/* An item is a row: out = a + b. A missing matrix or column counts as zero. out may be a or b. */
typedef struct {
    int group;
    tl_matrix out, a, b;
    const int32_t *out_rows; /* NULL, or distinct rows of out and b */
    const int32_t *a_rows, *a_columns;
} tl_combine_job;

/* `a` has pieces of `length` rows, which are added to out at every `step` rows. An item is a row of out. */
typedef struct {
    int group;
    int64_t length, step;
    tl_matrix out, a;
} tl_overlaps_job;

/* A conditional layer norm of whole rows. A row's weight is 1 + the norm's + its noise times the first half
 * of the table, and its bias the norm's + its noise times the second half. Without noise, the norm is
 * ordinary. */
typedef struct {
    tl_matrix noise, d_noise; /* [row, channel of noise]; the gradient is added to */
    tl_matrix table, d_table; /* [channel of noise, 2 width]; the gradient may be missing */
} tl_modulation;

/* An item is a run of `width` columns of a row. `activate` is a layer norm; `gelu` has no weight.
 */
typedef struct {
    int group;
    int64_t width;
    const float *weight, *bias; /* [width] */
    float eps;
    float *statistics; /* [item, 2]: mean and inverse deviation; forward writes them */
    tl_matrix x, out;  /* out = the result or the gradient of x, plus `extra` */
    tl_matrix gradient, extra;
    tl_modulation modulation;
    tl_matrix terms; /* with noise, backward writes the gradients of each row's weight and bias here */
    bool plain;      /* it has no noise, and all its runs are whole and aligned */
} tl_activation_job;

/* The scale s of kernels/fold.h. An item is a row, and all matrices have whole, aligned runs. Forward writes
 * s x to out, with 1 in the last column. Backward turns the gradient of that into the gradient of x, in out,
 * and G x into the rows whose product with x is twice the gradient of G. */
typedef struct {
    int group;
    tl_matrix x, gram_x, out;
    float per_channel, eps;
    int64_t two_terms; /* the start of a run whose halves are two terms of the same numbers, or -1 */
} tl_rescale_job;

/* The runs of a row that a thread of a GPU holds in registers. */
enum { TL_HELD_RUNS = 4 };

/* A GPU's layer norm of whole rows, or its GELU, where all runs are whole and aligned.
 *
 * Forward, an item is a row: activated = norm(x + extra), and with `extra`, out receives that sum. Backward,
 * out = the gradient of x + extra, and an item is a block of rows or, for GELU, one run of a block. GELU has
 * no `extra` and nothing `rounded`, and one type for the rest. Any other result may be missing. */
typedef struct {
    int group;
    int64_t block_rows;
    const float *weight, *bias;
    float eps, per_column;
    tl_matrix x, extra, out, gradient;
    tl_matrix activated;                    /* in backward, it has the memory of the gradient */
    tl_matrix rounded;                      /* a copy of out */
    tl_matrix sums, weight_sums, bias_sums; /* [block, column]: of out, and of the norm's gradients */
} tl_one_pass_job;

/* Rows of float32 that a thread of column_sums waits for together. */
enum { TL_LOADS_AT_ONCE = 4 };

/* An item is TL_LANES columns of a row of out, which receives the sum of `run` rows of a. The threads
 * of a group have equal shares of those rows. */
typedef struct {
    int group;
    int64_t run;
    bool add;
    tl_matrix out, a;
    tl_matrix x; /* if given, a is multiplied by x, standardised in runs of `width` columns */
    int64_t width;
    const float *statistics;
    tl_matrix copy; /* if given, and x is not, it receives a in its own type */
} tl_sums_job;

/* An item is a row of y. */
typedef struct {
    int group;
    tl_matrix y;   /* in backward, its gradient */
    float *before; /* [row, count + 1]: the unbounded values, then the total */
    const int32_t *columns;
    int count, total;
    float low, high, leak;
} tl_bound_job;

/* An item is a row. */
typedef struct {
    int group;
    tl_matrix y, target, gradient; /* the gradient may be y */
    tl_matrix carried;             /* is added to the gradient's first columns, and zeroed; may be missing */
    tl_matrix column_weights;      /* [1 or 2, column] */
    int64_t regional_rows;         /* so many of the first rows take the second row of those weights */
    const float *row_weights;
    float scale, *losses; /* [row], added to */
} tl_loss_job;

/* The almost fair CRPS (Lang et al., 2026) of some members among all. An item is a row of the target. */
typedef struct {
    int group;
    int first, count, members;
    tl_matrix y; /* [members x row, column] */
    tl_matrix
        gradient; /* [count x row, column], of those from `first` on; it may have further columns, of zeros */
    tl_matrix target, column_weights;
    int64_t regional_rows; /* as in tl_loss_job */
    const float *row_weights;
    float alpha, scale, *losses; /* [row]; the share of these members is added */
} tl_crps_job;

/* Standard normal numbers that depend on the key, the node and the column alone. An item is a row. */
typedef struct {
    int group;
    uint64_t key;
    const int32_t *nodes; /* [row], or NULL for the row's own number */
    float deviation;
    tl_matrix out;
} tl_noise_job;

/* A sparse matrix, by rows. */
typedef struct {
    int64_t rows;
    const int32_t *start, *column; /* [rows + 1] and [entry] */
    const float *weight;
} tl_sparse;

/* out = or += sparse a. An item is a row. */
typedef struct {
    int group;
    bool add;
    tl_sparse sparse;
    tl_matrix out, a;
} tl_sparse_job;

/* An item is TL_LANES elements of matrices of one row. The gradient is zeroed. */
typedef struct {
    int group;
    tl_matrix value, gradient, mean, square;
    float clip, epsilon, beta2;
    float share1, share2; /* 1 - beta1 and 1 - beta2 */
    float keep;           /* what weight decay leaves of a value */
    float size;           /* the rate, over the bias correction of the mean */
    float correction;     /* the bias correction of the root of the square */
} tl_adamw_job;

/* Consecutive targets, and their edges. Edges and targets have their numbers in the whole graph. */
typedef struct {
    int64_t first, count, first_edge, n_edges, n_sources, max_degree;
    bool gathered;                  /* keys have one row for each of `sources`, and not for each node */
    const int32_t *source, *target; /* [edge]; the source is a row of the keys */
    const int32_t *target_start;    /* [count + 1], into the edges */
    const int32_t *sources;         /* [n_sources], rising */
    const int32_t *source_start;    /* [n_sources + 1], into by_source */
    const int32_t *by_source;       /* edges */
} tl_tile;

/* An item is an edge of the tile. kernels/edges.h has the equation. */
typedef struct {
    int group;
    tl_tile tile;
    tl_matrix out, of_edges, of_targets, of_sources;
} tl_ends_job;

/* An item is a node, whose row of out receives the sum of its edges' rows. */
typedef struct {
    int group;
    bool add;
    tl_matrix out, of_edges;
    int64_t first_edge;      /* the edge of the first row */
    const int32_t *start;    /* [item + 1], into the edges or into their order */
    const int32_t *order;    /* NULL, or edges */
    const int32_t *out_rows; /* NULL, or distinct rows of out */
} tl_edge_sums_job;

/* Parts of the summary of a target and head, each with an entry for every feature and one more. */
enum { TL_MEAN_FEATURE, TL_LOGIT_FEATURE, TL_OF_GRADIENT, TL_OF_QUERY, TL_SUMMARY_PARTS };

/* A GPU has kernels of their own for bfloat16 in aligned runs, where a node fills whole warps and the edges
 * have Anemoi's usual features. */
enum { TL_USUAL_FIXED = 3, TL_USUAL_LEARNED = 8 };
typedef enum {
    TL_GENERAL_FORM,
    TL_FIXED_FORM,   /* the fixed features alone */
    TL_LEARNED_FORM, /* and the learned ones */
    TL_FORMS
} tl_attention_form;

typedef struct {
    int group;
    tl_tile tile;
    int64_t heads, width, padded_heads, n_features;
    tl_matrix q, k, v;
    tl_matrix out;            /* forward adds to it; backward reads its gradient here */
    tl_matrix fixed, learned; /* [edge, ..]: the features */
    tl_matrix edge_rows;      /* [n_features + 1, channel]: W transposed, then b */
    float *alpha, *d_logit;   /* [edge of the tile, padded_heads] */

    tl_matrix dq, dk, dv;   /* dk and dv are added to, unless they are gathered */
    tl_matrix d_learned;    /* added to; may be missing */
    tl_matrix d_edge_rows;  /* [block, (n_features + 1) * channel], over equal shares of the targets; may be
                               missing */
    float *summary;         /* on a GPU: [target, head, TL_SUMMARY_PARTS, n_features + 1] */
    tl_attention_form form; /* on a GPU, like the next */
    float scale;            /* of the logits */
} tl_attention_job;

/* The CPU's window attention takes blocks of so many queries and keys. A thread's scratch has some matrices
 * of [block, channel of a head], some of [block, block], a number for each place, and the places. */
enum { TL_WINDOW_BLOCK = 64, TL_WINDOW_OF_QUERIES = 7, TL_WINDOW_SQUARES = 5 };
/* The matrices of [block, channel of a head] that a place has at most. */
enum { TL_WINDOW_FORWARD_PLACE = 2, TL_WINDOW_BACKWARD_PLACE = 5 };

/* An item is one of `parts` shares of the nodes, in one head. kernels/attention.h explains the window. */
typedef struct {
    int64_t width, reach, first, parts;
    int64_t places; /* for the blocks of keys that a block of queries reaches */
    float scale;    /* of the logits */
    tl_matrix q, k, v, out;
    tl_matrix statistics;        /* [head, 2 x queries in whole blocks]; forward writes them */
    tl_matrix scratch;           /* [thread, ..] */
    tl_matrix d_out, dq, dk, dv; /* dk and dv are added to */
} tl_window_job;

/* The floats in a vector of any instruction set divide this number. */
enum { TL_WIDEST_VECTOR = 16 };

/* The CPU's layer norm of whole rows. An item is a row in forward, and a block of rows in backward. */
typedef struct {
    const float *weight, *bias;
    float eps;
    tl_matrix x, extra, out; /* out = the result or the gradient of x, plus `extra` */
    tl_matrix gradient;
    int64_t block_rows;
    float *sums; /* [block, 2 width]: the gradients of the weight and the bias */
} tl_norm_job;

typedef struct {
    double mean, variance;
} tl_channel_moments;

/* The CPU's group norm, forward only. `channel_statistics` writes the moments, and its item is a run of
 * TL_WIDEST_VECTOR channels of one sample. `group_norm` writes (x - centre) scale + bias, and its item is a
 * row. */
typedef struct {
    int64_t cells;               /* the rows of one sample */
    tl_matrix x, out;            /* [sample x cell, channel] */
    tl_channel_moments *moments; /* [sample, channel], as are the centres and the scales */
    const float *centres, *scales, *bias;
    bool silu; /* the result passes through SiLU */
} tl_group_norm_job;

/* The most cells of a cuboid, and channels of a head, that the CPU's own attention takes. */
enum { TL_CUBOID_CELLS = 64, TL_CUBOID_WIDTH = 256 };

/* Attention within cuboids, forward only. An item is a cuboid of one sample. */
typedef struct {
    int64_t heads, volume; /* the volume is the rows of one sample */
    float scale;           /* of the logits */
    tl_matrix qkv, out;    /* [sample x row, 3 x channel] and [sample x row, channel] */
    tl_matrix places;      /* [cuboid, cell]: 1 + the cell's row in its sample, or 0 for padding of zeros */
    const float *bias;     /* [cuboid, head, key, query], followed by TL_WIDEST_VECTOR more numbers */
    int64_t bias_stride;   /* from one cuboid to the next, which is 0 if they share their bias */
} tl_cuboid_job;

/* Memory and copies of a GPU. Failures show in the kernels' `error`. */
typedef struct {
    void (*select)(int gpu);
    void (*measure)(int64_t *available, int64_t *total);
    void *(*pin)(int64_t bytes); /* host memory */
    void (*unpin)(void *memory);
    /* Either way, queued behind the kernels so far. */
    void (*copy)(void *to, const void *from, int64_t bytes);
    /* A lane brings data in beside the kernels. `upload` may be called on any thread. It waits for the
     * kernels that were queued before the last `release`, copies, and returns when the copy is done. */
    void *(*open_lane)(void);
    void (*close_lane)(void *lane);
    void (*release)(void *lane);
    void (*upload)(void *lane, void *to, const void *from, int64_t bytes);
    const char *(*error)(void); /* the calling thread's, or NULL */
} tl_transfers;

/* The CPU's own products in bfloat16. They take the jobs of their namesakes in float32. */
typedef struct {
    const struct tl_linear_kernels *linear;
    tl_kernel *window_forward, *window_backward;
} tl_bf16_kernels;
tl_kernel tl_window_forward_bf16, tl_window_backward_bf16;

/* One source for every device (common/). */
// clang-format off
#define TL_COMMON_KERNELS(X) \
    X(combine) X(activate) X(activate_backward) X(gelu) X(gelu_backward) X(column_sums) X(bound) \
    X(bound_backward) X(loss) X(adamw) X(crps) X(noise) X(sparse) X(add_ends) X(sum_edges) \
    X(rescale) X(rescale_backward) X(add_overlaps)
// clang-format on
/* The CPU has its own (cpu/). */
#define TL_ATTENTION_KERNELS(X) X(attention_forward) X(attention_targets) X(attention_sources)
// clang-format off
#define TL_GPU_KERNELS(X) \
    X(attention_features) X(attention_edge_rows) X(add_and_norm) X(norm_backward_and_sum) \
    X(gelu_backward_and_sum)
#define TL_CPU_KERNELS(X) \
    X(channel_statistics) X(group_norm) X(cuboid_attention) \
    X(norm_forward) X(norm_backward) \
    X(add_ends_in_vectors) X(sum_edges_in_vectors) X(window_forward) X(window_backward)
// clang-format on

#define TL_KERNEL_FIELD(kernel) tl_kernel *kernel;
typedef struct {
    const char *name;
    const struct tl_linear_kernels *linear; /* the CPU's, in float32; kernels/fused_jobs.h has them */
    const tl_transfers *transfers;          /* NULL for the CPU */
    TL_COMMON_KERNELS(TL_KERNEL_FIELD)
    TL_ATTENTION_KERNELS(TL_KERNEL_FIELD)
    TL_GPU_KERNELS(TL_KERNEL_FIELD)
    TL_CPU_KERNELS(TL_KERNEL_FIELD)
} tl_kernels;

/* The build defines TL_ISA, which gives each compilation of the kernels its own symbols. */
#define TL_JOIN_(a, b) a##_##b
#define TL_JOIN(a, b) TL_JOIN_(a, b)
#define TL_VARIANT(name) TL_JOIN(name, TL_ISA)
#define TL_KERNEL_DECLARATION(kernel) tl_kernel TL_VARIANT(tl_##kernel);
#define TL_KERNEL_ENTRY(kernel) .kernel = TL_VARIANT(tl_##kernel),
