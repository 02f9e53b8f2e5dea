#include "plot/chart.h"

#include <math.h>
#include <string.h>

/* Pixels. */
enum {
    NARROW = 330,
    WIDE = TL_CHART_FILE_WIDTH,
    HEIGHT = 200,
    FILE_HEIGHT = TL_CHART_FILE_HEIGHT,
    KEY_WIDTH = 120
};
enum { LEFT_MARGIN = 62, RIGHT_MARGIN = 10, BOTTOM_MARGIN = 34, TOP_MARGIN = 6, LEGEND_MARGIN = 30 };
/* With more points than these, a line has no markers, and the x axis has round ticks in place of the points'.
 */
enum { MOST_MARKERS = 12, MOST_LABELLED = 100 };

#define SVG_CSS                                                                                              \
    "svg text{font-size:11px;fill:#414b59}.grid{stroke:#e3e7ec}.mark{stroke:#1c2430;stroke-width:.8}"

const char tl_chart_css[] =
    SVG_CSS "figure{margin:0;max-width:100%}"
            "figcaption{font-size:13px;font-weight:600}"
            "svg{width:100%;display:block}"
            ".key{white-space:nowrap;margin-right:10px;font-size:13px}"
            ".key i{display:inline-block;width:24px;margin-right:5px;vertical-align:middle}";

const char *tl_html(tl_ctx *ctx, const char *text)
{
    /* No character becomes longer than "&#38;". */
    char *safe = TL_NEW(ctx, char, 5 * strlen(text) + 1), *end = safe;
    for (const char *c = text; *c; c++) {
        if (strchr("&<>\"'", *c))
            end += sprintf(end, "&#%d;", *c);
        else if ((unsigned char)*c < ' ')
            *end++ = ' ';
        else
            *end++ = *c;
    }
    return safe;
}

void tl_chart_add(tl_chart *chart, tl_series series)
{
    if (!series.y || chart->n_series == TL_MOST_SERIES)
        return;

    if (!series.x) {
        series.x = chart->x;
        series.count = chart->count;
    }
    chart->series[chart->n_series++] = series;
}

double tl_chart_round_step(double least)
{
    static const double multiples[] = {1, 2, 5};
    double power = pow(10, floor(log10(least)));
    for (size_t i = 0; i < TL_COUNT(multiples); i++)
        if (least / power <= multiples[i])
            return power * multiples[i];
    return power * 10;
}

static bool is_line(tl_style style)
{
    return style == TL_LINE || style == TL_DASHES || style == TL_DOTS;
}

static int values_per_point(tl_style style)
{
    if (style == TL_BOXES)
        return TL_BOX_VALUES;
    return style == TL_BAND ? 2 : 1;
}

typedef struct {
    double low, high; /* the range of the values, or of their logarithms */
    double from, to;  /* the pixels at which low and high lie */
    bool logarithmic;
} axis;

typedef struct {
    FILE *out;
    axis x, y;
} frame;

static double scaled(const axis *a, double value)
{
    if (!a->logarithmic)
        return value;
    return value > 0 ? log10(value) : NAN;
}

static double pixel(const axis *a, double value)
{
    return a->from + (scaled(a, value) - a->low) / (a->high - a->low) * (a->to - a->from);
}

static bool is_in_view(const axis *a, double value)
{
    double at = pixel(a, value);
    return at >= fmin(a->from, a->to) && at <= fmax(a->from, a->to);
}

static void cover(axis *a, const double *values, int count)
{
    for (int i = 0; i < count; i++) {
        a->low = fmin(a->low, scaled(a, values[i]));
        a->high = fmax(a->high, scaled(a, values[i]));
    }
}

/* Adds a share of the range at both ends. The range of a single value gets some width too. */
static void widen(axis *a, double share)
{
    double margin = 1;
    if (a->high > a->low)
        margin = share * (a->high - a->low);
    else if (a->high != 0)
        margin = fabs(a->high) / 20;

    a->low -= margin;
    a->high += margin;
}

static axis range_of_y(const tl_chart *chart)
{
    axis y = {.low = INFINITY, .high = -INFINITY, .logarithmic = chart->log_y};
    for (const tl_series *s = chart->series; s < chart->series + chart->n_series; s++)
        cover(&y, s->y, s->count * values_per_point(s->style));
    return y;
}

