#include "graph/features.h"

typedef struct {
    double arc;          /* in radians */
    double direction[2]; /* a unit vector, or zero for an edge without length */
    bool reliable;       /* the direction does not depend on rounding */
} geometry;

/* The direction is that of the source, once the target has been rotated to the north pole along its meridian.
 */
static geometry geometry_of(const tl_graph *graph, tl_set stage, size_t e)
{
    const tl_edges *edges = &graph->edges[stage];
    const tl_nodes *targets = tl_targets(graph, stage);
    tl_vec source = tl_sources(graph, stage)->places[edges->source[e]];
    tl_vec target = targets->places[edges->target[e]];

    /* At a pole, only the stored longitude says which way is east. */
    double longitude = targets->radians[2 * (size_t)edges->target[e] + 1];
    tl_vec east = {.x = -sin(longitude), .y = cos(longitude)}, step = tl_along(source, -1, target);
    double eastward = tl_dot(step, east), northward = tl_dot(step, tl_cross(target, east));
    double x = eastward * east.x - northward * east.y, y = eastward * east.y + northward * east.x;

    double arc = tl_arc(source, target), to_unit = 1 / hypot(x, y);
    if (arc <= TL_SAME_PLACE || !isfinite(to_unit))
        to_unit = 0;
    return (geometry){.arc = arc,
                      .direction = {to_unit * x, to_unit * y},
                      .reliable = arc > 50 * TL_SAME_PLACE && fabs(target.z) < 1 - 1e-6};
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
} sums;

static void add(sums *s, double x, double y)
{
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

/* Fits the style's scales and offsets, in the convention of directions that it has. */
static bool fit_scales(const tl_graph *graph, tl_set stage, tl_edge_style *style)
{
    const tl_edges *edges = &graph->edges[stage];
    sums lengths = {0}, directions = {0};
    for (size_t e = 0; e < edges->count; e++) {
        geometry g = in_convention(geometry_of(graph, stage, e), style);
        const float *features = edges->features + e * TL_EDGE_FEATURES;
        add(&lengths, g.arc, features[0]);
        if (g.reliable) {
            add(&directions, g.direction[0], features[1]);
            add(&directions, g.direction[1], features[2]);
        }
    }

    return fit_line(lengths, &style->length_scale, &style->length_offset) &&
           fit_line(directions, &style->direction_scale, &style->direction_offset);
}

bool tl_edge_style_fit(const tl_graph *graph, tl_set stage, tl_edge_style *style)
{
    style->quarter_turn = false;
    if (fit_scales(graph, stage, style))
        return true;
    style->quarter_turn = true;
    return fit_scales(graph, stage, style);
}

/* Values that hardly vary are divided by their root mean square instead. */
static double inverse_stdev(sums s)
{
    bool varies = variance_of_x(s) > 1e-6 * s.xx / s.n;
    double square = varies ? variance_of_x(s) : s.xx / s.n;
    return square > 0 ? 1 / sqrt(square) : 1;
}

tl_edge_style tl_edge_style_new(const tl_graph *graph, tl_set stage)
{
    sums lengths = {0}, directions = {0};
    for (size_t e = 0; e < graph->edges[stage].count; e++) {
        geometry g = geometry_of(graph, stage, e);
        add(&lengths, g.arc, 0);
        add(&directions, g.direction[0], 0);
        add(&directions, g.direction[1], 0);
    }
    return (tl_edge_style){.length_scale = inverse_stdev(lengths),
                           .direction_scale = inverse_stdev(directions)};
}

void tl_edge_features(tl_ctx *ctx, tl_graph *graph, tl_set stage, tl_edge_style style)
{
    tl_edges *edges = &graph->edges[stage];
    edges->features = TL_NEW(ctx, float, edges->count * TL_EDGE_FEATURES);
    for (size_t e = 0; e < edges->count; e++) {
        geometry g = in_convention(geometry_of(graph, stage, e), &style);
        float *features = edges->features + e * TL_EDGE_FEATURES;
        features[0] = (float)(style.length_scale * g.arc + style.length_offset);
        features[1] = (float)(style.direction_scale * g.direction[0] + style.direction_offset);
        features[2] = (float)(style.direction_scale * g.direction[1] + style.direction_offset);
    }
}
