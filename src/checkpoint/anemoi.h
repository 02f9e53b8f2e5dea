/* anemoi.h: shared by the parts of the importer, anemoi*.c. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "checkpoint/torch_file.h"

typedef struct {
    tl_checkpoint *checkpoint;
    tl_torch_file *file;
    const json_t *metadata, *config; /* NULL for a saved graph */
    const char *data, *hidden; /* the names of the two sets of nodes; the first also names the dataset */
    const tl_py *data_attributes;
    json_t *recipe;

    /* Found among the tensors. */
    const tl_stored *norm_mul, *norm_add;
    json_t *minima; /* of NormalizedReluBounding, by the bound's position */
} tl_import;

/* Anemoi has settings per dataset since 2026: the value under "datasets.<name>" or "<name>", else the value
 * itself. */
const json_t *tl_import_setting(const tl_import *import, const json_t *root, const char *path);
/* The class that a block of the config names, without its module. */
const char *tl_import_class(const json_t *block);
/* Records the first reason under a key of the description. */
void tl_import_limit(const tl_import *import, const char *key, const char *reason);

/* A variable as Anemoi's loss knows it. */
typedef struct {
    const char *name, *param;
    int level; /* or -1 */
} tl_identity;

/* From the archive's own keys where they are consistent, else from the name. `metadata` is by variable name.
 */
tl_identity tl_identify(tl_ctx *ctx, const json_t *metadata, const char *name);

/* In this order. */
void tl_import_refuse_unknown(tl_ctx *ctx, const tl_import *import);
void tl_import_graph(tl_ctx *ctx, tl_import *import, const tl_py *hetero_data);
void tl_import_tensors(tl_ctx *ctx, tl_import *import);
/* Returns the spec's truncation. `holder` has the graph and, in an inference checkpoint, the modules. */
int tl_import_truncation(tl_ctx *ctx, const tl_import *import, const tl_py *holder);
void tl_import_recipe(tl_ctx *ctx, const tl_import *import);
/* `attribute` and `share` come from the loss. */
void tl_import_point_weights(tl_ctx *ctx, const tl_import *import, const char *attribute, double share);
/* Sets the point weights, and each output's loss weight. `metadata` is by variable name. */
void tl_import_loss(tl_ctx *ctx, const tl_import *import, const json_t *metadata, tl_variable *variables,
                    size_t count);

/* Gives the inputs their imputers' values. `statistics` is by the dataset's variables, which `names` lists.
 */
void tl_import_imputers(tl_ctx *ctx, const tl_import *import, const tl_py *statistics, const json_t *names,
                        tl_variable *variables, size_t count);
/* Whether the loss leaves out what an imputer has filled in. */
bool tl_import_masks_loss(const tl_import *import);
bool tl_import_is_transformer(const tl_import *import);
bool tl_import_is_ensemble(const tl_import *import);
/* The settings of the loss, out of any wrapper that changes nothing. */
const json_t *tl_import_loss_settings(const tl_import *import);
/* That of an ensemble's CRPS; NaN for another loss. */
double tl_import_alpha(const tl_import *import);

/* That of the nodes of a truncation, if the graph has them. */
const char *tl_import_coarse_name(const tl_import *import);
/* The settings of the encoder, processor or decoder. */
const json_t *tl_import_stage(const tl_import *import, tl_set stage);
