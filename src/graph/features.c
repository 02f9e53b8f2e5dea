#include "graph/features.h"

#include "base/text.h"
#include "base/threads.h"

typedef struct {
    double arc;          /* in radians */
    double direction[2]; /* a unit vector, or zero for an edge without length */
    bool reliable;       /* the direction does not depend on rounding */
} geometry;

/* The direction is that of the far end, once the near end has been rotated to the north pole along its
 * meridian. The near end is the target, unless the directions are taken at the source. */
static geometry geometry_of(const tl_graph *graph, tl_set stage, size_t e, bool at_source)
{
    const tl_edges *edges = &graph->edges[stage];
    const tl_nodes *ends[] = {tl_targets(graph, stage), tl_sources(graph, stage)};
    const size_t nodes[] = {(size_t)edges->target[e], (size_t)edges->source[e]};
    tl_vec near = ends[at_source]->places[nodes[at_source]],
           far = ends[!at_source]->places[nodes[!at_source]];

    /* At a pole, only the stored longitude says which way is east. */
    double longitude = ends[at_source]->radians[2 * nodes[at_source] + 1];
    tl_vec east = {.x = -sin(longitude), .y = cos(longitude)}, step = tl_along(far, -1, near);
    double eastward = tl_dot(step, east), northward = tl_dot(step, tl_cross(near, east));
    double x = eastward * east.x - northward * east.y, y = eastward * east.y + northward * east.x;

    double arc = tl_arc(far, near), to_unit = 1 / hypot(x, y);
    if (arc <= TL_SAME_PLACE || !isfinite(to_unit))
        to_unit = 0;
    return (geometry){.arc = arc,
                      .direction = {to_unit * x, to_unit * y},
                      .reliable = arc > 50 * TL_SAME_PLACE && fabs(near.z) < 1 - 1e-6};
}

static geometry in_convention(geometry g, const tl_edge_style *style)
{
    if (style->quarter_turn) {
        double x = g.direction[0], y = g.direction[1];
        g.direction[0] = y;
        g.direction[1] = -x;
    }
    return g;
}

/* The sums behind a least-squares line of y over x. */
typedef struct {
    double n, x, y, xx, xy, yy;
    double least_x, most_x;
} sums;

static void add(sums *s, double x, double y)
{
    s->least_x = s->n > 0 ? fmin(s->least_x, x) : x;
    s->most_x = s->n > 0 ? fmax(s->most_x, x) : x;
    s->n++;
    s->x += x;
    s->y += y;
    s->xx += x * x;
    s->xy += x * y;
    s->yy += y * y;
}

static double variance_of_x(sums s)
{
    return (s.xx - s.x * s.x / s.n) / s.n;
}

/* Returns whether the line misses by under 1% of the values' size. */
static bool fit_line(sums s, double *scale, double *offset)
{
    bool x_is_constant = variance_of_x(s) <= 1e-10 * s.xx / s.n;
    *scale = x_is_constant ? s.y / s.x : (s.xy - s.x * s.y / s.n) / s.n / variance_of_x(s);
    *offset = (s.y - *scale * s.x) / s.n;

    double squared_errors = s.yy - *scale * s.xy - *offset * s.y;
    return squared_errors <= 1e-4 * s.yy;
}

/* Fits the style's scales and offsets, with the columns and the convention of directions that it has, to
 * every stride-th edge. */
static bool fit_scales(const tl_graph *graph, tl_set stage, size_t stride, tl_edge_style *style)
{
    const tl_edges *edges = &graph->edges[stage];
    tl_edge_columns at = style->columns;
    sums lengths = {0}, directions = {0};
    for (size_t e = 0; e < edges->count; e += stride) {
        geometry g = in_convention(geometry_of(graph, stage, e, style->at_source), style);
        const float *features = edges->features + e * edges->width;
        if (at.length != TL_NO_COLUMN)
            add(&lengths, g.arc, features[at.length]);
        if (at.direction != TL_NO_COLUMN && g.reliable) {
            add(&directions, g.direction[0], features[at.direction]);
            add(&directions, g.direction[1], features[at.direction + 1]);
        }
    }

    return (at.length == TL_NO_COLUMN || fit_line(lengths, &style->length_scale, &style->length_offset)) &&
           (at.direction == TL_NO_COLUMN ||
            fit_line(directions, &style->direction_scale, &style->direction_offset));
}

/* The first are those of a new model. */
static const tl_edge_columns known_columns[] = {{.width = 3, .length = 0, .direction = 1},
                                                {.width = 3, .length = 2, .direction = 0},
                                                {.width = 2, .length = TL_NO_COLUMN, .direction = 0},
                                                {.width = 1, .length = 0, .direction = TL_NO_COLUMN}};

/* Those of anemoi-graphs from 0.8, up to 0.4, and from 0.5 to 0.7. */
static const tl_edge_style known_directions[] = {
    {.quarter_turn = false}, {.quarter_turn = true}, {.quarter_turn = true, .at_source = true}};

static bool find_style(const tl_graph *graph, tl_set stage, size_t stride, tl_edge_style *style)
{
    for (size_t i = 0; i < TL_COUNT(known_columns); i++) {
        if ((size_t)known_columns[i].width != graph->edges[stage].width)
            continue;
        for (size_t c = 0; c < TL_COUNT(known_directions); c++) {
            *style = known_directions[c];
            style->columns = known_columns[i];
            if (fit_scales(graph, stage, stride, style))
                return true;
        }
    }
    return false;
}

