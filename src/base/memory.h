/* memory.h: the process's memory on the host. */
#pragma once
#include "base/date.h"

/* Large blocks go back to the system when they are freed, and leave no holes in the heap. */
void tl_return_freed_memory(void);
/* For steps, in which libtorch frees and allocates the same blocks of a few megabytes again and again. */
void tl_keep_freed_memory(void);
/* Zeroed pages of their own, which count as resident once they are touched. NULL after an error. */
void *tl_map(tl_ctx *ctx, int64_t bytes);

int64_t tl_resident_bytes(void);
int64_t tl_peak_resident_bytes(void);
/* What the process may grow to: the least of its cgroups' limits and what the machine has left. `root`
 * precedes /proc and /sys, and is "" for this machine. */
int64_t tl_available_bytes(tl_ctx *ctx, const char *root);

/* "20GiB", "1.5 GB", "512mib", or "20G" as Slurm means it, in powers of 1024. 0 if it is none of them. */
int64_t tl_bytes_parse(const char *text);
/* "412 MiB", "19.3 GiB" */
tl_label tl_bytes_label(int64_t bytes);
