/* view.h: a dataset that is made of pieces of others, which are its leaves. An operation on a view only
 * changes which values the pieces give and where they go. So however operations are nested, a value is read
 * from its leaf and copied once. A view is never changed, and shares what it can with those it is made of. */
#pragma once
#include "dataset/dataset.h"

typedef enum { TL_DATE_AXIS, TL_MEMBER_AXIS, TL_POINT_AXIS, TL_AXES } tl_axis;

/* The positions along one axis of the view that a piece may give. They are in the order of its leaf. */
typedef struct {
    size_t first, count;
    const int32_t *index; /* [count]: the position in the leaf, or -1 for none. NULL stands for 0, 1, 2... */
} tl_span;

/* Anemoi rounds to float32 after each step, so the steps are kept apart. */
typedef struct tl_rescaling {
    float scale, offset;
    const struct tl_rescaling *before; /* or NULL */
} tl_rescaling;

typedef struct {
    size_t from, to;               /* in the leaf, and in the view */
    const tl_rescaling *rescaling; /* the last step, or NULL */
} tl_piece_field;

typedef struct {
    const tl_dataset *leaf;
    tl_span spans[TL_AXES];
    const tl_piece_field *fields;
    size_t n_fields;
} tl_piece;

/* The field of a leaf that statistics come from. */
typedef struct {
    const tl_dataset *leaf;
    size_t field;
    double scale; /* from the leaf's units to the view's */
} tl_statistics_source;

/* What a view knows of a field beyond its tl_field. */
typedef struct {
    const json_t *metadata;    /* its entry of variables_metadata, or NULL */
    bool constant;             /* it is among the constant_fields */
    bool statistics_estimated; /* they are those of files, from a sample of the dates */
    tl_statistics_source tendencies;
} tl_view_field;

typedef struct {
    tl_dataset dataset; /* it has no backend, and the attributes of its first leaf */
    tl_view_field *fields;
    tl_piece *pieces;
    size_t n_pieces;
} tl_view;

/* The position in the leaf that a position of the view comes from, or -1 if the span does not give it. */
static inline ptrdiff_t tl_span_at(tl_span span, size_t position)
{
    if (position < span.first || position - span.first >= span.count)
        return -1;
    return span.index ? span.index[position - span.first] : (ptrdiff_t)(position - span.first);
}

/* The whole of a dataset, or NULL if that is NULL. */
const tl_view *tl_view_of(tl_ctx *ctx, const tl_dataset *leaf);
/* A copy whose fields and list of pieces are its own. */
tl_view *tl_view_copy(tl_ctx *ctx, const tl_view *view);
size_t tl_view_length(const tl_view *view, tl_axis axis);

/* Moves the pieces of a copy along an axis. moves: [old position], the new position or -1. They rise. */
void tl_view_move(tl_ctx *ctx, tl_view *view, tl_axis axis, const int32_t *moves);
/* Keeps the positions that are marked. The result has no rows and columns if it lacks any point. */
tl_view *tl_view_keep(tl_ctx *ctx, const tl_view *view, tl_axis axis, const bool *keep);
/* chosen: [count], the old field of each new one. No field may be chosen twice. */
tl_view *tl_view_choose_fields(tl_ctx *ctx, const tl_view *view, const size_t *chosen, size_t count);
