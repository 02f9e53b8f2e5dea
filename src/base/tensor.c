#include "base/tensor.h"

#include <math.h>
#include <string.h>

static void release_tensor(void *tensor)
{
    ts_free(tensor);
}

/* Hands a tensor of the shim's to the current scope. NULL gives the undefined handle. */
static tl_tensor adopt(tl_ctx *ctx, ts_tensor *raw)
{
    if (!tl_own(ctx, raw, release_tensor))
        return (tl_tensor){0};
    return (tl_tensor){.slot = ctx->n_resources - 1, .generation = ctx->generation};
}

/* Returns the tensor behind a handle. That is NULL for an undefined handle, and after an error. */
static ts_tensor *optional(tl_ctx *ctx, tl_tensor tensor)
{
    if (!tl_defined(tensor))
        return NULL;

    bool alive =
        tensor.slot < ctx->n_resources && ctx->resources[tensor.slot].generation == tensor.generation;
    if (!tl_require(ctx, alive, "a tensor was used after its scope had closed"))
        return NULL;
    return ctx->resources[tensor.slot].object;
}

/* Like optional, but an undefined handle is an error. */
static ts_tensor *resolve(tl_ctx *ctx, tl_tensor tensor)
{
    return tl_require(ctx, tl_defined(tensor), "a tensor is missing") ? optional(ctx, tensor) : NULL;
}

static ts_tensor *share(tl_ctx *ctx, const ts_tensor *raw)
{
    ts_tensor *shared = NULL;
    if (raw)
        tl_check(ctx, ts_share(raw, &shared), "%s", ts_error());
    return shared;
}

tl_tensor tl_scope_return(tl_ctx *ctx, tl_scope scope, tl_tensor result)
{
    ts_tensor *kept = share(ctx, optional(ctx, result));
    tl_scope_close(ctx, scope);
    return adopt(ctx, kept);
}

tl_tensor tl_empty(tl_ctx *ctx, ts_dtype dtype, ts_device device, tl_shape shape)
{
    ts_tensor *raw = NULL;
    tl_check(ctx, ts_empty(dtype, device, shape.sizes, shape.rank, &raw), "%s", ts_error());
    return adopt(ctx, raw);
}

tl_tensor tl_borrow(tl_ctx *ctx, void *data, ts_dtype dtype, ts_device device, int64_t rows, int64_t columns,
                    int64_t stride)
{
    ts_tensor *raw = NULL;
    tl_check(ctx, ts_borrow(data, dtype, device, rows, columns, stride, &raw), "%s", ts_error());
    return adopt(ctx, raw);
}

tl_tensor tl_convert(tl_ctx *ctx, tl_tensor tensor, ts_dtype dtype, ts_device device)
{
    const ts_tensor *source = resolve(ctx, tensor);
    ts_tensor *raw = NULL;
    tl_check(ctx, ts_convert(source, dtype, device, &raw), "%s", ts_error());
    return adopt(ctx, raw);
}

static tl_tensor from_host(tl_ctx *ctx, const void *values, size_t size, ts_dtype dtype, ts_device device,
                           tl_shape shape)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor host = tl_empty(ctx, dtype, TS_CPU, shape);
    ts_info info = tl_info(ctx, host);
    if (info.count > 0)
        memcpy(info.data, values, (size_t)info.count * size);
    return tl_scope_return(ctx, scope, tl_convert(ctx, host, dtype, device));
}

tl_tensor tl_from_floats(tl_ctx *ctx, const float *values, ts_device device, tl_shape shape)
{
    return from_host(ctx, values, sizeof *values, TS_FLOAT32, device, shape);
}

tl_tensor tl_from_integers(tl_ctx *ctx, const int64_t *values, ts_device device, int64_t count)
{
    return from_host(ctx, values, sizeof *values, TS_INT64, device, TL_SHAPE(count));
}

ts_info tl_info(tl_ctx *ctx, tl_tensor tensor)
{
    const ts_tensor *raw = resolve(ctx, tensor);
    ts_info info = {0};
    tl_check(ctx, ts_describe(raw, &info), "%s", ts_error());
    return info;
}

