#include "plot/chart.h"

#include <math.h>
#include <string.h>

const char *tl_html(tl_ctx *ctx, const char *text)
{
    char *safe = TL_NEW(ctx, char, 5 * strlen(text) + 1), *to = safe;
    for (; *text; text++)
        to += strchr("&<>\"'", *text) ? sprintf(to, "&#%d;", *text)
                                      : sprintf(to, "%c", (unsigned char)*text < ' ' ? ' ' : *text);
    return safe;
}

void tl_chart_add(tl_chart *chart, tl_series series)
{
    if (series.y && chart->n_series < TL_MOST_SERIES)
        chart->series[chart->n_series++] = series;
}

double tl_round_step(double least)
{
    double power = pow(10, floor(log10(least))), digits = least / power;
    return power * (digits <= 1 ? 1 : digits <= 2 ? 2 : digits <= 5 ? 5 : 10);
}

typedef struct {
    double low, high; /* of the logarithms, if it has those */
    double from, to;  /* pixels */
    bool logarithmic;
} axis;

static double scaled(const axis *a, double value)
{
    return !a->logarithmic ? value : value > 0 ? log10(value) : NAN;
}

static double pixel(const axis *a, double value)
{
    return a->from + (scaled(a, value) - a->low) / (a->high - a->low) * (a->to - a->from);
}

static void cover(axis *a, const double *values, int count)
{
    for (int i = 0; i < count; i++) {
        a->low = fmin(a->low, scaled(a, values[i]));
        a->high = fmax(a->high, scaled(a, values[i]));
    }
}

static void widen(axis *a, double share)
{
    double margin = a->high > a->low ? share * (a->high - a->low) : a->high != 0 ? fabs(a->high) / 20 : 1;
    a->low -= margin;
    a->high += margin;
}

static int values_of(tl_style style)
{
    return style == TL_BOXES ? TL_BOX_VALUES : style == TL_BAND ? 2 : 1;
}

/* One notation along the whole axis. */
static void write_number(FILE *out, const axis *a, double value)
{
    double largest = fmax(fabs(a->low), fabs(a->high));
    bool plain = a->logarithmic ? fmin(a->low, a->high) > -4 && fmax(a->low, a->high) < 6
                                : largest >= 2e-3 && largest < 1e6;
    int power = value == 0 || plain ? 0 : (int)floor(log10(a->logarithmic ? value : largest) + 1e-9);
    fprintf(out, "%.6g", value / pow(10, power));
    if (power != 0)
        fprintf(out, "e%d", power);
    fputs("</text>", out);
}

static void tick(FILE *out, const axis *a, const axis *across, bool upright, double value)
{
    double at = pixel(a, value);
    if (!(at >= fmin(a->from, a->to) && at <= fmax(a->from, a->to)))
        return;
    if (upright)
        fprintf(out,
                "<path class=\"grid\" d=\"M%.0f %.1fH%.0f\"/><text x=\"%.0f\" y=\"%.1f\" "
                "text-anchor=\"end\">",
                across->from, at, across->to, across->from - 5, at + 4);
    else
        fprintf(out, "<text x=\"%.1f\" y=\"%.0f\" text-anchor=\"middle\">", at, across->from + 15);
    write_number(out, a, value);
}

static void write_ticks(FILE *out, const axis *a, const axis *across, bool upright)
{
    double span = fabs(a->high - a->low), low = fmin(a->low, a->high),
           step = a->logarithmic ? ceil(span / 6) : tl_round_step(span / 8);
    for (int i = 0; i <= 9; i++) {
        double value = (floor(low / step) + i) * step + 0.0;
        tick(out, a, across, upright, a->logarithmic ? pow(10, value) : value);
        for (int digit = 2; a->logarithmic && span < 2.2 && digit < 6; digit += 3)
            tick(out, a, across, upright, digit * pow(10, value));
    }
}

static void write_line(FILE *out, const tl_chart *chart, tl_series s, const axis *x, const axis *y)
{
    fprintf(out, "<path fill=\"none\" stroke=\"%s\" stroke-width=\"1.8\"%s d=\"", s.colour,
            s.style == TL_DASHES ? " stroke-dasharray=\"5 3\""
            : s.style == TL_DOTS ? " stroke-dasharray=\"1.5 3\""
                                 : "");
    for (int i = 0; i < chart->count; i++)
        if (isfinite(pixel(y, s.y[i])))
            fprintf(out, "%c%.1f %.1f", i > 0 && isfinite(pixel(y, s.y[i - 1])) ? 'L' : 'M',
                    pixel(x, chart->x[i]), pixel(y, s.y[i]));
    fputs("\"/>", out);
    for (int i = 0; chart->count <= 12 && i < chart->count; i++)
        if (isfinite(pixel(y, s.y[i])))
            fprintf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.4\" fill=\"%s\"><title>%.5g</title></circle>",
                    pixel(x, chart->x[i]), pixel(y, s.y[i]), s.colour, s.y[i]);
}

