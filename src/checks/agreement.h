/* agreement.h: a region and its globe describe the same weather, so they have to agree where they overlap. */
#pragma once
#include "checks/collocation.h"

/* Compares the two datasets on a sample of dates. Refuses a wrong scale, offset, sign, rotation of the winds
 * or time, and names its likely cause. Returns [variable]: the usual distance between them on one date, as
 * tl_overlap_distance measures it, or 0 where any distance is allowed. */
const double *tl_agreement_check(tl_ctx *ctx, const tl_dataset_pair *pair, tl_variable_map_rules rules);

/* One variable of one date, in both datasets. */
typedef struct {
    const tl_variable *variable;
    const tl_typical *typical;      /* of the regional field */
    double usual_distance;          /* from tl_agreement_check */
    const float *regional, *global; /* [site] */
} tl_agreement_date;

/* Finds whether the two differ so much that one of them must be damaged. Sets the kind and its numbers. */
tl_damage tl_agreement_screen(const tl_overlap *overlap, tl_agreement_date date);
