/* chart.h: charts as SVG, either within a page or as a file of their own. All text is escaped. */
#pragma once
#include "base/ctx.h"

/* The text, escaped for the content of an element or for a quoted attribute. */
const char *tl_html(tl_ctx *ctx, const char *text);

/* Three kinds of line, and three kinds of bar: an interval, a bar from zero, and a box plot. */
typedef enum { TL_LINE, TL_DASHES, TL_DOTS, TL_BAND, TL_BARS, TL_BOXES } tl_style;
/* A box has the minimum, the first decile and quartile, the median, the last quartile and decile, and the
 * maximum. */
enum { TL_BOX_VALUES = 7 };

typedef struct {
    const char *name; /* if it is NULL, the series is not in the legend */
    const char *colour;
    tl_style style;
    const double *y; /* [count], [count, 2] for a band, or [count, TL_BOX_VALUES]; NaN leaves a gap */
    const double *x; /* [count]; if it is NULL, both x and the count are the chart's */
    int count;
} tl_series;

enum { TL_MOST_SERIES = 24 };

typedef struct {
    const char *title, *x_title;
    const double *x; /* [count], for the series that have none of their own */
    int count;
    bool falling_log_x; /* x is logarithmic and falls to the right, as the wavelengths of a spectrum do */
    bool log_y;
    bool wide, legend;
    double mark; /* a level that is drawn as a line and is always in view; or NaN */
    tl_series series[TL_MOST_SERIES];
    int n_series;
} tl_chart;

/* A series whose y is NULL is left out. */
void tl_chart_add(tl_chart *chart, tl_series series);
bool tl_chart_has_values(const tl_chart *chart);

/* The rules that a page with charts needs in its style sheet. */
extern const char tl_chart_css[];
/* Writes a figure of a page, or nothing if the chart has no finite value. */
void tl_chart_write(tl_ctx *ctx, FILE *out, const tl_chart *chart);
/* Writes the series' entry in a legend, as HTML. */
void tl_chart_write_key(tl_ctx *ctx, FILE *out, tl_series series);
enum { TL_CHART_FILE_WIDTH = 680, TL_CHART_FILE_HEIGHT = 400 };
/* Writes a whole SVG file, with the legend above the chart. The chart must have values. */
void tl_chart_write_svg(tl_ctx *ctx, FILE *out, const tl_chart *chart);

/* The least number from `least` on that is 1, 2 or 5 times a power of ten. */
double tl_chart_round_step(double least);
