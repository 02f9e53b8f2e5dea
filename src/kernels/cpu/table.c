#include "kernels/cpu/vector.h"
#include "kernels/fused_jobs.h"

#define ALL_KERNELS(X)                                                                                       \
    TL_COMMON_KERNELS(X)                                                                                     \
    TL_ATTENTION_KERNELS(X)                                                                                  \
    TL_CPU_KERNELS(X)

ALL_KERNELS(TL_KERNEL_DECLARATION)
extern const tl_linear_kernels TL_VARIANT(tl_linear_kernels);

const tl_kernels TL_VARIANT(tl_kernels) = {
    .name = TL_ISA_NAME, .linear = &TL_VARIANT(tl_linear_kernels), ALL_KERNELS(TL_KERNEL_ENTRY)};
