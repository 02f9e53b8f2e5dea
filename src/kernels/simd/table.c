#include "kernels/simd/vector.h"

#define QUOTE_(word) #word
#define QUOTE(word) QUOTE_(word)

const tl_cpu_kernels TL_VARIANT(tl_cpu) = {
    .name = QUOTE(TL_ISA),
    .attention_forward = TL_VARIANT(tl_attention_forward),
    .attention_targets_backward = TL_VARIANT(tl_attention_targets_backward),
    .attention_sources_backward = TL_VARIANT(tl_attention_sources_backward),
    .dense_forward = TL_VARIANT(tl_dense_forward),
    .dense_backward = TL_VARIANT(tl_dense_backward),
    .panel = (int64_t)2 * LANES,
};
