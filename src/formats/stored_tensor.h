/* stored_tensor.h: a tensor in a file, read when it is needed. */
#pragma once
#include "base/dtype.h"

enum { TL_STORED_RANK = 8 };

typedef struct tl_stored_tensor tl_stored_tensor;
struct tl_stored_tensor {
    const char *name;
    tl_dtype type;
    int rank;
    int64_t shape[TL_STORED_RANK], strides[TL_STORED_RANK], offset; /* in elements of the storage */
    size_t count;
    /* A storage is a run of bytes that several tensors may share. `where` means something to `fetch` alone.
     */
    void (*fetch)(tl_ctx *ctx, const tl_stored_tensor *stored, void *storage);
    void *file;
    uint64_t where, storage_bytes;
};

/* Sets the count, after checking that every element lies in the storage. */
void tl_stored_check(tl_ctx *ctx, tl_stored_tensor *stored);
/* Reads the values in C order, as floats. `stored` may be NULL after an error. */
float *tl_stored_floats(tl_ctx *ctx, const tl_stored_tensor *stored);
/* Reads them as integers. A value that does not fit an int32 becomes -1. */
int32_t *tl_stored_integers(tl_ctx *ctx, const tl_stored_tensor *stored);
/* Formats a shape as "[64, 11]". */
const char *tl_shape_text(tl_ctx *ctx, const int64_t *shape, int rank);
