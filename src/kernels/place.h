/* place.h: choosing a device and its kernels. */
#pragma once
#include "kernels/work.h"

/* device: "auto", "cpu" or "cuda". precision: "fp32" or "bf16". threads: 0 for libtorch's choice. On a GPU, each
 * kernel is first compared with its plain version. With `only_planned`, "cuda" need not be present. */
tl_placement tl_place(tl_ctx *ctx, const char *device, const char *precision, int threads, bool only_planned);
/* The sets that this processor runs, fastest first, and then NULL. */
const tl_kernels *const *tl_cpu_sets(void);

/* Whether the device is one that is present. */
bool tl_is_present(tl_placement on);
/* What the process could use of the device in all. */
int64_t tl_capacity(tl_ctx *ctx, tl_placement on);
/* The most that the process has had resident; of a GPU, what is in use now, which grows only. */
int64_t tl_peak_bytes(tl_placement on);
