/* Prints the operations a second that one core reaches in registers alone: in fp32, and then in AVX-512 bf16
 * if it has that. bench/step.py compiles it for the processor that it runs on. */
#include <stdio.h>
#include <time.h>
#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

/* Enough independent sums to hide the latency of an instruction. */
enum { SUMS = LANES == 16 ? 24 : 12, REPEATS = 10 * 1000 * 1000 };

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef vector multiply_add(vector sum, vector factor);

/* The compiler cannot know these, so it computes everything. */
static volatile vector input, output;

static inline __attribute__((always_inline)) void print_rate(multiply_add *step, int products_in_a_lane)
{
    vector sums[SUMS], factor = input;
    for (int s = 0; s < SUMS; s++)
        sums[s] = input;

    clock_t began = clock();
    for (int i = 0; i < REPEATS; i++) {
#pragma GCC unroll 24
        for (int s = 0; s < SUMS; s++)
            sums[s] = step(sums[s], factor);
    }
    for (int s = 0; s < SUMS; s++)
        output = sums[s];
    double seconds = (double)(clock() - began) / CLOCKS_PER_SEC;
    printf("%g\n", 2.0 * products_in_a_lane * LANES * SUMS * REPEATS / seconds);
}

static inline vector in_fp32(vector sum, vector factor)
{
    return sum * factor + factor;
}

#ifdef __AVX512BF16__
static inline vector in_bf16(vector sum, vector factor)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)factor, (__m512bh)factor);
}
#endif

int main(void)
{
    print_rate(in_fp32, 1);
#ifdef __AVX512BF16__
    print_rate(in_bf16, 2);
#endif
    return 0;
}
