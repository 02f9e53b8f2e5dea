/* case_plots.h: the report's maps and meteograms of the case study. */
#pragma once
#include "verify/forecast/case_study.h"

void tl_case_plots_write_maps(tl_ctx *ctx, FILE *out, const tl_case_study *study);
void tl_case_plots_write_meteograms(tl_ctx *ctx, FILE *out, const tl_case_study *study);
