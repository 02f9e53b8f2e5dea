/* perturb.h: initial conditions of an ensemble's members: the analysis, plus a member of a dataset less their
 * mean.
 *
 * Of three or more members in a dataset, the first is its control and takes no part. Ours take the others in
 * turn, and in each further round with the other sign. Member 0 is the analysis itself. */
#pragma once
#include "loader/source.h"

typedef struct tl_perturber tl_perturber;

/* From `given`, interpolated, unless that is NULL. Then each part takes the members of its own dataset, and a
 * region without any those of the global one. NULL if there are none. */
tl_perturber *tl_perturber_new(tl_ctx *ctx, const tl_source *source, const tl_dataset *given);
/* Fails unless it has the date. */
void tl_perturber_require(tl_ctx *ctx, const tl_perturber *perturber, int64_t time);
/* That it takes of the host's memory. */
int64_t tl_perturber_bytes(const tl_perturber *perturber);
/* Changes the prognostic variables of a state of the source. One thread at a time. */
void tl_perturb(tl_ctx *ctx, tl_perturber *perturber, int member, int64_t time, float *state);
