/* optimiser.h: AdamW or Muon over a network, with frozen tensors, rates by group, adapters and a moving
 * average. It also keeps the weights of a teacher. */
#pragma once

#include "job/job.h"
#include "optim/lora.h"

/* How one parameter is trained. */
typedef struct {
    double factor;     /* on the rate; NaN for that of its group, and 0 if frozen */
    tl_lora *adapter;  /* or NULL */
    tl_tensor average; /* or undefined */
    tl_tensor outside; /* of learned rows beside a teacher, else undefined; [row, 1]: 1 outside the region,
                          else 0 */
} tl_treatment;

typedef struct {
    const tl_network *network;
    const tl_recipe *recipe;
    tl_treatment *treatments; /* [parameter] */
    tl_optimiser_state state;
    int64_t inherited;               /* updates that the moments saw before this run */
    double group_factors[TL_GROUPS]; /* on the rate */
    int rank;
    tl_workspace memory; /* of the state */
    char *teacher; /* a block like that of the network's values; NULL without a teacher, or until it is placed
                    */
} tl_optimiser;

/* Marks the parameters that are trained, and counts the memory of its state. */
tl_optimiser *tl_optimiser_new(tl_ctx *ctx, const tl_job *job);
/* Allocates that state, with moments of zero, for a network that is placed. */
void tl_optimiser_place(tl_ctx *ctx, tl_optimiser *optimiser);
/* Brings that state and the gradients back to how they were placed. */
void tl_optimiser_reset(tl_ctx *ctx, tl_optimiser *optimiser);
/* Whether the run keeps its first weights as a teacher, which takes as much memory as the network's values.
 */
bool tl_optimiser_has_teacher(const tl_optimiser *optimiser);
/* Whether Muon updates the parameter, if that is trained. */
bool tl_optimiser_uses_muon(const tl_recipe *recipe, const tl_parameter *parameter);
/* Once the weights have their values: starts the adapters, the average and the teacher from them. */
void tl_optimiser_begin(tl_ctx *ctx, const tl_optimiser *optimiser);
/* The sum of the squared gradients, on the device. */
tl_tensor tl_optimiser_squared_gradient(const tl_workspace *w, const tl_network *network);
/* Updates the shared weights and the domain's learned rows, and clears their gradients. `step` counts this
 * run's updates from 1, and `turn` those of the domain. */
void tl_optimiser_step(tl_workspace *w, const tl_optimiser *optimiser, double rate, int64_t step,
                       size_t domain, int64_t turn);
/* Exchanges the weights and their average, if there is one. Scores and checkpoints are of the average. */
void tl_optimiser_swap(tl_ctx *ctx, const tl_optimiser *optimiser);
