/* matrix.h: rows of numbers in memory that belongs to someone else. CUDA code reads this too. */
#pragma once
#include "shim.h"

/* Zero is "no matrix". While a plan is tried, matrices have shapes but no data. */
typedef struct {
    void *data;
    int64_t rows, columns, stride; /* the stride is in elements */
    ts_dtype type;                 /* float32 or bfloat16 */
} tl_matrix;

#ifndef __cplusplus
#define TL_NO_MATRIX ((tl_matrix){0})

static inline bool tl_has(tl_matrix m)
{
    return m.columns > 0;
}

static inline int64_t tl_type_size(ts_dtype type)
{
    return type == TS_BFLOAT16 ? 2 : 4;
}

static inline tl_matrix tl_float_matrix(void *data, int64_t rows, int64_t columns)
{
    return (tl_matrix){data, rows, columns, columns, TS_FLOAT32};
}

/* Whether each row starts at a multiple of 16 bytes, as a GPU's widest loads need. No matrix does too. */
static inline bool tl_is_aligned(tl_matrix m)
{
    return !tl_has(m) || ((uintptr_t)m.data | (uintptr_t)(m.stride * tl_type_size(m.type))) % 16 == 0;
}

/* A part of no matrix is no matrix. */
static inline tl_matrix tl_part_of(tl_matrix m, int64_t row, int64_t rows, int64_t column, int64_t columns)
{
    if (!tl_has(m))
        return m;
    char *data = m.data ? (char *)m.data + (row * m.stride + column) * tl_type_size(m.type) : NULL;
    return (tl_matrix){data, rows, columns, m.stride, m.type};
}

static inline tl_matrix tl_rows(tl_matrix m, int64_t first, int64_t count)
{
    return tl_part_of(m, first, count, 0, m.columns);
}

static inline tl_matrix tl_columns(tl_matrix m, int64_t first, int64_t count)
{
    return tl_part_of(m, 0, m.rows, first, count);
}

static inline tl_matrix tl_last_column(tl_matrix m)
{
    return tl_columns(m, m.columns - 1, 1);
}

/* A float32 vector of one row, as one column. */
static inline tl_matrix tl_upright(tl_matrix vector)
{
    return tl_has(vector) ? tl_float_matrix(vector.data, vector.columns, 1) : vector;
}
#endif
