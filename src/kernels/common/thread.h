/* thread.h: what a thread of a kernel can do.
 *
 * The files of this folder are both C and CUDA. A group of threads within a warp shares an item; all of them
 * take the same path to each group_sum and group_sync. On the CPU a group is one thread. With TL_EMULATED,
 * the tests run whole groups on the host. No kernel uses atomics, and offsets have 64 bits. */
#pragma once
#include "kernels/jobs.h"
#include "kernels/series.h"

#include <math.h>
#include <string.h>

typedef struct {
    int64_t item;
    int lane, size; /* within the group */
    unsigned mask;  /* of the group within its warp */
} thread;

enum { TL_BLOCK = 128 };

#ifdef __CUDACC__
#define DEVICE static __device__ __forceinline__
#define SELDOM static __device__ __noinline__
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")
#define count_bits __popc
#define ALIGNMENT 16
#define exchange __shfl_xor_sync
#define synchronise __syncwarp
/* The kernel that calls `name` in each thread, and launch_name. */
#define GRID(name, type)                                                                                     \
    static __global__ void __launch_bounds__(TL_BLOCK)                                                       \
        name##_kernel(const __grid_constant__ type job, int64_t begin, int64_t end)                          \
    {                                                                                                        \
        thread t = thread_at(blockIdx.x, threadIdx.x, job.group, begin);                                     \
        if (t.item < end)                                                                                    \
            name(&job, t);                                                                                   \
    }                                                                                                        \
    static void launch_##name(void *job, int64_t begin, int64_t end)                                         \
    {                                                                                                        \
        name##_kernel<<<blocks_for(end - begin, ((type *)job)->group), TL_BLOCK>>>(*(type *)job, begin,      \
                                                                                   end);                     \
    }