static void write_box(FILE *out, const char *colour, double opacity, double x, double width, double one,
                      double other)
{
    if (isfinite(one + other))
        fprintf(out,
                "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\" opacity=\"%g\"/>",
                x - width / 2, fmin(one, other), width, fmax(fabs(one - other), 1), colour, opacity);
}

static void write_boxes(FILE *out, const tl_chart *chart, tl_series s, const axis *x, const axis *y)
{
    double width = fmin(0.7 * fabs(x->to - x->from) / (chart->count + 1), s.style == TL_BARS ? 60 : 18);
    for (int i = 0; i < chart->count; i++) {
        const double *v = s.y + (ptrdiff_t)i * values_of(s.style), at = pixel(x, chart->x[i]);
        if (s.style != TL_BOXES) {
            write_box(out, s.colour, s.style == TL_BAND ? 0.3 : 0.8, at,
                      s.style == TL_BAND ? width / 2 : width, pixel(y, v[0]),
                      pixel(y, s.style == TL_BAND ? v[1] : 0));
            continue;
        }
        for (int ring = 0; ring < 3; ring++)
            write_box(out, s.colour, 0.45, at, ring ? width * ring / 2 : 1.2, pixel(y, v[ring]),
                      pixel(y, v[TL_BOX_VALUES - 1 - ring]));
        write_box(out, "#fff", 1, at, width, pixel(y, v[3]) - 0.7, pixel(y, v[3]) + 0.7);
    }
}

void tl_legend_entry(tl_ctx *ctx, FILE *out, tl_series series)
{
    fprintf(out, "<span class=\"key\"><i style=\"border-top:%dpx %s %s\"></i>%s</span> ",
            series.style > TL_DOTS ? 9 : 3,
            series.style == TL_DASHES ? "dashed"
            : series.style == TL_DOTS ? "dotted"
                                      : "solid",
            series.colour, tl_html(ctx, series.name));
}

void tl_chart_write(tl_ctx *ctx, FILE *out, const tl_chart *chart)
{
    int width = chart->wide ? 680 : 330, height = 200;
    axis x = {INFINITY, -INFINITY, 62, width - 10, chart->logarithmic},
         y = {INFINITY, -INFINITY, height - 34, 6, chart->logarithmic};
    bool boxes = false;
    for (const tl_series *s = chart->series; s < chart->series + chart->n_series; s++) {
        cover(&y, s->y, chart->count * values_of(s->style));
        boxes |= s->style > TL_BAND;
    }
    if (!(y.low <= y.high))
        return;
    cover(&y, &chart->mark, 1);
    cover(&y, &(double){0}, chart->series->style == TL_BARS);
    cover(&x, chart->x, chart->count);
    widen(&y, 0.05);
    widen(&x, boxes ? 0.7 / chart->count : 0.04);
    if (chart->logarithmic)
        x = (axis){x.high, x.low, x.from, x.to, true};
    tl_scope scope = tl_scope_open(ctx);
    const char *title = tl_html(ctx, chart->title);
    fprintf(out,
            "<figure style=\"width:%dpx\"><figcaption>%s</figcaption><svg viewBox=\"0 0 %d %d\" role=\"img\" "
            "aria-label=\"%s\">",
            width, title, width, height, title);
    write_ticks(out, &y, &x, true);
    bool labelled = !chart->logarithmic && chart->count <= 100;
    for (int i = 0, stride = (int)tl_units(chart->count, chart->wide ? 16 : 8); labelled && i < chart->count;
         i++)
        if ((i + (chart->x[0] != 0)) % stride == 0)
            tick(out, &x, &y, false, chart->x[i]);
    if (!labelled)
        write_ticks(out, &x, &y, false);
    fprintf(out, "<text x=\"%.0f\" y=\"%d\" text-anchor=\"middle\">%s</text>", (x.from + x.to) / 2,
            height - 3, tl_html(ctx, chart->x_title));
    for (const tl_series *s = chart->series; s < chart->series + chart->n_series; s++)
        (s->style > TL_DOTS ? write_boxes : write_line)(out, chart, *s, &x, &y);
    if (isfinite(chart->mark))
        fprintf(out, "<path class=\"mark\" d=\"M%.0f %.1fH%.0f\"/>", x.from, pixel(&y, chart->mark), x.to);
    fputs("</svg>", out);
    for (const tl_series *s = chart->series; chart->legend && s < chart->series + chart->n_series; s++)
        if (s->name)
            tl_legend_entry(ctx, out, *s);
    fputs("</figure>\n", out);
    tl_scope_close(ctx, scope);
}
