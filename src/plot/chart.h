/* chart.h: figures of a page, as inline SVG. All text is escaped. */
#pragma once
#include "base/ctx.h"

/* For the content of an element, or a quoted attribute. */
const char *tl_html(tl_ctx *ctx, const char *text);

typedef enum { TL_LINE, TL_DASHES, TL_DOTS, TL_BAND, TL_BARS, TL_BOXES } tl_style;
/* Of a box: least, first decile, quartile, median, quartile, last decile, most. */
enum { TL_BOX_VALUES = 7 };

typedef struct {
    const char *name, *colour; /* without a name, it is not in the legend */
    tl_style style;
    const double *y; /* [count], [count, 2] for a band, or [count, TL_BOX_VALUES]; NaN leaves a gap */
} tl_series;

enum { TL_MOST_SERIES = 24 };

typedef struct {
    const char *title, *x_title;
    const double *x;
    int count;
    bool logarithmic; /* on both axes, with x falling to the right */
    bool wide, legend;
    double mark; /* a level that is drawn and always in view; or NaN */
    tl_series series[TL_MOST_SERIES];
    int n_series;
} tl_chart;

void tl_chart_add(tl_chart *chart, tl_series series);
/* Nothing if it has no finite value. */
void tl_chart_write(tl_ctx *ctx, FILE *out, const tl_chart *chart);
void tl_legend_entry(tl_ctx *ctx, FILE *out, tl_series series);
/* 1, 2 or 5 times a power of ten, and at least `least`. */
double tl_round_step(double least);
