/* series.h: the approximations behind GELU and softmax. They are macros, so that one text serves single
 * floats, the CPU's vectors and CUDA. */
#pragma once

/* e^x = 2^n e^r, where n is x / ln 2 rounded, so that |r| <= ln 2 / 2. Adding TL_ROUNDER rounds a float, and
 * leaves the integer in the low bits of the sum. ln 2 is taken in two parts, of which the first is exact. */
#define TL_LOG2_E 1.44269504F
#define TL_ROUNDER 0x1.8p23F
#define TL_EXP_REMAINDER(x, n) ((x) - (n) * 0.693359375F + (n) * 2.12194440e-4F)
/* The Taylor series of e^r, to the seventh power. */
#define TL_EXP_SERIES(r)                                                                                     \
    ((((((((r) * (1.0F / 5040) + 1.0F / 720) * (r) + 1.0F / 120) * (r) + 1.0F / 24) * (r) + 1.0F / 6) *      \
           (r) +                                                                                             \
       0.5F) *                                                                                               \
          (r) +                                                                                              \
      1) *                                                                                                   \
         (r) +                                                                                               \
     1)
/* Below this x, e^x counts as zero, so that later products do not become subnormal, which is slow. */
#define TL_EXP_CUTOFF (-60)

/* The standard normal distribution has the density TL_NORMAL_PEAK e^(-x^2 / 2). Its tail beyond |x| is
 * formula 26.2.17 of Abramowitz and Stegun, within 8e-8, with u = 1 / TL_TAIL_DENOMINATOR(|x|). */
#define TL_NORMAL_PEAK 0.398942280F
#define TL_TAIL_DENOMINATOR(magnitude) (1 + 0.2316419F * (magnitude))
#define TL_NORMAL_TAIL(density, u)                                                                           \
    ((density) * (u) *                                                                                       \
     (((u) * -0.356563782F + 0.319381530F) +                                                                 \
      ((u) * (u)) * (((u) * (u)) * 1.330274429F + ((u) * -1.821255978F + 1.781477937F))))
