/* features.h: the length and direction of edges, in a model's own convention.
 *
 * Anemoi divides features by a statistic of their whole edge set and does not store it, so that one edge
 * would get other values in another graph. Here the constants are recovered from the base, and kept. */
#pragma once
#include "graph/graph.h"

enum { TL_NO_COLUMN = -1 };

/* Which of an edge's features are its length, and the two components of its direction. */
typedef struct {
    int width;
    int length, direction; /* the first column of each, or TL_NO_COLUMN */
} tl_edge_columns;

/* feature = scale * value + offset */
typedef struct {
    tl_edge_columns columns;
    double length_scale, length_offset, direction_scale, direction_offset;
    bool quarter_turn; /* directions are rotated by 90 degrees, as in anemoi-graphs before 0.8 */
    bool at_source;    /* they lead from the source to the target, as in anemoi-graphs 0.5 to 0.7 */
} tl_edge_style;

/* Fits a style to the features of one stage. False if none explains them. */
bool tl_edge_style_fit(const tl_graph *graph, tl_set stage, tl_edge_style *style);
/* The same from a sample of the edges. That tells their columns and conventions, and only nearly their
 * scales. */
bool tl_edge_style_recognise(const tl_graph *graph, tl_set stage, tl_edge_style *style);
/* The style of a new model, which divides lengths and directions by their standard deviations. */
tl_edge_style tl_edge_style_new(const tl_graph *graph, tl_set stage);
/* Anemoi's ways to normalise an attribute over a whole set of edges. */
#define TL_EDGE_NORMS "unit-std unit-max unit-range l2 none"

/* Scales the lengths and directions of a stage anew, each by one of TL_EDGE_NORMS. "auto" keeps the scale. */
void tl_edge_normalise(tl_ctx *ctx, tl_graph *graph, tl_set stage, const char *length, const char *direction);
/* Gives the edges of one stage their features. */
void tl_edge_features(tl_ctx *ctx, tl_graph *graph, tl_set stage, tl_edge_style style);
