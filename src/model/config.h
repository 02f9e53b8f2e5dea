/* config.h: what a model is, apart from its graph and its weights. */
#pragma once
#include "base/lists.h"
#include "dataset/variable.h"
#include "formats/short_names.h"
#include "graph/graph.h"
#include "model/kinds.h"

enum { TL_MAX_INPUT_TIMES = 16 };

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
    const json_t *json; /* the same, as a checkpoint stores it; docs/formats.md lists the fields */
} tl_model_config;

extern const char *const tl_role_names[TL_ROLES];

/* Checks everything. Borrows the JSON. */
tl_model_config *tl_model_config_parse(tl_ctx *ctx, const json_t *json);
/* An entry of the list "variables", as a new reference. */
json_t *tl_variable_json(const tl_variable *variable);
/* An entry of the list "bounds", as a new reference. `total` may be NULL. */
json_t *tl_bound_json(json_t *names, double low, double high, bool leaky, const char *total);