float *tl_floats(tl_ctx *ctx, tl_tensor tensor)
{
    ts_info info = tl_info(ctx, tensor);
    bool plain = info.dtype == TS_FLOAT32 && info.device == TS_CPU && info.contiguous;
    return tl_require(ctx, plain, "expected a contiguous float32 tensor on the CPU") ? info.data : NULL;
}

const float *tl_read(tl_ctx *ctx, tl_tensor tensor)
{
    tl_tensor host = tl_convert(ctx, TL_OP("detach", TL_T(tensor)), TS_FLOAT32, TS_CPU);
    return tl_floats(ctx, TL_OP("contiguous", TL_T(host)));
}

double tl_item(tl_ctx *ctx, tl_tensor scalar)
{
    tl_scope scope = tl_scope_open(ctx);
    ts_info info = tl_info(ctx, tl_convert(ctx, scalar, TS_FLOAT64, TS_CPU));
    double value = tl_require(ctx, info.count == 1, "expected one number") ? *(double *)info.data : NAN;
    tl_scope_close(ctx, scope);
    return value;
}

ts_arg tl_arg_tensor(tl_ctx *ctx, tl_tensor tensor)
{
    const ts_tensor *raw = optional(ctx, tensor);
    return (ts_arg){.kind = raw ? TS_TENSOR : TS_NONE, .as.tensor = raw};
}

ts_arg tl_arg_tensors(tl_ctx *ctx, const tl_tensor *tensors, size_t count)
{
    const ts_tensor **raw = TL_NEW(ctx, const ts_tensor *, count);
    for (size_t i = 0; i < count; i++)
        raw[i] = resolve(ctx, tensors[i]);
    return (ts_arg){TS_TENSORS, count, {.tensors = raw}};
}

tl_tensor tl_call(tl_ctx *ctx, const char *name, const ts_arg *args, size_t n_args, tl_tensor *results,
                  size_t n_results)
{
    tl_tensor first = {0};
    if (!results) {
        results = &first;
        n_results = 1;
    }

    ts_tensor *raw[TS_MAX_TENSORS] = {0};
    tl_check(ctx, ts_call(name, args, n_args, raw, n_results), "%s: %s", name, ts_error());
    for (size_t i = 0; i < n_results; i++)
        results[i] = adopt(ctx, raw[i]);
    return results[0];
}

static void restore_recording(void *before)
{
    ts_record_gradients(*(bool *)before);
}

void tl_no_gradients(tl_ctx *ctx)
{
    bool *before = TL_NEW(ctx, bool, 1);
    *before = ts_record_gradients(false);
    tl_own(ctx, before, restore_recording);
}

void tl_require_gradient(tl_ctx *ctx, tl_tensor leaf, bool on)
{
    ts_tensor *raw = resolve(ctx, leaf);
    tl_check(ctx, ts_require_gradient(raw, on), "%s", ts_error());
}

tl_tensor tl_gradient(tl_ctx *ctx, tl_tensor leaf)
{
    const ts_tensor *raw = resolve(ctx, leaf);
    ts_tensor *gradient = NULL;
    tl_check(ctx, ts_gradient(raw, &gradient), "%s", ts_error());
    return adopt(ctx, gradient);
}

void tl_backward(tl_ctx *ctx, tl_tensor scalar)
{
    const ts_tensor *raw = resolve(ctx, scalar);
    tl_check(ctx, ts_backward(raw), "%s", ts_error());
}

void tl_set_gradient(tl_ctx *ctx, tl_tensor leaf, tl_tensor gradient)
{
    ts_tensor *raw = resolve(ctx, leaf), *sums = resolve(ctx, gradient);
    tl_check(ctx, ts_set_gradient(raw, sums), "%s", ts_error());
}

tl_tensor tl_differentiate(tl_ctx *ctx, tl_tensor scalar, tl_tensor input)
{
    const ts_tensor *raw = resolve(ctx, scalar), *by = resolve(ctx, input);
    ts_tensor *gradient = NULL;
    tl_check(ctx, ts_differentiate(raw, by, &gradient), "%s", ts_error());
    return adopt(ctx, gradient);
}
