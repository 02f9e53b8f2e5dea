/* device.h: choosing a device and its kernels. */
#pragma once
#include "kernels/workspace.h"

typedef struct {
    const char *device;         /* "auto", "cpu" or "cuda" */
    const char *precision;      /* "fp32", "bf16", or "auto" for bf16 on a GPU alone */
    int threads;                /* 0 for libtorch's choice, within this process's share of the node */
    bool only_planned;          /* "cuda" need not be present */
    int local_rank, local_size; /* among the processes of the node, or both 0 */
} tl_device_request;

/* The kernels of a GPU, and those for AMX, are first compared with their plain versions. "auto" fails where
 * there is a GPU that it cannot use. */
tl_placement tl_device_place(tl_ctx *ctx, tl_device_request request);
/* Whether this build could use a GPU, given one and a driver. */
bool tl_is_cuda_build(void);
/* The kernels of each instruction set that this processor has, fastest first, and then NULL. */
const tl_kernels *const *tl_cpu_sets(void);

/* False for a GPU that is only planned for. */
bool tl_device_is_present(tl_placement on);
/* What the process could use of the device in all. */
int64_t tl_device_capacity(tl_ctx *ctx, tl_placement on);
/* On a CPU, the most that the process has had resident. On a GPU it is what is in use now, since nothing is
 * given back. */
int64_t tl_device_peak_bytes(tl_placement on);
