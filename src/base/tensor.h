/* tensor.h: tensor handles, operator calls and gradients. */
#pragma once
#include "base/ctx.h"
#include "shim.h"

/* A zeroed handle is the undefined tensor. Using a handle after its scope has closed is a reported error. */
typedef struct {
    size_t slot;
    uint64_t generation;
} tl_tensor;

static inline bool tl_defined(tl_tensor tensor)
{
    return tensor.generation != 0;
}

typedef struct {
    const int64_t *sizes;
    int rank;
} tl_shape;
#define TL_SHAPE(...) ((tl_shape){(int64_t[]){__VA_ARGS__}, TL_COUNT(((int64_t[]){__VA_ARGS__}))})

tl_tensor tl_empty(tl_ctx *ctx, ts_dtype dtype, ts_device device, tl_shape shape);
/* A matrix on memory that the caller keeps alive. `stride` is the number of entries from one row to the next.
 */
tl_tensor tl_borrow(tl_ctx *ctx, void *data, ts_dtype dtype, ts_device device, int64_t rows, int64_t columns,
                    int64_t stride);
/* These copy values from the host into a new tensor of float32 or of int64. */
tl_tensor tl_from_floats(tl_ctx *ctx, const float *values, ts_device device, tl_shape shape);
tl_tensor tl_from_integers(tl_ctx *ctx, const int64_t *values, ts_device device, int64_t count);
tl_tensor tl_convert(tl_ctx *ctx, tl_tensor tensor, ts_dtype dtype, ts_device device);
ts_info tl_info(tl_ctx *ctx, tl_tensor tensor);
/* The storage of a contiguous float32 tensor on the CPU. */
float *tl_floats(tl_ctx *ctx, tl_tensor tensor);
/* The values of any tensor, copied to the CPU if need be. */
const float *tl_read(tl_ctx *ctx, tl_tensor tensor);
/* The value of a tensor with one entry; NaN after an error. */
double tl_item(tl_ctx *ctx, tl_tensor scalar);

/* Closes the scope; only the given tensor survives, under the returned handle. */
tl_tensor tl_scope_return(tl_ctx *ctx, tl_scope scope, tl_tensor result);

/* The arguments of operators: TL_T is a tensor, TL_I an integer, TL_R a real, TL_B a boolean and TL_S a
 * string. An undefined tensor is passed as None. */
ts_arg tl_arg_tensor(tl_ctx *ctx, tl_tensor tensor);
ts_arg tl_arg_tensors(tl_ctx *ctx, const tl_tensor *tensors, size_t count);
#define TL_T(tensor) tl_arg_tensor(ctx, tensor)
#define TL_I(value) ((ts_arg){.kind = TS_INT, .as.integer = (value)})
#define TL_R(value) ((ts_arg){.kind = TS_REAL, .as.real = (value)})
#define TL_B(value) ((ts_arg){.kind = TS_BOOL, .as.integer = (value)})
#define TL_S(value) ((ts_arg){.kind = TS_TEXT, .as.text = (value)})
#define TL_NONE ((ts_arg){.kind = TS_NONE})
#define TL_UNDEFINED ((ts_arg){.kind = TS_UNDEFINED})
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
/* Differentiates the scalar by autograd, and adds the result to the gradients of the leaves. */
void tl_backward(tl_ctx *ctx, tl_tensor scalar);
/* Has tl_backward add the leaf's gradients to the given tensor, in place. */
void tl_set_gradient(tl_ctx *ctx, tl_tensor leaf, tl_tensor gradient);
/* Returns the scalar's gradient with respect to one tensor. It changes no leaf's gradient, and tl_backward
 * may still follow. */
tl_tensor tl_differentiate(tl_ctx *ctx, tl_tensor scalar, tl_tensor input);