bool tl_chart_has_values(const tl_chart *chart)
{
    axis y = range_of_y(chart);
    return y.low <= y.high;
}

/* The axes that hold all series, in a picture of this size with a margin at its top. */
static frame frame_of(FILE *out, const tl_chart *chart, int width, int height, int top)
{
    axis y = range_of_y(chart);
    y.from = height - BOTTOM_MARGIN;
    y.to = top;
    cover(&y, &chart->mark, 1);
    if (chart->series->style == TL_BARS)
        cover(&y, &(double){0}, 1);
    widen(&y, 0.05);

    axis x = {.low = INFINITY,
              .high = -INFINITY,
              .from = LEFT_MARGIN,
              .to = width - RIGHT_MARGIN,
              .logarithmic = chart->falling_log_x};
    double margin = 0.04;
    for (const tl_series *s = chart->series; s < chart->series + chart->n_series; s++) {
        cover(&x, s->x, s->count);
        if (s->style == TL_BARS || s->style == TL_BOXES)
            margin = 0.7 / s->count;
    }
    widen(&x, margin);
    if (chart->falling_log_x) {
        double low = x.low;
        x.low = x.high;
        x.high = low;
    }
    return (frame){.out = out, .x = x, .y = y};
}

/* The whole axis has one notation: plain numbers, or powers of ten. */
static void write_number(FILE *out, const axis *a, double value)
{
    double largest = fmax(fabs(a->low), fabs(a->high));
    bool is_plain = largest >= 2e-3 && largest < 1e6;
    if (a->logarithmic)
        is_plain = fmin(a->low, a->high) > -4 && fmax(a->low, a->high) < 6;

    int power = 0;
    if (value != 0 && !is_plain)
        power = (int)floor(log10(a->logarithmic ? value : largest) + 1e-9);
    fprintf(out, "%.6g", value / pow(10, power));
    if (power != 0)
        fprintf(out, "e%d", power);
}

enum { STEPS = 10 };

/* Round values for an axis. Some may lie out of view. */
typedef struct {
    double values[3 * STEPS];
    int count;
} ticks;

static ticks even_ticks(double low, double high, double least_step)
{
    ticks t = {0};
    double step = fmax(tl_chart_round_step((high - low) / 8), least_step);
    /* Adding 0.0 turns -0 into 0. */
    for (int i = 0; i < STEPS; i++)
        t.values[t.count++] = (floor(low / step) + i) * step + 0.0;
    return t;
}

/* `low` and `high` are logarithms. A range of under 2.2 decades has ticks at 2 and 5 times a power as well.
 */
static ticks powers_of_ten(double low, double high)
{
    ticks t = {0};
    double step = ceil((high - low) / 6);
    for (int i = 0; i < STEPS; i++) {
        double power = pow(10, (floor(low / step) + i) * step);
        t.values[t.count++] = power;
        if (high - low < 2.2) {
            t.values[t.count++] = 2 * power;
            t.values[t.count++] = 5 * power;
        }
    }
    return t;
}

static ticks y_ticks(const axis *y)
{
    if (!y->logarithmic)
        return even_ticks(y->low, y->high, 0);
    /* Less than a decade may hold no power of ten at all. */
    if (y->high - y->low < 1)
        return even_ticks(pow(10, y->low), pow(10, y->high), 0);
    return powers_of_ten(y->low, y->high);
}

/* A logarithmic x falls to the right. Any other counts steps or hours, and has its ticks at whole numbers. */
static ticks x_ticks(const axis *x)
{
    return x->logarithmic ? powers_of_ten(x->high, x->low) : even_ticks(x->low, x->high, 1);
}

static void write_y_axis(const frame *f)
{
    ticks t = y_ticks(&f->y);
    for (int i = 0; i < t.count; i++) {
        if (!is_in_view(&f->y, t.values[i]))
            continue;
        double at = pixel(&f->y, t.values[i]);
        fprintf(f->out, "<path class=\"grid\" d=\"M%.0f %.1fH%.0f\"/>", f->x.from, at, f->x.to);
        fprintf(f->out, "<text x=\"%.0f\" y=\"%.1f\" text-anchor=\"end\">", f->x.from - 5, at + 4);
        write_number(f->out, &f->y, t.values[i]);
        fputs("</text>", f->out);
    }
}

