/* agreement.h: a region and its globe describe the same weather, so they have to agree where they overlap. */
#pragma once
#include "loader/source.h"

/* Compares them on a sample of dates, and refuses a wrong scale, offset, sign, turn of the winds or time,
 * with its likely cause. Returns [variable]: the distance up to which they may differ on one date, or 0 for
 * any. */
const double *tl_check_agreement(tl_ctx *ctx, const tl_source *source, tl_variable_map_rules rules);
/* Whether such a distance between one date's samples of a variable means that one of them is damaged. */
bool tl_disagrees(const tl_source *source, int variable, double distance, const float *regional,
                  const float *global);
