/* strip_job.h: what the innermost product is given, in vector registers or by AMX. */
#pragma once
#include "kernels/cpu/words.h"

/* A strip of rows times a panel of columns. */
typedef struct {
    const float *a, *b;
    int64_t a_row, depth; /* in words: the stride of the strip's rows, and their length */
    const char *next;     /* memory to prefetch meanwhile, */
    int64_t pace;         /* at so many bytes for each step of the depth */
} strip_job;
