/* defaults.h: what a fine-tune's recipe leaves open, chosen from its base and its data. The choices are
 * written into the recipe, so a resumed run and a fork find them there. docs/transfer.md has the rules. */
#pragma once
#include "job/job.h"

/* A shorter run is a trial, and keeps to AdamW, to the cosine and to a rollout of 1. */
enum { TL_FEWEST_TUNED_STEPS = 50 };
/* A range test would be too large a part of a shorter run. */
enum { TL_FEWEST_TESTED_STEPS = 200 };

/* The key of a description for the train.* settings of the nearest ancestor that has trained. Only a run of
 * no steps has it. */
#define TL_BASE_TRAINING "base_training"

/* A new reference to those settings of the checkpoint's last training that bear on the defaults, by dotted
 * key. */
json_t *tl_defaults_training_of(const tl_checkpoint *checkpoint);
/* Settles the open settings of a new run from a base, and notes why; it leaves any other job as it is.
 * `planned_base` has the settings of a base that does not exist yet, and is else NULL. This reads no values
 * of the data, and all ranks choose alike. */
void tl_defaults_choose(tl_ctx *ctx, const tl_job *job, const json_t *planned_base);
/* Whether a range test is to correct the rate that this has chosen. */
bool tl_defaults_test_rate(const tl_job *job);
/* The steps that the choices are made for: those of the whole schedule, of which a run may take a part. */
int tl_defaults_length(const tl_recipe *recipe);
/* To two digits, as a user would write it. */
double tl_defaults_round(tl_ctx *ctx, double value);