bool tl_edge_style_fit(const tl_graph *graph, tl_set stage, tl_edge_style *style)
{
    return find_style(graph, stage, 1, style);
}

bool tl_edge_style_recognise(const tl_graph *graph, tl_set stage, tl_edge_style *style)
{
    enum { SAMPLE = 100000 };
    return find_style(graph, stage, graph->edges[stage].count / SAMPLE + 1, style);
}

/* Values that hardly vary are divided by their root mean square instead. */
static double inverse_stdev(sums s)
{
    bool varies = variance_of_x(s) > 1e-6 * s.xx / s.n;
    double square = varies ? variance_of_x(s) : s.xx / s.n;
    return square > 0 ? 1 / sqrt(square) : 1;
}

/* Sums a stage's lengths and directions, before any scaling. */
static void measure(const tl_graph *graph, tl_set stage, const tl_edge_style *style, sums *lengths,
                    sums *directions)
{
    for (size_t e = 0; e < graph->edges[stage].count; e++) {
        geometry g = in_convention(geometry_of(graph, stage, e, style->at_source), style);
        add(lengths, g.arc, 0);
        add(directions, g.direction[0], 0);
        add(directions, g.direction[1], 0);
    }
}

tl_edge_style tl_edge_style_new(const tl_graph *graph, tl_set stage)
{
    tl_edge_style style = {.columns = known_columns[0]};
    sums lengths = {0}, directions = {0};
    measure(graph, stage, &style, &lengths, &directions);
    style.length_scale = inverse_stdev(lengths);
    style.direction_scale = inverse_stdev(directions);
    return style;
}

/* Sets the scale and the offset of a norm. Returns false, and leaves them, if they are that norm's already: a
 * fit cannot recover them exactly, and Anemoi's releases divide by n or by n - 1. */
static bool choose_scale(sums s, const char *norm, double *scale, double *offset)
{
    if (tl_equal(norm, "auto"))
        return false;

    double divisor = 1, origin = tl_equal(norm, "unit-range") ? s.least_x : 0;
    if (tl_equal(norm, "unit-std"))
        divisor = sqrt(s.n / fmax(s.n - 1, 1)) / inverse_stdev(s);
    else if (tl_among(norm, "unit-max unit-range"))
        divisor = s.most_x - origin;
    else if (tl_equal(norm, "l2"))
        divisor = sqrt(s.xx);
    divisor = divisor > 0 ? divisor : 1;

    const double tolerance = 2e-3;
    if (fabs(*scale * divisor - 1) < tolerance && fabs(*offset + origin / divisor) < tolerance)
        return false;
    *scale = 1 / divisor;
    *offset = -origin / divisor;
    return true;
}

void tl_edge_normalise(tl_ctx *ctx, tl_graph *graph, tl_set stage, const char *length, const char *direction)
{
    tl_edge_style style;
    if (!tl_require(
            ctx, tl_edge_style_fit(graph, stage, &style),
            "the features of the %s's edges are not their lengths and directions, and cannot be scaled "
            "anew; set edges=null",
            tl_set_names[stage]))
        return;

    sums lengths = {0}, directions = {0};
    measure(graph, stage, &style, &lengths, &directions);
    /* Anemoi gives an edge without length some unit vector too. */
    directions.xx = (double)graph->edges[stage].count;

    bool changes_lengths = style.columns.length != TL_NO_COLUMN &&
                           choose_scale(lengths, length, &style.length_scale, &style.length_offset);
    bool changes_directions =
        style.columns.direction != TL_NO_COLUMN &&
        choose_scale(directions, direction, &style.direction_scale, &style.direction_offset);
    if (changes_lengths || changes_directions)
        tl_edge_features(ctx, graph, stage, style);
}

typedef struct {
    const tl_graph *graph;
    tl_set stage;
    tl_edge_style style;
} feature_job;

static void write_features(void *payload, int64_t begin, int64_t end)
{
    const feature_job *job = payload;
    const tl_edges *edges = &job->graph->edges[job->stage];
    tl_edge_style style = job->style;
    tl_edge_columns at = style.columns;
    for (size_t e = (size_t)begin; e < (size_t)end; e++) {
        geometry g = in_convention(geometry_of(job->graph, job->stage, e, style.at_source), &style);
        float *features = edges->features + e * edges->width;
        if (at.length != TL_NO_COLUMN)
            features[at.length] = (float)(style.length_scale * g.arc + style.length_offset);
        for (int axis = 0; at.direction != TL_NO_COLUMN && axis < 2; axis++)
            features[at.direction + axis] =
                (float)(style.direction_scale * g.direction[axis] + style.direction_offset);
    }
}

void tl_edge_features(tl_ctx *ctx, tl_graph *graph, tl_set stage, tl_edge_style style)
{
    tl_edges *edges = &graph->edges[stage];
    edges->width = (size_t)style.columns.width;
    edges->features = TL_NEW(ctx, float, edges->count * edges->width);
    feature_job job = {.graph = graph, .stage = stage, .style = style};
    tl_parallel_for(ctx, (int64_t)edges->count, 1 << 14, write_features, &job);
}