#define KERNEL(name, type)                                                                                   \
    GRID(name, type)                                                                                         \
    extern "C" void TL_VARIANT(tl_##name)(void *job, int64_t begin, int64_t end)                             \
    {                                                                                                        \
        launch_##name(job, begin, end);                                                                      \
    }
#elif defined(TL_EMULATED)
#define DEVICE static inline
#define SELDOM static __attribute__((noinline))
#define UNROLLED
#define NOT_UNROLLED
#define count_bits __builtin_popcount
#define ALIGNMENT 16
float exchange(unsigned mask, float value, int distance);
void synchronise(unsigned mask);
void emulate(void (*body)(const void *job, thread t), const void *job, int64_t begin, int64_t end);
/* The stand-in GPU queues a copy of the job instead. */
#ifndef LAUNCH
#define LAUNCH(body, job, size, begin, end) emulate(body, job, begin, end)
#endif
#define KERNEL(name, type)                                                                                   \
    static void name##_thread(const void *job, thread t)                                                     \
    {                                                                                                        \
        name(job, t);                                                                                        \
    }                                                                                                        \
    void TL_VARIANT(tl_##name)(void *job, int64_t begin, int64_t end)                                        \
    {                                                                                                        \
        LAUNCH(name##_thread, job, sizeof(type), begin, end);                                                \
    }
#else
#define DEVICE static inline __attribute__((always_inline))
#define SELDOM static __attribute__((noinline))
#define UNROLLED
#define NOT_UNROLLED
#define count_bits __builtin_popcount
#define ALIGNMENT 1
#define exchange(mask, value, distance) 0.0F
#define synchronise(mask) (void)(mask)
#define KERNEL(name, type)                                                                                   \
    void TL_VARIANT(tl_##name)(void *shared, int64_t begin, int64_t end)                                     \
    {                                                                                                        \
        const type job = *(type *)shared; /* a copy cannot alias the outputs */                              \
        for (int64_t item = begin; item < end; item++)                                                       \
            name(&job, (thread){item, 0, 1, 1});                                                             \
    }
#endif

/* Single instructions of NVIDIA's. Each use has a plain version beside it, for other GPUs and for the host.
 */
#ifdef __CUDA_ARCH__
#define PTX_EXP2(result, x) asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x))
#define PTX_RECIPROCAL(result, x) asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x))
#define PTX_TO_BF16(result, low, high)                                                                       \
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low))
#endif

static inline unsigned blocks_for(int64_t items, int group)
{
    return (unsigned)((items * group + TL_BLOCK - 1) / TL_BLOCK);
}

DEVICE thread thread_at(unsigned block, unsigned index, int group, int64_t begin)
{
    unsigned size = (unsigned)group, lane = index & (size - 1);
    thread t = {begin + (((int64_t)block * TL_BLOCK + index) >> count_bits(size - 1)), (int)lane, group,
                (0xffffffffU >> (TL_WARP - size)) << (index % TL_WARP - lane)};
    return t;
}

/* Every thread of the group gets the same bits. */
DEVICE float group_sum(thread t, float value)
{
    for (int distance = t.size / 2; distance > 0; distance /= 2)
        value += exchange(t.mask, value, distance);
    return value;
}

/* What the group has read and written so far is settled. */
DEVICE void group_sync(thread t)
{
    synchronise(t.mask);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH(i)                                                                                              \
    UNROLLED                                                                                                 \
    for (int i = 0; i < TL_LANES; i++)
/* The columns at which this thread's runs start. */
#define RUNS(c, t, count)                                                                                    \
    NOT_UNROLLED                                                                                             \
    for (int64_t c = (int64_t)t.lane * TL_LANES; c < (count); c += (int64_t)t.size * TL_LANES)
// NOLINTEND(bugprone-macro-parentheses)

typedef struct {
    float at[TL_LANES];
} run;

/* Each is one or two instructions. */
typedef struct __attribute__((packed, aligned(ALIGNMENT), may_alias)) {
    float at[TL_LANES];
} float_packet;
typedef struct __attribute__((packed, aligned(ALIGNMENT), may_alias)) {
    uint32_t pairs[TL_LANES / 2];
} bf16_packet;
typedef struct __attribute__((packed, aligned(ALIGNMENT), may_alias)) {
    float at[4];
} float_quad;

DEVICE uint32_t bits_of(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

DEVICE float from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* To the nearest, and a tie to the even one. */
DEVICE uint32_t to_bf16(float x)
{
    uint32_t bits = bits_of(x);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE uint32_t to_bf16_pair(float low, float high)
{
#ifdef PTX_TO_BF16
    uint32_t pair;
    PTX_TO_BF16(pair, low, high);
    return pair;
#else
    return to_bf16(low) | to_bf16(high) << 16;
#endif
}

DEVICE float element(tl_matrix m, int64_t row, int64_t column)
{
    int64_t at = row * m.stride + column;
    return m.type == TS_BFLOAT16 ? from_bits((uint32_t)((const uint16_t *)m.data)[at] << 16)
                                 : ((const float *)m.data)[at];
}

DEVICE float *float_at(tl_matrix m, int64_t row, int64_t column)
{
    return (float *)m.data + row * m.stride + column;
}

DEVICE char *address(tl_matrix m, int64_t row, int64_t column)
{
    return (char *)m.data + (row * m.stride + column) * (m.type == TS_BFLOAT16 ? 2 : 4);
}

DEVICE run zeros(void)
{
    run r = {{0}};
    return r;
}

/* For a run that is short or not aligned. */
SELDOM run load_singly(const void *at, ts_dtype type, int64_t count)
{
    run r;
    tl_matrix m = {(void *)at, 1, count, 0, type};
    EACH (i)
        r.at[i] = i < count ? element(m, 0, i) : 0;
    return r;
}

SELDOM void store_singly(void *at, ts_dtype type, int64_t count, run r)
{
    EACH (i) {
        if (i < count && type == TS_BFLOAT16)
            ((uint16_t *)at)[i] = (uint16_t)to_bf16(r.at[i]);
        else if (i < count)
            ((float *)at)[i] = r.at[i];
    }
}

/* A whole, aligned run. */
DEVICE run load_packet(const void *at, ts_dtype type)
{
    run r;
    if (type == TS_BFLOAT16) {
        bf16_packet p = *(const bf16_packet *)at;
        EACH (i)
            r.at[i] = from_bits(i % 2 ? p.pairs[i / 2] & 0xffff0000 : p.pairs[i / 2] << 16);
    } else {
        float_packet p = *(const float_packet *)at;
        EACH (i)
            r.at[i] = p.at[i];
    }
    return r;
}

DEVICE void store_packet(void *at, ts_dtype type, run r)
{
    if (type == TS_BFLOAT16) {
        bf16_packet p;
        UNROLLED
        for (int i = 0; i < TL_LANES; i += 2)
            p.pairs[i / 2] = to_bf16_pair(r.at[i], r.at[i + 1]);
        *(bf16_packet *)at = p;
    } else {
        float_packet p;
        EACH (i)
            p.at[i] = r.at[i];
        *(float_packet *)at = p;
    }
}

/* Zero from column `end` on. */
DEVICE run load_until(tl_matrix m, int64_t row, int64_t column, int64_t end)
{
    if (column >= end)
        return zeros();
    const void *at = address(m, row, column);
    if (column + TL_LANES > end || (uintptr_t)at % ALIGNMENT != 0)
        return load_singly(at, m.type, end - column);
    return load_packet(at, m.type);
}

DEVICE void store_until(tl_matrix m, int64_t row, int64_t column, int64_t end, run r)
{
    if (column >= end)
        return;
    void *at = address(m, row, column);
    if (column + TL_LANES > end || (uintptr_t)at % ALIGNMENT != 0)
        store_singly(at, m.type, end - column, r);
    else
        store_packet(at, m.type, r);
}

DEVICE run load_run(tl_matrix m, int64_t row, int64_t column)
{
    return load_until(m, row, column, m.columns);
}

DEVICE void store_run(tl_matrix m, int64_t row, int64_t column, run r)
{
    store_until(m, row, column, m.columns, r);
}

/* a + factor b */
DEVICE run plus(run a, float factor, run b)
{
    EACH (i)
        a.at[i] += factor * b.at[i];
    return a;
}

DEVICE float total(run a)
{
    return ((a.at[0] + a.at[4]) + (a.at[2] + a.at[6])) + ((a.at[1] + a.at[5]) + (a.at[3] + a.at[7]));
}

DEVICE float dot(run a, run b)
{
    EACH (i)
        a.at[i] *= b.at[i];
    return total(a);
}

/* To a unit in the last place. */
DEVICE float reciprocal(float x)
{
#ifdef PTX_RECIPROCAL
    float result;
    PTX_RECIPROCAL(result, x);
    return result;
#else
    return 1 / x;
#endif
}

/* e^x for x up to 80. The CPU's is that of simd/vector.h, in a form that the compiler makes vector code of.
 */
DEVICE float decay(float x)
{
#ifdef PTX_EXP2
    float result;
    PTX_EXP2(result, x * TL_LOG2_E);
    return result;
#else
    float shifted = x * TL_LOG2_E + TL_ROUNDER, n = shifted - TL_ROUNDER, r = TL_EXP_REMAINDER(x, n);
    return x < TL_EXP_CUTOFF ? 0 : TL_EXP_SERIES(r) * from_bits((bits_of(shifted) + 127) << 23);
#endif
}

/* P(X <= x) for a standard normal X, and its density at x. */
DEVICE float normal_below(float x, float *density)
{
    float u = reciprocal(TL_TAIL_DENOMINATOR(fabsf(x)));
    *density = TL_NORMAL_PEAK * decay(-0.5F * x * x);
    float tail = TL_NORMAL_TAIL(*density, u);
    return x < 0 ? tail : 1 - tail;
}

/* NaN stays NaN. */
DEVICE float clamp(float x, float low, float high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}
