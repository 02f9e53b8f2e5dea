/* teacher.h: the weights that a run started from, as its teacher (Li and Hoiem, 2017). The targets move
 * towards the teacher's forecast, so that a short record does not make the model forget what it has learned
 * from a long one. Only the region's first step keeps the data's own targets, since it has the detail that
 * the teacher lacks. In a trial, the provider is NULL. */
#pragma once
#include "rollout/states.h"

/* The teacher's forecast from a sample: [step], each [own point that it teaches, output], in memory that is
 * kept. It borrows the sample's states up to the lead before the last. NULL if the model has no teacher. */
const tl_matrix *tl_teacher_forecast(tl_workspace *w, const tl_model *model, tl_provider *provider,
                                     int steps);
/* Moves the outputs of borrowed data towards one step of that forecast. A missing target stays missing. */
void tl_teacher_move_targets(const tl_rollout *r, tl_matrix data, tl_matrix forecast);
/* The bytes of such a forecast; 0 if the model has no teacher. */
int64_t tl_teacher_forecast_bytes(const tl_model *model, int steps);
