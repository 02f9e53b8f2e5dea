/* loss.h: the loss that a recipe asks for. */
#pragma once
#include "job/layout.h"

typedef struct {
    tl_recipe *recipe;
    const json_t *settings; /* the user's own */
    bool of_ensemble;       /* a sample has several members */
    bool resumes;           /* the recipe is that of a run which goes on */
    bool new_graph;         /* some domain has other points than the base */
    /* For tendencies and new targets: the global dataset, and then the regional ones. Any may be NULL. */
    const tl_dataset *const *datasets;
    size_t n_datasets;
} tl_loss_request;

/* The loss that loss.function names or, for auto, the model's own. If that does not suit the number of
 * members, the usual loss for them takes its place. */
const tl_loss_kind *tl_job_loss_choose(const tl_recipe *recipe, const tl_model_config *config,
                                       bool of_ensemble);
/* Refuses a loss that the user's own settings name in vain. */
void tl_job_loss_check_given(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                             const tl_loss_kind *chosen);
/* Refuses a loss that cannot train the model. `config` still has the base's loss. */
void tl_job_loss_check_members(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                               const tl_model_config *config);
/* Replaces the base's loss in `config` with the recipe's, parts and all, and completes the variables'
 * tendency ratios if a part needs them. The recipe loses what it has inherited in vain. */
void tl_job_loss_design(tl_ctx *ctx, const tl_loss_request *request, tl_model_config *config);
/* The loss on one domain's points. */
tl_loss tl_job_loss_on(tl_ctx *ctx, const tl_loss_config *loss, const tl_layout *layout);
/* The variables that a job reads: the model's, and then the targets of a loss that has been designed. */
const tl_variables *tl_job_loss_variables(tl_ctx *ctx, const tl_model_config *config);
/* A line on each part, unless the loss is the usual one. */
void tl_job_loss_note(tl_ctx *ctx, const tl_model *model);
