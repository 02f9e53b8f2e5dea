/* report.h: a verification as one page, which needs no other file, no network and no script. */
#pragma once
#include "plot/chart.h"
#include "verify/forecast/case_study.h"

void tl_report_write(tl_ctx *ctx, FILE *out, const tl_case_study *example);

/* Its parts. */
void tl_write_scorecard(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator);
void tl_write_curves(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, int quantity);
void tl_write_maps(tl_ctx *ctx, FILE *out, const tl_case_study *example);
void tl_write_meteograms(tl_ctx *ctx, FILE *out, const tl_case_study *example);

/* What they share. */
void tl_page_begin(tl_ctx *ctx, FILE *out, const char *subject);
tl_series tl_series_of(const tl_accumulator *accumulator, int system, const double *y);
/* Without series, over the leads. */
tl_chart tl_lead_chart(tl_ctx *ctx, const tl_accumulator *accumulator, const char *title, double mark);
/* "2t (K)" */
const char *tl_quantity_title(tl_ctx *ctx, const tl_accumulator *accumulator, int quantity);
/* The fair CRPS if there is an ensemble, else the RMSE. */
tl_metric tl_headline(const tl_accumulator *accumulator);
