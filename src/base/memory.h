/* memory.h: the process's memory on the host. */
#pragma once
#include "base/date.h"

/* Makes malloc return large blocks to the system when they are freed, so that they leave no holes in the
 * heap. */
void tl_return_freed_memory(void);
/* Makes malloc keep freed blocks. This suits training steps, in which libtorch frees and allocates the same
 * blocks of a few megabytes again and again. */
void tl_keep_freed_memory(void);
/* Maps zeroed pages outside the heap, which count as resident once they are touched. Returns NULL after an
 * error. */
void *tl_memory_map(tl_ctx *ctx, int64_t bytes);

int64_t tl_resident_bytes(void);
int64_t tl_peak_resident_bytes(void);
/* Returns what the process may grow to: the least of its cgroups' limits and what the machine has left.
 * `root` precedes /proc and /sys, and is "" for this machine. */
int64_t tl_available_bytes(tl_ctx *ctx, const char *root);

/* Reads a size such as "20GiB", "1.5 GB" or "512mib". A bare prefix, as in "20G", is a power of 1024, as in
 * Slurm. Returns 0 if the text is no size. */
int64_t tl_bytes_parse(const char *text);
/* Formats a size as "412 MiB" or "19.3 GiB". */
tl_label tl_bytes_label(int64_t bytes);
