/* optimiser.h: AdamW over a model, on Anemoi's schedule. */
#pragma once
#include "model/model.h"
#include "train/recipe.h"

typedef struct {
    const tl_model *model;
    const tl_recipe *recipe;
    tl_tensor *moments;    /* [parameter][mean, square] */
    int64_t updates;       /* that the moments have seen, in earlier runs too */
    double learned_factor; /* on the rate of learned node and edge rows */
} tl_optimiser;

/* With zero moments. */
tl_optimiser *tl_optimiser_new(tl_ctx *ctx, const tl_model *model, const tl_recipe *recipe);
/* With `done` steps done: a straight rise from zero, then a cosine that spans all steps, the warm-up
 * included. */
double tl_learning_rate(const tl_recipe *recipe, int64_t done);
/* The root of the sum of the squared gradients. */
double tl_gradient_norm(tl_ctx *ctx, const tl_model *model);
/* Also clears the gradients. */
void tl_optimiser_step(tl_ctx *ctx, tl_optimiser *optimiser, double rate);
