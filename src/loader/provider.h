/* provider.h: where a rollout gets its data, one state at a time. */
#pragma once
#include "kernels/noise.h"

/* A state is [point, variable], normalised, on the device. Its lead counts steps from the latest input. */
typedef struct tl_provider tl_provider;
struct tl_provider {
    tl_matrix (*borrow)(tl_ctx *ctx, tl_provider *provider, int lead);
    /* Kernels that read the state may still be queued. */
    void (*give_back)(tl_provider *provider);
    /* The white noise of a member's step to this lead, for the sample whose state was borrowed last. */
    void (*draw)(tl_workspace *w, tl_provider *provider, int lead, int member, tl_noise_job job);
};
