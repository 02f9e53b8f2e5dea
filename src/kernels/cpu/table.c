#include "kernels/cpu/vector.h"

#define QUOTE_(word) #word
#define QUOTE(word) QUOTE_(word)
#define ALL_KERNELS(X)                                                                                       \
    TL_COMMON_KERNELS(X)                                                                                     \
    TL_ATTENTION_KERNELS(X)                                                                                  \
    TL_CPU_KERNELS(X)

ALL_KERNELS(TL_KERNEL_DECLARATION)

const tl_kernels TL_VARIANT(tl_kernels) = {
    .name = QUOTE(TL_ISA), .panel = (int64_t)2 * LANES, ALL_KERNELS(TL_KERNEL_ENTRY)};
