#include "kernels/cpu.h"

const tl_cpu_kernels *tl_cpu_best(void)
{
#ifdef __x86_64__
    extern const tl_cpu_kernels tl_cpu_avx2;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &tl_cpu_avx2;
#endif
    return &tl_cpu_portable;
}
