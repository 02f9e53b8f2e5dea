/* schedule.h: what a step does. All of it follows from the recipe and the number of steps done. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "recipe/recipe.h"

/* A run of fewer steps than the first validates at the usual interval and on every date, unless its recipe
 * says otherwise, and does not compare itself with its base. */
enum { TL_FEWEST_SHOWN_STEPS = 30, TL_USUAL_VALIDATE_EVERY = 1000 };

/* The rate is a straight rise from zero, then a cosine or a trapezoid that spans all steps, the warm-up
 * included. */
double tl_schedule_rate(const tl_recipe *recipe, int64_t done);
/* The steps of a training sample, after so many updates. */
int tl_schedule_rollout(const tl_recipe *recipe, int64_t done);
/* The steps of a forecast in a validation. */
int tl_schedule_validated_steps(const tl_recipe *recipe);

/* Domains take turns, each within a batch or so of its share at all times. */
typedef struct {
    size_t count;
    double weights[TL_MAX_DOMAINS];
    int64_t taken[TL_MAX_DOMAINS];
} tl_turns;

/* The next domain, whose turn is counted. */
size_t tl_schedule_take_turn(tl_turns *turns);
