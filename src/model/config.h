/* config.h: what a model is, apart from its graph and its weights. options.h has the table of its options,
 * and description.h its form in a file. */
#pragma once
#include "dataset/variable.h"
#include "graph/graph.h"
#include "model/kinds.h"
#include "model/loss.h"
#include "model/post.h"

enum { TL_MAX_INPUT_TIMES = 16 };

typedef struct {
    int channels, layers, input_times;
    int64_t timestep;  /* seconds */
    bool latent_skip;  /* the encoder's output is added to the processor's */
    bool fill_targets; /* the loss is taken against an imputer's values too */
    tl_block_config blocks[TL_STAGES];
    int learned[TL_SETS]; /* channels per edge or node; may be 0 */
    /* A model with channels of noise is an ensemble model, and has the step flag. */
    struct {
        int channels, hidden;
        double deviation;
        const tl_activation_kind *activation; /* of the MLP that embeds it */
        const tl_norm_kind *norm;             /* after that MLP */
        double norm_eps;                      /* 0 stands for the kind's own */
        bool injected; /* it enters by a linear layer before the processor, and not by conditional norms */
        int grid; /* if positive, the graphs have a noise matrix, from about as many nodes as this octahedral
                     grid */
    } noise;
    bool step_flag;       /* an ensemble model without noise has it too */
    bool reference_input; /* the field to which a step adds its change is also an input of the points */
    /* If positive, a step adds its change to the latest state as an octahedral grid of this size has it. */
    int truncation;
    tl_variables variables;
    tl_bound *bounds; /* on the outputs in normalised units, applied in order */
    int n_bounds;
    tl_post_processors post;
    tl_loss_config loss;
} tl_model_config;

static inline bool tl_model_is_ensemble(const tl_model_config *config)
{
    return config->noise.channels > 0 || config->step_flag;
}

/* The inputs that a point has for the reference field. They follow those of the states. */
static inline int tl_model_reference_inputs(const tl_model_config *config)
{
    return config->reference_input ? config->variables.n_inputs - config->variables.n_forcings : 0;
}

/* The sizes and kinds of the MLP and the norm that embed the noise, as a block would have them. */
tl_block_config tl_model_noise_block(const tl_model_config *config);

extern const char *const tl_role_names[TL_ROLES];

/* A bound that names its outputs, and so stays valid while the variables change. */
typedef struct {
    const char **names;
    size_t count;
    double low, high; /* may be infinite */
    bool leaky;
    const char *total; /* if not NULL, the result is a fraction of this output */
} tl_named_bound;

typedef struct {
    tl_named_bound *items;
    size_t count, capacity;
} tl_named_bounds;

void tl_named_bounds_add(tl_ctx *ctx, tl_named_bounds *bounds, tl_named_bound bound);

/* Checks the variables, which are in the order of the weights, and the bounds, and gives the model copies of
 * both. Borrows the variables' texts. */
void tl_model_config_set_variables(tl_ctx *ctx, tl_model_config *config, const tl_variable *variables,
                                   size_t count, tl_named_bounds bounds);
/* Copies of what that function was given. */
tl_variable *tl_model_config_variables(tl_ctx *ctx, const tl_model_config *config);
tl_named_bounds tl_model_config_bounds(tl_ctx *ctx, const tl_model_config *config);
