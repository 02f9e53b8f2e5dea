/* npz.h: what numpy.savez writes: a zip archive with a .npy file for each array. */
#pragma once
#include "base/ctx.h"

enum { TL_NPZ_RANK = 8, TL_NPZ_MAX_VALUES = 1 << 28 };

typedef struct tl_npz tl_npz;

typedef struct {
    int rank;
    size_t shape[TL_NPZ_RANK], count;
    const double *values; /* in C order; NULL after an error */
} tl_npz_values;

/* NULL after an error. The other functions accept that. */
const tl_npz *tl_npz_open(tl_ctx *ctx, const char *path);
/* Names are without ".npy". */
bool tl_npz_has(tl_ctx *ctx, const tl_npz *npz, const char *name);
/* An array of little-endian integers, floats or booleans. Anything else is an error, and so is its absence.
 */
tl_npz_values tl_npz_array(tl_ctx *ctx, const tl_npz *npz, const char *name);
/* The same for the one array of a .npy file. */
tl_npz_values tl_npy_read(tl_ctx *ctx, const char *path);
/* An array that is one ASCII text. It is empty after an error. */
const char *tl_npz_text(tl_ctx *ctx, const tl_npz *npz, const char *name);
