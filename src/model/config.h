/* config.h: what a model is, apart from its graph and its weights. options.h has the table of its options,
 * and description.h its form in a file. */
#pragma once
#include "dataset/variable.h"
#include "graph/graph.h"
#include "model/kinds.h"
#include "model/post.h"

enum { TL_MAX_INPUT_TIMES = 16 };

/* The loss that training minimises and validation reports. */
typedef struct {
    const tl_loss_kind *kind;
    double parameter; /* a recipe gives it, so it is 0 in the config of a checkpoint */
} tl_loss_config;

typedef struct {
    int channels, layers, input_times;
    int64_t timestep;  /* seconds */
    bool latent_skip;  /* the encoder's output is added to the processor's */
    bool fill_targets; /* the loss is taken against an imputer's values too */
    tl_block_config blocks[TL_STAGES];
    int learned[TL_SETS]; /* channels per edge or node; may be 0 */
    /* Of an ensemble model, which also has the step flag. Without channels, the model is deterministic. */
    struct {
        int channels, hidden;
        double deviation;
    } noise;
    /* If positive, a step adds its change to the latest state as an octahedral grid of this size has it. */
    int truncation;
    tl_variables variables;
    tl_bound *bounds; /* on the outputs in normalised units, applied in order */
    int n_bounds;
    tl_post_processors post;
    tl_loss_config loss;
} tl_model_config;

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
