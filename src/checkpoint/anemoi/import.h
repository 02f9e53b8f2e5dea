/* import.h: what the parts of the importer share. read.c calls them in turn. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "formats/torch_file.h"

enum { TL_MAX_MODULES = 100000, TL_MAX_NESTING = 32 };

/* The pre-processor with which tlkit's own exports make the truncated reference field an input. */
#define TL_TRUNCATED_STATE "truncated_state"

/* How the loss weighs the points: by an attribute of theirs, after which those of a mask may get equal
 * weights that sum to a share of the whole. */
typedef struct {
    const char *attribute, *mask; /* the mask may be NULL */
    double share;
} tl_point_weighting;

typedef struct {
    tl_checkpoint *checkpoint;
    tl_torch_file *file; /* NULL for a config on its own, which has no graph, statistics or tensors either */
    const json_t *metadata, *config; /* NULL for a saved graph */
    const char *data, *hidden; /* the names of the two sets of nodes; the first also names the dataset */
    const tl_py *data_attributes;
    const tl_py *hetero_data, *statistics; /* the graph, and the statistics by name, such as "mean" */
    bool graph_by_dataset;                 /* the file has a dictionary of graphs, as in anemoi-models 0.12 */
    json_t *recipe;
    tl_point_weighting *weighting; /* if not NULL, it receives what tl_import_point_weights is given */
    tl_model_config *model;        /* NULL for a saved graph */

    json_t *variable_history; /* the dataset's renames and rescales, as tl_definition_variables gives them */

    /* Found among the tensors. */
    const tl_stored_tensor *norm_mul, *norm_add;
    json_t *minima;        /* of NormalizedReluBounding, by the bound's position */
    bool states_row_order; /* it has a trainable_layout_version, as from anemoi-models 0.16 */
} tl_import;

/* Anemoi has settings per dataset since 2026: the value under "datasets.<name>" or "<name>", else the value
 * itself. */
const json_t *tl_import_setting(const tl_import *import, const json_t *root, const char *path);
/* The value of an object that has just one, else NULL. */
json_t *tl_import_only(const json_t *object);
/* A child of a pickled module or, where there is one for each dataset, the dataset's. NULL if there is none.
 */
const tl_py *tl_import_module(const tl_import *import, const tl_py *parent, const char *name);
/* The class that a block of the config names, without its module. */
const char *tl_import_class(const json_t *block);
/* Lists an obstacle to forecasts, as "cause; remedy". This sets no error, so the import goes on to find
 * others. An error in a step becomes such an obstacle too, but ends that step. */
void tl_import_refuse(tl_ctx *ctx, const tl_import *import, const char *format, ...) TL_PRINTF(3);
/* Whether an obstacle to forecasts has been found. */
bool tl_import_is_refused(const tl_import *import);
/* Lists an obstacle to training or to new graphs. The first of each also stands under its `key`, which is
 * "cannot_train" or "cannot_rebuild". */
void tl_import_limit(const tl_import *import, const char *key, const char *reason);

/* A variable as Anemoi's loss knows it. */
typedef struct {
    const char *name, *param;
    int level;           /* or -1 */
    const char *levtype; /* such as "pl", or NULL */
    /* What a group's key `param` is compared with. For a variable that the metadata lists without a param,
     * that is its whole name, level and all. */
    const char *stated_param;
} tl_import_identity;

/* Takes the variable's MARS keys where they are consistent, and else parses its name. `metadata` is by
 * variable name. */
tl_import_identity tl_import_identify(tl_ctx *ctx, const json_t *metadata, const char *name);

/* The steps of an import, in their order. Each has a file of its own. */
void tl_import_check_release(tl_ctx *ctx, const tl_import *import);
/* The config with each stage's kernels where later releases have them. */
const json_t *tl_import_with_stage_kernels(tl_ctx *ctx, const tl_import *import);
void tl_import_check_settings(tl_ctx *ctx, const tl_import *import);
void tl_import_check_processors(tl_ctx *ctx, const tl_import *import);
/* Makes import->model, with the options that the config states. */
void tl_import_options(tl_ctx *ctx, tl_import *import);
void tl_import_graph(tl_ctx *ctx, tl_import *import);
void tl_import_dataset(tl_ctx *ctx, tl_import *import);
void tl_import_check_modules(tl_ctx *ctx, const tl_import *import);
void tl_import_tensors(tl_ctx *ctx, tl_import *import);
void tl_import_recipe(tl_ctx *ctx, const tl_import *import);
/* Gives the inputs their imputers' values and the model its post-processors, and forgets statistics that are
 * not a variable's own. */
