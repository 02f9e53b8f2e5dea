/* figures.h: what the parts of a report share, so that systems, leads and quantities look alike in all. */
#pragma once
#include "plot/chart.h"
#include "verify/accumulator.h"

/* A series in the system's name, colour and style. */
tl_series tl_figures_system(const tl_accumulator *accumulator, int system, const double *y);
/* The same for the mean of the system's members. */
tl_series tl_figures_mean(tl_ctx *ctx, const tl_accumulator *accumulator, int system, const double *y);
tl_series tl_figures_truth(const tl_accumulator *accumulator, const double *y);
/* [lead], in the scoring's unit. */
const double *tl_figures_lead_times(tl_ctx *ctx, const tl_accumulator *accumulator);
/* A chart over the leads, as yet without series. `mark` is a level that is drawn as a line, or NaN. */
tl_chart tl_figures_lead_chart(tl_ctx *ctx, const tl_accumulator *accumulator, const char *title,
                               double mark);

/* "+6 h" */
const char *tl_figures_lead(tl_ctx *ctx, const tl_accumulator *accumulator, int lead);
/* "2t (K)" */
const char *tl_figures_quantity(tl_ctx *ctx, const tl_accumulator *accumulator, int quantity);
/* The metric by which systems are ranked: the fair CRPS where it is scored, and otherwise the RMSE. */
tl_metric tl_figures_headline(const tl_accumulator *accumulator);
/* The indices of the quantities: those of every weather report, then the others at the surface, then the
 * rest. */
const int *tl_figures_familiar_first(tl_ctx *ctx, tl_quantities quantities);
