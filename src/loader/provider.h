/* provider.h: where a rollout gets its data, one state at a time. */
#pragma once
#include "kernels/loss.h"

/* A state is [point, variable], normalised, on the device. Its lead counts steps from the latest input. */
typedef struct tl_supply tl_supply;
struct tl_supply {
    tl_matrix (*borrow)(tl_ctx *ctx, tl_supply *supply, int lead);
    /* Kernels that read the state may still be queued. */
    void (*give_back)(tl_supply *supply);
    /* The white noise of a member's step to this lead, for the sample whose state was borrowed last. */
    void (*draw)(tl_work *w, tl_supply *supply, int lead, int member, tl_noise_job job);
};
