/* loss_parts.h: the further parts of a loss. Under loss.parts.NAME, each has the keys of the loss itself. */
#pragma once
#include "recipe/settings.h"

typedef struct {
    const char *name;
    const char *key; /* "loss.parts.NAME." */
    tl_loss_recipe loss;
} tl_part_recipe;

typedef struct {
    tl_part_recipe *items;
    size_t count;
} tl_part_recipes;

/* A part takes its tendency scaling and the parameters of functions from the recipe, unless it has its own.
 * Its `weights` are only its own. */
tl_part_recipes tl_loss_parts_parse(tl_ctx *ctx, const tl_recipe *recipe);
/* Forgets what the recipe has inherited of the form of a loss, and keeps what the user's own settings say.
 * The weights of variables, their tendency scaling and the parameters stay. */
void tl_loss_parts_forget(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings);
/* Forgets the inherited shapes of planes, which are those of the base's graph. */
void tl_loss_parts_forget_shapes(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings);
