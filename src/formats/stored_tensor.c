#include "formats/stored_tensor.h"

#include <math.h>

void tl_stored_check(tl_ctx *ctx, tl_stored_tensor *stored)
{
    if (!tl_require(ctx, stored->type != TL_NO_NUMBER, "the tensor %s has a type that tlkit does not read",
                    stored->name))
        return;

    /* Doubles are exact for any size that a file can have, and cannot overflow here. */
    uint64_t elements = stored->storage_bytes / tl_dtype_size(stored->type);
    double count = 1, last = (double)stored->offset;
    bool valid = stored->offset >= 0;
    for (int d = 0; d < stored->rank; d++) {
        valid = valid && stored->shape[d] >= 0 && stored->strides[d] >= 0;
        count *= (double)stored->shape[d];
        last += ((double)stored->shape[d] - 1) * (double)stored->strides[d];
    }

    bool fits = count <= (double)elements && (count == 0 || last < (double)elements);
    if (tl_require(ctx, valid && fits, "the tensor %s does not fit its storage; copy the file again",
                   stored->name))
        stored->count = (size_t)count;
}

/* Where element `index` in C order lies in the storage. */
static size_t locate(const tl_stored_tensor *stored, size_t index)
{
    size_t at = (size_t)stored->offset;
    for (int d = stored->rank - 1; d >= 0; d--) {
        at += index % (size_t)stored->shape[d] * (size_t)stored->strides[d];
        index /= (size_t)stored->shape[d];
    }
    return at;
}

/* Whether the storage holds just this tensor, in C order. */
static bool is_whole_storage(const tl_stored_tensor *stored)
{
    size_t stride = 1;
    for (int d = stored->rank - 1; d >= 0; d--) {
        if (stored->shape[d] > 1 && (size_t)stored->strides[d] != stride)
            return false;
        stride *= (size_t)stored->shape[d];
    }
    return stored->storage_bytes == stored->count * tl_dtype_size(stored->type);
}

/* `type` is TL_F32 or TL_I32. */
static void *read_as(tl_ctx *ctx, const tl_stored_tensor *stored, tl_dtype type)
{
    if (!tl_ok(ctx))
        return NULL;

    void *values = tl_alloc(ctx, stored->count, tl_dtype_size(type));
    tl_scope scope = tl_scope_open(ctx);
    bool direct = stored->type == type && is_whole_storage(stored);
    void *storage = direct ? values : tl_alloc(ctx, stored->storage_bytes, 1);
    stored->fetch(ctx, stored, storage);

    for (size_t i = 0; !direct && tl_ok(ctx) && i < stored->count; i++) {
        double value = tl_dtype_read(storage, stored->type, locate(stored, i));
        if (type == TL_F32)
            ((float *)values)[i] = (float)value;
        else
            ((int32_t *)values)[i] = fabs(value) <= INT32_MAX ? (int32_t)value : -1;
    }
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? values : NULL;
}

float *tl_stored_floats(tl_ctx *ctx, const tl_stored_tensor *stored)
{
    return read_as(ctx, stored, TL_F32);
}

int32_t *tl_stored_integers(tl_ctx *ctx, const tl_stored_tensor *stored)
{
    return read_as(ctx, stored, TL_I32);
}

const char *tl_shape_text(tl_ctx *ctx, const int64_t *shape, int rank)
{
    const char *text = "[";
    for (int d = 0; d < rank; d++)
        text = tl_format(ctx, "%s%s%lld", text, d > 0 ? ", " : "", (long long)shape[d]);
    return tl_format(ctx, "%s]", text);
}
