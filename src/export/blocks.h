/* blocks.h: the layers and blocks of anemoi-models 0.19 that hold the weights, with the attributes that their
 * constructors set. Members are in the constructors' order, by which the optimiser numbers them.
 *
 * A `prefix` or a `layer` is the dotted name of tlkit's parameters, without its last parts. */
#pragma once
#include "export/parts.h"

#define LAYERS "anemoi.models.layers."

typedef struct {
    const tl_exporter *e;
    const tl_model *model;
    tl_object *kernels; /* Anemoi's default layer kernels */
    json_t *unplaced;   /* from a parameter's name to its index */
} tl_builder;

/* Gives the module tlkit's parameter `prefix`.`name`, or None if there is no such one. */
const tl_parameter *tl_blocks_place(tl_ctx *ctx, const tl_builder *b, tl_object *module, const char *as,
                                    const char *prefix, const char *name);

tl_object *tl_blocks_identity(tl_ctx *ctx);
tl_object *tl_blocks_linear(tl_ctx *ctx, const tl_builder *b, const char *prefix, const char *name);
/* With the default eps. */
tl_object *tl_blocks_layer_norm(tl_ctx *ctx, const tl_builder *b, const char *layer);
/* What Anemoi's layer kernel "LayerNorm" makes. */
tl_object *tl_blocks_norm(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config, const char *prefix,
                          const char *name);
/* Anemoi's MLP, whose member layer_norm is left to the caller. */
tl_object *tl_blocks_mlp(tl_ctx *ctx, const tl_builder *b, const tl_mlp_kind *kind,
                         const tl_activation_kind *activation, const char *prefix);
/* Adds one of a GNN's MLPs to its parent, whose parameters have the prefix. */
void tl_blocks_add_deep_mlp(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                            tl_object *parent, const char *prefix, const char *name);
/* One block, of whichever kind the stage has. */
tl_object *tl_blocks_of_stage(tl_ctx *ctx, const tl_builder *b, tl_set stage, const char *prefix);
