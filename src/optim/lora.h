/* lora.h: low-rank adaptation (Hu et al., 2022): weight = start + scale * up * down.
 *
 * The factors take their gradients from the weight's, and the weight is rewritten after each update. The
 * model and its checkpoints thus have plain, merged weights at all times. */
#pragma once
#include "kernels/adamw.h"

/* The tensors of an adapter. Each factor is followed by AdamW's two moments of it. */
enum {
    TL_LORA_START,
    TL_LORA_DOWN,
    TL_LORA_DOWN_MEAN,
    TL_LORA_DOWN_SQUARE,
    TL_LORA_UP,
    TL_LORA_UP_MEAN,
    TL_LORA_UP_SQUARE,
    TL_LORA_TENSORS
};
extern const char *const tl_lora_names[TL_LORA_TENSORS];

typedef struct {
    tl_tensor tensors[TL_LORA_TENSORS];
    double scale;
} tl_lora;

/* For a weight [out, in]. `up` starts at zero. TL_LORA_START is left for the caller to fill. */
tl_lora *tl_lora_new(tl_workspace *memory, int64_t out, int64_t in, int rank, double scale, uint64_t seed,
                     uint64_t stream);
/* Updates the factors from the weight's gradient, and rewrites the weight. */
void tl_lora_update(tl_workspace *w, const tl_lora *adapter, const tl_adamw *adamw, tl_tensor weight,
                    tl_tensor gradient);
