/* random.h: seeded numbers that are the same on every machine. */
#pragma once
#include "base/ctx.h"

typedef struct {
    uint64_t state;
} tl_random;

/* Streams of one seed are independent of each other. */
tl_random tl_random_stream(uint64_t seed, uint64_t stream);
uint64_t tl_random_bits(tl_random *random);
/* Returns a number in [low, high). */
double tl_random_uniform(tl_random *random, double low, double high);
/* Returns a whole number in [0, count). */
size_t tl_random_index(tl_random *random, size_t count);

/* Returns 32 hexadecimal digits, which come from the operating system and from no seed. */
char *tl_random_id(tl_ctx *ctx);