static void write_x_label(const frame *f, double value)
{
    if (!is_in_view(&f->x, value))
        return;
    fprintf(f->out, "<text x=\"%.1f\" y=\"%.0f\" text-anchor=\"middle\">", pixel(&f->x, value),
            f->y.from + 15);
    write_number(f->out, &f->x, value);
    fputs("</text>", f->out);
}

static void write_x_axis(tl_ctx *ctx, const frame *f, const tl_chart *chart)
{
    if (!f->x.logarithmic && chart->count > 0 && chart->count <= MOST_LABELLED) {
        /* Every few points have a label, counted from where x would be 0. */
        int stride = (int)tl_divide_up(chart->count, chart->wide ? 16 : 8);
        int before_first = chart->x[0] == 0 ? 0 : 1;
        for (int i = 0; i < chart->count; i++)
            if ((before_first + i) % stride == 0)
                write_x_label(f, chart->x[i]);
    } else {
        ticks t = x_ticks(&f->x);
        for (int i = 0; i < t.count; i++)
            write_x_label(f, t.values[i]);
    }

    fprintf(f->out, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=\"middle\">%s</text>", (f->x.from + f->x.to) / 2,
            f->y.from + BOTTOM_MARGIN - 3, tl_html(ctx, chart->x_title));
}

/* Writes a path up to the opening quote of its points. */
static void begin_path(FILE *out, const tl_series *s)
{
    fprintf(out, "<path fill=\"none\" stroke=\"%s\" stroke-width=\"1.8\"", s->colour);
    if (s->style == TL_DASHES)
        fputs(" stroke-dasharray=\"5 3\"", out);
    if (s->style == TL_DOTS)
        fputs(" stroke-dasharray=\"1.5 3\"", out);
    fputs(" d=\"", out);
}

static void write_line(const frame *f, const tl_series *s)
{
    begin_path(f->out, s);
    bool is_drawing = false;
    for (int i = 0; i < s->count; i++) {
        double y = pixel(&f->y, s->y[i]);
        if (isfinite(y))
            fprintf(f->out, "%c%.1f %.1f", is_drawing ? 'L' : 'M', pixel(&f->x, s->x[i]), y);
        is_drawing = isfinite(y);
    }
    fputs("\"/>", f->out);

    for (int i = 0; s->count <= MOST_MARKERS && i < s->count; i++) {
        double y = pixel(&f->y, s->y[i]);
        if (isfinite(y))
            fprintf(f->out,
                    "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.4\" fill=\"%s\"><title>%.5g</title></circle>",
                    pixel(&f->x, s->x[i]), y, s->colour, s->y[i]);
    }
}

/* All in pixels. */
typedef struct {
    const char *colour;
    double opacity, middle, width;
} bar;

static void write_bar(FILE *out, bar b, double one_end, double other_end)
{
    if (isfinite(one_end + other_end))
        fprintf(out,
                "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\" opacity=\"%g\"/>",
                b.middle - b.width / 2, fmin(one_end, other_end), b.width, fmax(fabs(one_end - other_end), 1),
                b.colour, b.opacity);
}

/* A whisker, a narrow and a wide box, which overlap; and a white line at the median. */
static void write_box_plot(const frame *f, bar b, const double values[TL_BOX_VALUES])
{
    const double widths[] = {1.2, b.width / 2, b.width};
    for (size_t i = 0; i < TL_COUNT(widths); i++) {
        bar box = {.colour = b.colour, .opacity = 0.45, .middle = b.middle, .width = widths[i]};
        write_bar(f->out, box, pixel(&f->y, values[i]), pixel(&f->y, values[TL_BOX_VALUES - 1 - i]));
    }

    double median = pixel(&f->y, values[TL_BOX_VALUES / 2]);
    bar line = {.colour = "#fff", .opacity = 1, .middle = b.middle, .width = b.width};
    write_bar(f->out, line, median - 0.7, median + 0.7);
}

