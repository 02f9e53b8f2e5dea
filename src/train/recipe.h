/* recipe.h: the settings of a run, typed and complete. docs/recipe.md explains each. */
#pragma once
#include "base/date.h"
#include "base/json.h"

#define TL_DEFAULT_OUTPUT "runs"

/* Where a setting may be "auto", an int is then -1, a double NaN, and a list NULL. Unset text is NULL. */
typedef struct {
    const char *global, *output, *device, *precision;
    int threads;
    struct {
        const char *name; /* NULL for a global model */
        const char *dataset;
        int thinning, mesh_level;
        double margin_km, loss_share, min_distance_km;
    } domain;
    struct {
        const char *file;
        int mesh_level, lowest_level, encoder_neighbours, decoder_neighbours;
        double encoder_cutoff;
    } graph;
    struct {
        int channels, heads, layers, mlp_ratio, learned_channels, input_times;
        int64_t timestep; /* 0 for that of the data */
    } model;
    struct {
        const json_t *forcing, *diagnostic, *drop;
    } variables;
    struct {
        const char *function;
        const json_t *weights; /* by name */
    } loss;
    struct {
        const char *missing_inputs;
        bool check_statistics;
    } data;
    struct {
        const tl_period *train, *validate;
    } split;
    struct {
        int steps, batch, micro_batch, warmup, rollout, seed;
        double lr, min_lr, learned_lr_factor, weight_decay, beta1, beta2, clip;
        bool keep_moments;
        int validate_every, validate_rollout, validate_samples;
        int checkpoint_every, keep_last;
        double checkpoint_minutes;
        int64_t time_limit; /* seconds; 0 for none */
    } train;
    struct {
        const char *uri, *experiment, *run_name;
        bool live, log_checkpoints;
        const json_t *tags; /* by name */
    } mlflow;
} tl_recipe;

/* Properties of settings. */
enum {
    TL_OF_MODEL = 1, /* belongs to the weights: every command takes it from a checkpoint */
    TL_OF_RUN = 2,   /* a fork takes it too */
    TL_OF_START = 4, /* only a resumed run takes it */
    TL_FIXED = 8,    /* cannot change when a run is resumed */
    TL_SHAPES_GRAPH = 16,
    TL_FROM_SCRATCH = 32, /* has no meaning once there are weights */
};

/* The user's settings over the stored ones that have any of the properties in `inherit`, over the defaults.
 * Either may be NULL. The stored domain's settings carry over to the user's, whatever its name. */
tl_recipe *tl_recipe_new(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned inherit);
/* Flat, by dotted key, without the settings that have any of the properties in `omit`. */
json_t *tl_recipe_json(tl_ctx *ctx, const tl_recipe *recipe, unsigned omit);
/* The first key with the property that the user has set to something else than the stored value, or NULL. */
const char *tl_recipe_change(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned property);
/* The key in its proper letter case; an unknown one is an error. `may_be_group` admits such keys as "train".
 */
const char *tl_recipe_key(tl_ctx *ctx, const char *typed, bool may_be_group, bool *is_path);
/* A line for each setting, with its default. */
void tl_recipe_help(FILE *out);
