#include "graph/features.h"

typedef struct {
    double arc, direction[2];
    bool clear; /* whether rounding leaves the direction alone */
} shape;

/* The direction is that of the source, once the target has been turned to the north pole along its meridian.
 */
static shape shape_of(const tl_graph *graph, tl_set stage, size_t e, bool quarter_turn)
{
    const tl_edges *edges = &graph->edges[stage];
    tl_vec source = tl_sources(graph, stage)->places[edges->source[e]],
           target = tl_targets(graph, stage)->places[edges->target[e]];
    /* By its stored longitude, which alone says which way is east at a pole. */
    double longitude = tl_targets(graph, stage)->radians[2 * (size_t)edges->target[e] + 1];
    tl_vec east = {-sin(longitude), cos(longitude), 0}, step = tl_along(source, -1, target);
    double eastward = tl_dot(step, east), northward = tl_dot(step, tl_cross(target, east));
    double p = eastward * east.x - northward * east.y, q = eastward * east.y + northward * east.x;
    double arc = tl_arc(source, target), size = arc > TL_SAME_PLACE ? 1 / hypot(p, q) : 0;
    size = isfinite(size) ? size : 0;
    return (shape){arc,
                   {size * (quarter_turn ? q : p), size * (quarter_turn ? -p : q)},
                   arc > 50 * TL_SAME_PLACE && fabs(target.z) < 1 - 1e-6};
}

/* The sums behind a least-squares line. */
typedef struct {
    double n, x, y, xx, xy, yy;
} sums;

static void add(sums *s, double x, double y)
{
    *s = (sums){s->n + 1, s->x + x, s->y + y, s->xx + x * x, s->xy + x * y, s->yy + y * y};
}

static double variance(sums s)
{
    return (s.xx - s.x * s.x / s.n) / s.n;
}

/* Whether the line misses by under 1% of the values' size. */
static bool fit_line(sums s, double *scale, double *offset)
{
    bool constant = variance(s) <= 1e-10 * s.xx / s.n;
    *scale = constant ? s.y / s.x : (s.xy - s.x * s.y / s.n) / s.n / variance(s);
    *offset = (s.y - *scale * s.x) / s.n;
    return s.yy - *scale * s.xy - *offset * s.y <= 1e-4 * s.yy;
}

bool tl_edge_style_fit(const tl_graph *graph, tl_set stage, tl_edge_style *style)
{
    const tl_edges *edges = &graph->edges[stage];
    for (int turn = 0; turn < 2; turn++) {
        sums lengths = {0}, directions = {0};
        for (size_t e = 0; e < edges->count; e++) {
            shape s = shape_of(graph, stage, e, turn);
            const float *features = edges->features + e * TL_EDGE_FEATURES;
            add(&lengths, s.arc, features[0]);
            for (int d = 0; s.clear && d < 2; d++)
                add(&directions, s.direction[d], features[1 + d]);
        }
        style->quarter_turn = turn;
        if (fit_line(lengths, &style->length_scale, &style->length_offset) &&
            fit_line(directions, &style->direction_scale, &style->direction_offset))
            return true;
    }
    return false;
}

static double inverse_deviation(sums s)
{
    double square = variance(s) > 1e-6 * s.xx / s.n ? variance(s) : s.xx / s.n;
    return square > 0 ? 1 / sqrt(square) : 1;
}

tl_edge_style tl_edge_style_new(const tl_graph *graph, tl_set stage)
{
    sums lengths = {0}, directions = {0};
    for (size_t e = 0; e < graph->edges[stage].count; e++) {
        shape s = shape_of(graph, stage, e, false);
        add(&lengths, s.arc, 0);
        add(&directions, s.direction[0], 0);
        add(&directions, s.direction[1], 0);
    }
    return (tl_edge_style){.length_scale = inverse_deviation(lengths),
                           .direction_scale = inverse_deviation(directions)};
}

void tl_edge_features(tl_ctx *ctx, tl_graph *graph, tl_set stage, tl_edge_style style)
{
    tl_edges *edges = &graph->edges[stage];
    edges->features = TL_NEW(ctx, float, edges->count * TL_EDGE_FEATURES);
    for (size_t e = 0; e < edges->count; e++) {
        shape s = shape_of(graph, stage, e, style.quarter_turn);
        float *features = edges->features + e * TL_EDGE_FEATURES;
        features[0] = (float)(style.length_scale * s.arc + style.length_offset);
        for (int d = 0; d < 2; d++)
            features[1 + d] = (float)(style.direction_scale * s.direction[d] + style.direction_offset);
    }
}