void tl_import_processing(tl_ctx *ctx, const tl_import *import, tl_variable *variables, size_t count);
/* Gives renamed variables their former names, and takes the units from rescaled ones. */
void tl_import_stored_variables(tl_ctx *ctx, const tl_import *import, tl_variable *variables, size_t count);
/* Sets the model's loss, its keys in the recipe, the point weights, and each output's loss weight. `metadata`
 * is by variable name. The model has its loss's targets already, and the position of each is the number of
 * `variables` before it. */
void tl_import_loss(tl_ctx *ctx, const tl_import *import, const json_t *metadata, tl_variable *variables,
                    size_t count);
/* Completes the options of import->model by the tensors, and checks them. */
void tl_import_derived_options(tl_ctx *ctx, const tl_import *import);

/* Removes from a copy of the config the plain keys that the table of options has. */
void tl_import_remove_options(tl_ctx *ctx, json_t *config);
/* Whether the encoder's output is added to the processor's, which depends on the release. */
bool tl_import_latent_skip(tl_ctx *ctx, const tl_import *import);
/* Reads a truncation into the graph. Returns the size of the octahedral grid nearest to it, or 0 for none. */
int tl_import_truncation(tl_ctx *ctx, const tl_import *import);
/* Sets the options of an ensemble model, and reads any noise matrix into the graph. */
void tl_import_ensemble(tl_ctx *ctx, const tl_import *import);
/* Whether the config of an ensemble makes the reference field an input. */
bool tl_import_reads_reference(const tl_import *import);
/* Brings the weights on the reference field to where the finished model has them. */
void tl_import_reference_columns(tl_ctx *ctx, const tl_import *import);
/* The attributes of the graph's edges between two sets of nodes, or NULL. */
const tl_py *tl_import_edges(const tl_import *import, const char *from, const char *to);

/* Returns [point]: where an attribute of the points is not zero. NULL if they have no such attribute. */
bool *tl_import_point_mask(tl_ctx *ctx, const tl_import *import, const char *name);
/* Gives the graph, which has its points and edges, any output mask. */
void tl_import_output_mask(tl_ctx *ctx, const tl_import *import);
/* The attribute of the points that the config names as that mask, or NULL. */
const char *tl_import_output_mask_name(const tl_import *import);
/* The settings that would build a graph with an output mask again. `stages` has the attributes of its edges,
 * and `stated_margin` may be NULL. */
void tl_import_limited_area(tl_ctx *ctx, const tl_import *import, const tl_py *const stages[TL_STAGES],
                            const json_t *stated_margin);
/* For a graph without an output mask, whose edges tlkit builds without masks too. */
void tl_import_check_edge_masks(const tl_import *import);

void tl_import_point_weights(tl_ctx *ctx, const tl_import *import, tl_point_weighting weighting);

/* N for the release 0.N of "anemoi.models" or "anemoi.training", or 0 if the file does not state it. */
int tl_import_release(const tl_import *import, const char *package);
/* A statistic, such as "mean", of a variable of the dataset; NaN if the file lacks it. */
double tl_import_statistic(tl_ctx *ctx, const tl_import *import, const char *statistic, const char *variable);
/* A physical value of a variable, normalised by the file's statistics with one of the normaliser's methods.
 */
double tl_import_normalised(tl_ctx *ctx, const tl_import *import, const char *method, const char *variable,
                            double value);
/* The blocks of data.processors, by name. */
json_t *tl_import_processors(const tl_import *import);
/* Whether the block is of a processor that tlkit lacks, but that is set to change nothing. */
bool tl_import_is_idle(const json_t *processor);

bool tl_import_is_ensemble(const tl_import *import);

/* How Anemoi divided its devices. A replica has `member_groups` groups of members, each on `shards` devices.
 */
typedef struct {
    double replicas, member_groups, shards;
    double members; /* of a sample, in all groups; NaN unless the config is an ensemble's */
} tl_import_layout;

tl_import_layout tl_import_layout_of(const tl_import *import);

/* The settings of the encoder, processor or decoder. */
const json_t *tl_import_stage(const tl_import *import, tl_set stage);
