/* shim.h: libtorch behind C.
 *
 * Functions that return bool give false on failure, and ts_error() then says why. Every tensor that comes
 * out of a function is a new reference, to be released with ts_free. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TS_MAX_RANK = 8, TS_MAX_TENSORS = 8 };

/* The values are those of c10::ScalarType, so they also serve as operator arguments. */
typedef enum { TS_BYTE = 0, TS_INT64 = 4, TS_FLOAT32 = 6, TS_FLOAT64 = 7, TS_BFLOAT16 = 15 } ts_dtype;
typedef enum { TS_CPU, TS_CUDA } ts_device;
typedef struct ts_tensor ts_tensor;

typedef struct {
    int rank;
    int64_t shape[TS_MAX_RANK];
    int64_t count;
    int dtype;
    ts_device device;
    bool contiguous;
    void *data;
} ts_info;

/* TS_UNDEFINED stands for no tensor where a schema has no question mark. */
typedef enum {
    TS_NONE,
    TS_TENSOR,
    TS_TENSORS,
    TS_INT,
    TS_INTS,
    TS_REAL,
    TS_BOOL,
    TS_BOOLS,
    TS_TEXT,
    TS_UNDEFINED
} ts_kind;

typedef struct {
    ts_kind kind;
    size_t count; /* of a list */
    union {
        const ts_tensor *tensor;
        const ts_tensor *const *tensors;
        int64_t integer;         /* TS_BOOL too */
        const int64_t *integers; /* TS_BOOLS too */
        double real;
        const char *text;
    } as;
} ts_arg;

/* The calling thread's latest failure. */
const char *ts_error(void);
const char *ts_version(void);

bool ts_empty(ts_dtype dtype, ts_device device, const int64_t *shape, int rank, ts_tensor **out);
/* A matrix on memory that the caller keeps alive. */
bool ts_borrow(void *data, ts_dtype dtype, ts_device device, int64_t rows, int64_t columns, int64_t stride,
               ts_tensor **out);
bool ts_convert(const ts_tensor *tensor, ts_dtype dtype, ts_device device, ts_tensor **out);
bool ts_share(const ts_tensor *tensor, ts_tensor **out);
bool ts_describe(const ts_tensor *tensor, ts_info *info);
void ts_free(ts_tensor *tensor);
/* The number of references that have not been released. */
int64_t ts_live_tensors(void);

/* Runs the ATen operator "name" or "name.overload". Arguments left off the end take their defaults. The
 * first n_results results are returned; an undefined one is NULL. */
bool ts_call(const char *name, const ts_arg *args, size_t n_args, ts_tensor **results, size_t n_results);

/* Returns the previous setting. */
bool ts_record_gradients(bool on);
/* Whether operators that have a choice give the same bits every time, in the whole process. Returns the
 * previous setting. */
bool ts_deterministic(bool on);
bool ts_require_gradient(ts_tensor *leaf, bool on);
/* *out is NULL if no gradient has reached the leaf. */
bool ts_gradient(const ts_tensor *leaf, ts_tensor **out);
/* Backward then adds to this tensor in place. */
bool ts_set_gradient(ts_tensor *leaf, const ts_tensor *gradient);
bool ts_backward(const ts_tensor *scalar);
/* Adds to no leaf's gradient, and keeps what backward needs. */
bool ts_differentiate(const ts_tensor *scalar, const ts_tensor *input, ts_tensor **out);

/* Calls body for each number below `count`, on a team of so many of libtorch's threads. */
bool ts_on_threads(int team, int count, void (*body)(void *payload, int number), void *payload);
bool ts_set_threads(int count);
int ts_threads(void);

/* Whether this libtorch was built with CUDA. */
bool ts_has_cuda(void);
bool ts_cuda_devices(int *count);
/* The one that TS_CUDA means on this thread. Whatever the environment says, its float32 products do not use
 * TF32, its bfloat16 products are summed in float32 throughout, and its convolutions are deterministic. */
bool ts_select_cuda(int index);

#ifdef __cplusplus
}
#endif
