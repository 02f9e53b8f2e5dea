/* perturb.h: the initial conditions of an ensemble's members. Each is the analysis plus a perturbation, which
 * is one member of a dataset less the mean of its members.
 *
 * If a dataset has three or more members, the first is its control and takes no part. The forecast's members
 * take the others in turn, and in each further round with the other sign. Member 0 is the analysis itself. */
#pragma once
#include "loader/source.h"

typedef struct tl_perturber tl_perturber;

/* Perturbations are interpolated from the `given` dataset. If that is NULL, each part takes the members of
 * its own dataset, and a region without any takes those of the global one. Returns NULL if there are none. */
tl_perturber *tl_perturber_new(tl_ctx *ctx, const tl_source *source, const tl_dataset *given);
/* Fails unless its datasets have the date. */
void tl_perturber_require(tl_ctx *ctx, const tl_perturber *perturber, int64_t time);
/* The host memory that it takes. */
int64_t tl_perturber_bytes(const tl_perturber *perturber);
/* Changes the prognostic variables of a state of the source. Only one thread at a time may call it. */
void tl_perturb(tl_ctx *ctx, tl_perturber *perturber, int member, int64_t time, float *state);
