#include "dataset/views/view.h"

#include <string.h>

const tl_view *tl_view_of(tl_ctx *ctx, const tl_dataset *leaf)
{
    if (!leaf)
        return NULL;
    tl_view *view = TL_NEW(ctx, tl_view, 1);
    *view = (tl_view){.dataset = *leaf,
                      .fields = TL_NEW(ctx, tl_view_field, leaf->n_fields),
                      .pieces = TL_NEW(ctx, tl_piece, 1),
                      .n_pieces = 1};
    view->dataset.backend = NULL;
    view->dataset.backend_state = NULL;
    view->dataset.data = NULL;
    if (!leaf->stored_longitudes)
        view->dataset.stored_longitudes = leaf->longitudes;

    tl_piece_field *fields = TL_NEW(ctx, tl_piece_field, leaf->n_fields);
    for (size_t f = 0; f < leaf->n_fields; f++) {
        const char *name = leaf->fields[f].name;
        fields[f] = (tl_piece_field){.from = f, .to = f};
        view->fields[f] = (tl_view_field){
            .metadata = json_object_get(tl_json_at(leaf->attributes, "variables_metadata"), name),
            .constant = tl_json_has(tl_json_at(leaf->attributes, "constant_fields"), name),
            .statistics_estimated = !leaf->data,
            .tendencies = {.leaf = leaf, .field = f, .scale = 1}};
    }

    *view->pieces = (tl_piece){.leaf = leaf, .fields = fields, .n_fields = leaf->n_fields};
    for (tl_axis axis = 0; axis < TL_AXES; axis++)
        view->pieces->spans[axis].count = tl_view_length(view, axis);
    return view;
}

tl_view *tl_view_copy(tl_ctx *ctx, const tl_view *view)
{
    tl_view *copy = tl_duplicate(ctx, view, 1, sizeof *view);
    copy->dataset.fields = tl_duplicate(ctx, view->dataset.fields, view->dataset.n_fields, sizeof(tl_field));
    copy->fields = tl_duplicate(ctx, view->fields, view->dataset.n_fields, sizeof *view->fields);
    copy->pieces = tl_duplicate(ctx, view->pieces, view->n_pieces, sizeof *view->pieces);
    return copy;
}

size_t tl_view_length(const tl_view *view, tl_axis axis)
{
    const size_t lengths[TL_AXES] = {[TL_DATE_AXIS] = view->dataset.n_dates,
                                     [TL_MEMBER_AXIS] = view->dataset.n_members,
                                     [TL_POINT_AXIS] = view->dataset.n_points};
    return lengths[axis];
}

static tl_span moved_span(tl_ctx *ctx, tl_span span, const int32_t *moves)
{
    size_t begin = span.first, end = span.first + span.count;
    while (begin < end && moves[begin] < 0)
        begin++;
    while (begin < end && moves[end - 1] < 0)
        end--;
    if (begin == end)
        return (tl_span){0};

    size_t first = (size_t)moves[begin], count = (size_t)moves[end - 1] + 1 - first;
    int32_t *index = memset(TL_NEW(ctx, int32_t, count), -1, count * sizeof *index);
    for (size_t old = begin; old < end; old++)
        if (moves[old] >= 0)
            index[(size_t)moves[old] - first] = (int32_t)tl_span_at(span, old);
    return (tl_span){.first = first, .count = count, .index = index};
}

void tl_view_move(tl_ctx *ctx, tl_view *view, tl_axis axis, const int32_t *moves)
{
    size_t n_left = 0;
    for (size_t p = 0; p < view->n_pieces; p++) {
        tl_piece piece = view->pieces[p];
        piece.spans[axis] = moved_span(ctx, piece.spans[axis], moves);
        if (piece.spans[axis].count > 0)
            view->pieces[n_left++] = piece;
    }
    view->n_pieces = n_left;
}

/* The positions that are kept along an axis. */
typedef struct {
    const int32_t *moves; /* [length] */
    size_t length, n_kept;
} selection;

static void *kept_items(tl_ctx *ctx, selection s, const void *items, size_t size)
{
    char *kept = tl_alloc(ctx, s.n_kept, size);
    for (size_t i = 0; i < s.length; i++)
        if (s.moves[i] >= 0)
            memcpy(kept + (size_t)s.moves[i] * size, (const char *)items + i * size, size);
    return kept;
}

tl_view *tl_view_keep(tl_ctx *ctx, const tl_view *view, tl_axis axis, const bool *keep)
{
    int32_t *moves = TL_NEW(ctx, int32_t, tl_view_length(view, axis));
    selection s = {.moves = moves, .length = tl_view_length(view, axis)};
    for (size_t i = 0; i < s.length; i++)
        moves[i] = keep[i] ? (int32_t)s.n_kept++ : -1;

    tl_view *kept = tl_view_copy(ctx, view);
    if (s.n_kept == s.length)
        return kept;
    tl_view_move(ctx, kept, axis, moves);

    tl_dataset *dataset = &kept->dataset;
    if (axis == TL_DATE_AXIS) {
        dataset->n_dates = s.n_kept;
        dataset->dates = kept_items(ctx, s, dataset->dates, sizeof(int64_t));
        dataset->missing = kept_items(ctx, s, dataset->missing, sizeof(bool));
        dataset->frequency = tl_dataset_smallest_gap(dataset);
    } else if (axis == TL_MEMBER_AXIS) {
        dataset->n_members = s.n_kept;
    } else {
        dataset->n_points = s.n_kept;
        dataset->rows = dataset->columns = 0;
        dataset->latitudes = kept_items(ctx, s, dataset->latitudes, sizeof(double));
        dataset->longitudes = kept_items(ctx, s, dataset->longitudes, sizeof(double));
        dataset->stored_longitudes = kept_items(ctx, s, dataset->stored_longitudes, sizeof(double));
        dataset->places = kept_items(ctx, s, dataset->places, sizeof(tl_vec));
    }
    return kept;
}

tl_view *tl_view_choose_fields(tl_ctx *ctx, const tl_view *view, const size_t *chosen, size_t count)
{
    tl_view *result = tl_view_copy(ctx, view);
    size_t n_old = view->dataset.n_fields;
    ptrdiff_t *moves = memset(TL_NEW(ctx, ptrdiff_t, n_old), -1, n_old * sizeof *moves);
    result->dataset.n_fields = count;
    for (size_t f = 0; f < count; f++) {
        moves[chosen[f]] = (ptrdiff_t)f;
        result->dataset.fields[f] = view->dataset.fields[chosen[f]];
        result->fields[f] = view->fields[chosen[f]];
    }

    result->n_pieces = 0;
    for (const tl_piece *old = view->pieces; old < view->pieces + view->n_pieces; old++) {
        tl_piece_field *fields = TL_NEW(ctx, tl_piece_field, old->n_fields);
        tl_piece piece = *old;
        piece.fields = fields;
        piece.n_fields = 0;
        for (const tl_piece_field *field = old->fields; field < old->fields + old->n_fields; field++) {
            if (moves[field->to] < 0)
                continue;
            fields[piece.n_fields] = *field;
            fields[piece.n_fields++].to = (size_t)moves[field->to];
        }
        if (piece.n_fields > 0)
            result->pieces[result->n_pieces++] = piece;
    }
    return result;
}
