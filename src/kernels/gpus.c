#include "kernels/gpus.h"

#include "base/file.h"
#include "base/text.h"

#include <stdlib.h>
#include <unistd.h>

/* "NoDevFiles" is what Slurm sets for a job that asked for none. */
static bool hides_all(const char *visible)
{
    return !*visible || *visible == '-' || tl_among(visible, "NoDevFiles none void");
}

const char *tl_sign_of_gpu(tl_ctx *ctx)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && hides_all(visible))
        return NULL;

    /* Lists of devices, in which 0 is the first, from Slurm, PBS and LSF. */
    static const char *const lists[] = {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"};
    for (size_t i = 0; i < TL_COUNT(lists); i++) {
        const char *list = tl_environment(lists[i]);
        if (list)
            return tl_format(ctx, "this job was given GPUs (%s=%.80s)", lists[i], list);
    }
    static const char *const counts[] = {"SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE", "SLURM_GPUS", "NGPUS"};
    for (size_t i = 0; i < TL_COUNT(counts); i++) {
        const char *count = tl_environment(counts[i]);
        if (count && !tl_equal(count, "0"))
            return tl_format(ctx, "this job was given GPUs (%s=%.80s)", counts[i], count);
    }

    tl_paths devices = tl_path_glob(ctx, "/dev", "nvidia[0-9]*");
    for (size_t i = 0; i < devices.count; i++)
        if (access(devices.items[i], R_OK | W_OK) == 0)
            return tl_format(ctx, "this machine has a GPU (%s)", devices.items[i]);
    return NULL;
}
