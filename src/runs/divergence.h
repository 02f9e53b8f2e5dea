/* divergence.h: whether a run's weights are sound, by their loss on the probe: a few training samples that
 * are the same every time. Unlike the loss of a step, that does not vary with the batch, the domain or the
 * rollout, and unlike the validation loss it does not rise when a model overfits. docs/runs.md has the rules.
 */
#pragma once
#include "base/ctx.h"

typedef struct {
    double loss;
    double trivial; /* the loss of an answer without skill, such as persistence */
    bool unsteady;  /* the loss may double in a healthy run */
} tl_probe_losses;

typedef struct {
    int64_t step;  /* of the latest probe; -1 before the first */
    double loss;   /* of the latest probe */
    bool sound;    /* the loss has neither grown nor collapsed */
    bool diverged; /* the run fails if it ends here */
    bool hopeless; /* it fails at once */

    /* These follow from scheduled probes alone, so that no signal or clock has a say in them. */
    double least; /* the least loss so far */
    int64_t least_step;
    int64_t unsound_since; /* -1 while the weights are sound */
    bool blew_up;          /* at any time */
} tl_health;

/* Whether the weights of this step are probed even if they are not saved. */
bool tl_divergence_probes_at(int64_t step);
/* Judges the weights of a step by their probe, whose loss is finite. */
void tl_divergence_judge(tl_health *health, int64_t step, tl_probe_losses probe, bool scheduled);