static void write_bars(const frame *f, const tl_series *s)
{
    double room = 0.7 * fabs(f->x.to - f->x.from) / (s->count + 1);
    for (int i = 0; i < s->count; i++) {
        const double *values = s->y + (ptrdiff_t)i * values_per_point(s->style);
        bar b = {.colour = s->colour, .middle = pixel(&f->x, s->x[i]), .width = fmin(room, 18)};
        if (s->style == TL_BOXES) {
            write_box_plot(f, b, values);
        } else if (s->style == TL_BAND) {
            b.opacity = 0.3;
            b.width /= 2;
            write_bar(f->out, b, pixel(&f->y, values[0]), pixel(&f->y, values[1]));
        } else {
            b.opacity = 0.8;
            b.width = fmin(room, 60);
            write_bar(f->out, b, pixel(&f->y, values[0]), pixel(&f->y, 0));
        }
    }
}

/* The content of the svg element. */
static void write_plot(tl_ctx *ctx, const frame *f, const tl_chart *chart)
{
    write_y_axis(f);
    write_x_axis(ctx, f, chart);
    for (const tl_series *s = chart->series; s < chart->series + chart->n_series; s++) {
        if (is_line(s->style))
            write_line(f, s);
        else
            write_bars(f, s);
    }
    if (isfinite(chart->mark))
        fprintf(f->out, "<path class=\"mark\" d=\"M%.0f %.1fH%.0f\"/>", f->x.from, pixel(&f->y, chart->mark),
                f->x.to);
}

void tl_chart_write_key(tl_ctx *ctx, FILE *out, tl_series series)
{
    const char *border = is_line(series.style) ? "3px solid" : "9px solid";
    if (series.style == TL_DASHES)
        border = "3px dashed";
    if (series.style == TL_DOTS)
        border = "3px dotted";
    fprintf(out, "<span class=\"key\"><i style=\"border-top:%s %s\"></i>%s</span> ", border, series.colour,
            tl_html(ctx, series.name));
}

void tl_chart_write(tl_ctx *ctx, FILE *out, const tl_chart *chart)
{
    if (!tl_chart_has_values(chart))
        return;
    tl_scope scope = tl_scope_open(ctx);
    const char *title = tl_html(ctx, chart->title);
    int width = chart->wide ? WIDE : NARROW;

    fprintf(out, "<figure style=\"width:%dpx\"><figcaption>%s</figcaption>", width, title);
    fprintf(out, "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">", width, HEIGHT, title);
    frame f = frame_of(out, chart, width, HEIGHT, TOP_MARGIN);
    write_plot(ctx, &f, chart);
    fputs("</svg>", out);

    for (const tl_series *s = chart->series; chart->legend && s < chart->series + chart->n_series; s++)
        if (s->name)
            tl_chart_write_key(ctx, out, *s);
    fputs("</figure>\n", out);
    tl_scope_close(ctx, scope);
}

void tl_chart_write_svg(tl_ctx *ctx, FILE *out, const tl_chart *chart)
{
    tl_scope scope = tl_scope_open(ctx);
    fprintf(
        out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"sans-serif\">",
        WIDE, FILE_HEIGHT);
    fprintf(out, "<title>%s</title><style>" SVG_CSS "</style>", tl_html(ctx, chart->title));
    fprintf(out, "<rect width=\"%d\" height=\"%d\" fill=\"#fff\"/>\n", WIDE, FILE_HEIGHT);

    int left = LEFT_MARGIN;
    for (const tl_series *s = chart->series; s < chart->series + chart->n_series; s++) {
        if (!s->name)
            continue;
        begin_path(out, s);
        fprintf(out, "M%d 14h20\"/><text x=\"%d\" y=\"18\">%s</text>\n", left, left + 25,
                tl_html(ctx, s->name));
        left += KEY_WIDTH;
    }

    frame f = frame_of(out, chart, WIDE, FILE_HEIGHT, LEGEND_MARGIN);
    write_plot(ctx, &f, chart);
    fputs("\n</svg>\n", out);
    tl_scope_close(ctx, scope);
}
