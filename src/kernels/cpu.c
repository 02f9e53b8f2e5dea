#include "kernels/cpu.h"

extern const tl_cpu_kernels tl_cpu_portable, tl_cpu_avx2, tl_cpu_avx512;

const tl_cpu_kernels *const *tl_cpu_sets(void)
{
#ifdef __x86_64__
    static const tl_cpu_kernels *const sets[] = {&tl_cpu_avx512, &tl_cpu_avx2, &tl_cpu_portable, NULL};
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return sets + 2;
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") ? sets : sets + 1;
#else
    static const tl_cpu_kernels *const sets[] = {&tl_cpu_portable, NULL};
    return sets;
#endif
}
