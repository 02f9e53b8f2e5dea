/* tensor.h: tensor handles, operator calls and gradients. */
#pragma once
#include "base/ctx.h"
#include "shim.h"

/* Zero is "no tensor". Using a handle after its scope has closed is a reported error. */
typedef struct {
    size_t slot;
    uint64_t generation;
} tl_tensor;

static inline bool tl_defined(tl_tensor tensor)
{
    return tensor.generation != 0;
}

/* Where a model lives, and the type of its matrix products. */
typedef struct {
    ts_device device;
    ts_dtype products;
} tl_placement;

/* device: "auto", "cpu" or "cuda". precision: "fp32" or "bf16". threads: 0 for libtorch's choice. */
tl_placement tl_place(tl_ctx *ctx, const char *device, const char *precision, int threads);
/* Every step frees and allocates the same large blocks. From here on they stay in the heap, and cost no page
 * faults. */
void tl_keep_freed_memory(void);
/* Of the process, or of the GPU. */
int64_t tl_peak_bytes(tl_ctx *ctx, ts_device device);
/* The parts begin at multiples of `grain`, and which thread takes which differs from call to call. */
void tl_parallel_for(tl_ctx *ctx, int64_t count, int64_t grain,
                     void (*body)(void *payload, int64_t begin, int64_t end), void *payload);

typedef struct {
    const int64_t *sizes;
    int rank;
} tl_shape;
#define TL_SHAPE(...) ((tl_shape){(int64_t[]){__VA_ARGS__}, TL_COUNT(((int64_t[]){__VA_ARGS__}))})

tl_tensor tl_empty(tl_ctx *ctx, ts_dtype dtype, ts_device device, tl_shape shape);
/* Copies values of type float or int64_t. */
tl_tensor tl_from_floats(tl_ctx *ctx, const float *values, ts_device device, tl_shape shape);
tl_tensor tl_from_integers(tl_ctx *ctx, const int64_t *values, ts_device device, int64_t count);
tl_tensor tl_convert(tl_ctx *ctx, tl_tensor tensor, ts_dtype dtype, ts_device device);
ts_info tl_info(tl_ctx *ctx, tl_tensor tensor);
/* The storage of a contiguous float32 tensor on the CPU. */
float *tl_floats(tl_ctx *ctx, tl_tensor tensor);
/* The values of any tensor, copied to the CPU if need be. */
const float *tl_read(tl_ctx *ctx, tl_tensor tensor);
/* NaN after an error. */
double tl_item(tl_ctx *ctx, tl_tensor scalar);

/* Closes the scope; only the given tensor survives, under the returned handle. */
tl_tensor tl_scope_return(tl_ctx *ctx, tl_scope scope, tl_tensor result);

/* Operator arguments. An undefined tensor is passed as None. */
ts_arg tl_arg_tensor(tl_ctx *ctx, tl_tensor tensor);
ts_arg tl_arg_tensors(tl_ctx *ctx, const tl_tensor *tensors, size_t count);
#define TL_T(tensor) tl_arg_tensor(ctx, tensor)
#define TL_I(value) ((ts_arg){.kind = TS_INT, .as.integer = (value)})
#define TL_R(value) ((ts_arg){.kind = TS_REAL, .as.real = (value)})
#define TL_B(value) ((ts_arg){.kind = TS_BOOL, .as.integer = (value)})
#define TL_S(value) ((ts_arg){.kind = TS_TEXT, .as.text = (value)})
#define TL_LIST(of, ...)                                                                                     \
    ((ts_arg){of, TL_COUNT(((int64_t[]){__VA_ARGS__})), {.integers = (int64_t[]){__VA_ARGS__}}})
#define TL_INTS(...) TL_LIST(TS_INTS, __VA_ARGS__)
#define TL_BOOLS(...) TL_LIST(TS_BOOLS, __VA_ARGS__)

/* Runs an ATen operator, named as in native_functions.yaml. Returns the first result and, if `results` is
 * given, stores the first n_results there. */
tl_tensor tl_call(tl_ctx *ctx, const char *name, const ts_arg *args, size_t n_args, tl_tensor *results,
                  size_t n_results);
#define TL_ARGS(...) (ts_arg[]){__VA_ARGS__}, TL_COUNT(((ts_arg[]){__VA_ARGS__}))
#define TL_OP(name, ...) tl_call(ctx, name, TL_ARGS(__VA_ARGS__), NULL, 0)

/* Until the current scope closes, operators record nothing for backward. */
void tl_no_gradients(tl_ctx *ctx);
void tl_require_gradient(tl_ctx *ctx, tl_tensor leaf, bool on);
/* Undefined if no gradient has reached the leaf. */
tl_tensor tl_gradient(tl_ctx *ctx, tl_tensor leaf);
void tl_clear_gradient(tl_ctx *ctx, tl_tensor leaf);
/* Adds to the gradients of the leaves. */
void tl_backward(tl_ctx *ctx, tl_tensor scalar);

/* An operator with a backward of its own. Both run without recording, each in a fresh scope. Every array has
 * TS_MAX_TENSORS entries, which may be undefined. */
typedef struct {
    const char *name;
    tl_tensor (*forward)(tl_ctx *ctx, const void *options, const tl_tensor *inputs, tl_tensor *saved);
    void (*backward)(tl_ctx *ctx, const void *options, const tl_tensor *saved, tl_tensor gradient,
                     const bool *wanted, tl_tensor *gradients);
} tl_fused_op;
/* options (at most 64 bytes) is copied; what it points to must live until backward has run. */
tl_tensor tl_apply(tl_ctx *ctx, const tl_fused_op *op, const void *options, size_t options_size,
                   const tl_tensor inputs[TS_MAX_TENSORS]);
