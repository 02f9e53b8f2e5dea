/* White noise. kernels/jobs.h says what each kernel does. */
#include "kernels/common/thread.h"

/* A GPU's cosf keeps an array in memory, for angles far larger than these. */
DEVICE float cosine_of_turn(float turn)
{
#ifdef __CUDACC__
    return cospif(2 * turn);
#else
    return cosf(6.2831853F * turn);
#endif
}

/* The finaliser of SplitMix64, then Box and Muller's transform. */
DEVICE void noise(const tl_noise_job *job, thread t)
{
    uint64_t node = (uint64_t)(job->nodes ? job->nodes[t.item] : t.item);
    for (int64_t c = 0; c < job->out.columns; c++) {
        uint64_t z = job->key + (node * (uint64_t)job->out.columns + (uint64_t)c) * 0x9e3779b97f4a7c15;
        z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
        z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
        z ^= z >> 31;
        float radius = sqrtf(-2 * logf((float)((z >> 40) + 1) * 0x1p-24F)),
              turn = (float)(z & 0xffffff) * 0x1p-24F;
        *float_at(job->out, t.item, c) = job->deviation * radius * cosine_of_turn(turn);
    }
}
KERNEL(noise, tl_noise_job)
