/* dtype.h: arrays of little-endian numbers, as files store them. */
#pragma once
#include "base/ctx.h"

typedef enum {
    TL_NO_NUMBER,
    TL_U8,
    TL_I32,
    TL_I64,
    TL_F16,
    TL_BF16,
    TL_F32,
    TL_F64,
    TL_I8,
    TL_I16,
    TL_U16,
    TL_U32,
    TL_U64
} tl_dtype;

/* The bytes of one number; 0 for TL_NO_NUMBER. */
size_t tl_dtype_size(tl_dtype type);
/* The type that NumPy calls so, such as "f4" or "float32"; else TL_NO_NUMBER. */
tl_dtype tl_dtype_of_numpy(const char *name);
/* Returns entry `index` of an array that need not be aligned. */
double tl_dtype_read(const void *array, tl_dtype type, size_t index);
