#include "dataset/views/combine.h"

#include "base/date.h"
#include "base/lists.h"
#include "base/path.h"
#include "base/text.h"
#include "catalog/series.h"
#include "dataset/name_list.h"
#include "dataset/views/nested_cutout.h"
#include "dataset/wind_axes.h"

#include <stdlib.h>

/* Enough for 470 years of hours. */
enum { MAX_DATES = 1 << 22 };

static const char *label_of(tl_ctx *ctx, const tl_combination *c)
{
    char names[200] = "";
    for (size_t p = 0; p < c->count; p++)
        tl_name_list_add(names, sizeof names, tl_path_name(ctx, c->parts[p]->dataset.path));
    return tl_format(ctx, "the %s of %s%s", c->key, names, strlen(names) + 1 == sizeof names ? "..." : "");
}

/* A view like the first part, with room for the pieces of all parts, and none yet. */
static tl_view *start_view(tl_ctx *ctx, const tl_combination *c)
{
    tl_view *view = tl_view_copy(ctx, c->parts[0]);
    size_t n_pieces = 0;
    for (size_t p = 0; p < c->count; p++) {
        n_pieces += c->parts[p]->n_pieces;
        view->dataset.lacks_forcings |= c->parts[p]->dataset.lacks_forcings;
    }
    view->pieces = TL_NEW(ctx, tl_piece, n_pieces);
    view->n_pieces = 0;
    if (c->count > 1)
        view->dataset.path = label_of(ctx, c);
    return view;
}

/* Adds the pieces of a part that has the view's variables, `offset` positions along an axis. */
static void add_part(tl_ctx *ctx, tl_view *view, const tl_view *part, tl_axis axis, size_t offset)
{
    for (size_t p = 0; p < part->n_pieces; p++) {
        view->pieces[view->n_pieces] = part->pieces[p];
        view->pieces[view->n_pieces++].spans[axis].first += offset;
    }

    /* A wind that lies along the grid of any part must not pass for one towards east or north. */
    for (size_t f = 0; f < view->dataset.n_fields; f++) {
        if (!json_is_true(json_object_get(part->fields[f].metadata, TL_UNROTATED_KEY)))
            continue;
        json_t *metadata = tl_json_own(ctx, json_pack("{sb}", TL_UNROTATED_KEY, true));
        json_object_update_missing(metadata, (json_t *)view->fields[f].metadata);
        view->fields[f].metadata = metadata;
    }
}

/* A date is missing if any part lacks it. */
static bool *missing_in_any(tl_ctx *ctx, const tl_combination *c)
{
    size_t n_dates = c->parts[0]->dataset.n_dates;
    bool *missing = TL_NEW(ctx, bool, n_dates);
    for (size_t p = 0; p < c->count; p++)
        for (size_t d = 0; d < n_dates; d++)
            missing[d] |= c->parts[p]->dataset.missing[d];
    return missing;
}

/* Variables */

static void append_fields(tl_ctx *ctx, tl_view *view, const tl_view *part)
{
    size_t offset = view->dataset.n_fields, count = part->dataset.n_fields;
    memcpy(view->dataset.fields + offset, part->dataset.fields, count * sizeof(tl_field));
    memcpy(view->fields + offset, part->fields, count * sizeof(tl_view_field));
    view->dataset.n_fields += count;

    for (const tl_piece *piece = part->pieces; piece < part->pieces + part->n_pieces; piece++) {
        tl_piece_field *fields = TL_NEW(ctx, tl_piece_field, piece->n_fields);
        for (size_t f = 0; f < piece->n_fields; f++) {
            fields[f] = piece->fields[f];
            fields[f].to += offset;
        }
        view->pieces[view->n_pieces] = *piece;
        view->pieces[view->n_pieces++].fields = fields;
    }
}

/* A name keeps the position at which it first appears, and takes the last field that has it. */
static const tl_view *overlay(tl_ctx *ctx, const tl_view *view)
{
    json_t *last_fields = tl_json_own(ctx, json_object()), *field;
    for (size_t f = 0; f < view->dataset.n_fields; f++)
        json_object_set_new(last_fields, view->dataset.fields[f].name, json_integer((json_int_t)f));

    size_t *chosen = TL_NEW(ctx, size_t, view->dataset.n_fields), count = 0;
    const char *name;
    json_object_foreach (last_fields, name, field)
        chosen[count++] = (size_t)json_integer_value(field);
    tl_check(ctx, count <= TL_MAX_VARIABLES, "%s has over %d variables; select fewer", view->dataset.path,
             TL_MAX_VARIABLES);
    return tl_view_choose_fields(ctx, view, chosen, count);
}

const tl_view *tl_combine_join(tl_ctx *ctx, const tl_combination *c)
{
    if (!tl_parts_agree(ctx, c, TL_SAME_ALL & ~TL_SAME_VARIABLES))
        return NULL;
    size_t n_fields = 0;
    for (size_t p = 0; p < c->count; p++)
        n_fields += c->parts[p]->dataset.n_fields;

    tl_view *view = start_view(ctx, c);
    view->dataset.missing = missing_in_any(ctx, c);
    view->dataset.fields = TL_NEW(ctx, tl_field, n_fields);
    view->fields = TL_NEW(ctx, tl_view_field, n_fields);
    view->dataset.n_fields = 0;
    for (size_t p = 0; p < c->count; p++)
        append_fields(ctx, view, c->parts[p]);
    return overlay(ctx, view);
}

/* Dates */

/* Returns the rising dates of all parts, each once, and sets their number. */
static int64_t *dates_of_all(tl_ctx *ctx, const tl_combination *c, size_t *count)
{
    size_t total = 0;
    for (size_t p = 0; p < c->count; p++)
        total += c->parts[p]->dataset.n_dates;
    *count = 0;
    if (!tl_require(ctx, total <= MAX_DATES, "the parts of %s have over %d dates; give fewer", c->key,
                    MAX_DATES))
        return NULL;

    int64_t *dates = TL_NEW(ctx, int64_t, total), *end = dates;
    for (size_t p = 0; p < c->count; p++)
        end = mempcpy(end, c->parts[p]->dataset.dates, c->parts[p]->dataset.n_dates * sizeof *dates);
    qsort(dates, total, sizeof *dates, tl_compare_times);
    for (size_t d = 0; d < total; d++)
        if (d == 0 || dates[d] != dates[d - 1])
            dates[(*count)++] = dates[d];
    return dates;
}

/* Adds the dates that lie in the gaps between the dataset's, or refuses those gaps unless `may_fill`. */
static void space_evenly(tl_ctx *ctx, tl_dataset *dataset, bool may_fill)
{
    int64_t first = dataset->dates[0], step = TL_MAX(dataset->frequency, 1);
    for (size_t d = 1; tl_ok(ctx) && d < dataset->n_dates; d++) {
        int64_t before = dataset->dates[d - 1], gap = dataset->dates[d] - before;
        tl_check(ctx, gap % step == 0, "the dates of %s are not evenly spaced after %s; set a frequency",
                 dataset->path, tl_date_label(before).text);
        tl_check(ctx, gap == step || may_fill,
                 "%s has no dates between %s and %s; add allow_gaps_in_dates: true to take them for missing",
                 dataset->path, tl_date_label(before).text, tl_date_label(before + gap).text);
    }

    size_t count = (size_t)((dataset->dates[dataset->n_dates - 1] - first) / step) + 1;
    if (!tl_require(ctx, count <= MAX_DATES, "%s would have over %d dates; set a frequency", dataset->path,
                    MAX_DATES))
        return;
    dataset->n_dates = count;
    dataset->dates = TL_NEW(ctx, int64_t, count);
    for (size_t d = 0; d < count; d++)
        dataset->dates[d] = first + (int64_t)d * step;
}

/* Gives each of the view's dates to the part that has data for it. */
static void add_parts_by_date(tl_ctx *ctx, const tl_combination *c, tl_view *view)
{
    tl_dataset *dataset = &view->dataset;
    dataset->missing = memset(TL_NEW(ctx, bool, dataset->n_dates), true, dataset->n_dates);
    for (size_t p = 0; tl_ok(ctx) && p < c->count; p++) {
        const tl_dataset *own = &c->parts[p]->dataset;
        int32_t *moves = memset(TL_NEW(ctx, int32_t, own->n_dates), -1, own->n_dates * sizeof *moves);
        for (size_t d = 0; d < own->n_dates; d++) {
            const int64_t *found =
                bsearch(&own->dates[d], dataset->dates, dataset->n_dates, sizeof *found, tl_compare_times);
            if (!found || own->missing[d])
                continue;
            moves[d] = (int32_t)(found - dataset->dates);
            tl_check(ctx, dataset->missing[moves[d]],
                     "%s has %s in two parts, one of them %s; keep them apart with start and end", c->key,
                     tl_date_label(*found).text, own->path);
            dataset->missing[moves[d]] = false;
        }

        tl_view *part = tl_view_copy(ctx, c->parts[p]);
        tl_view_move(ctx, part, TL_DATE_AXIS, moves);
        add_part(ctx, view, part, TL_DATE_AXIS, 0);
    }
}

typedef enum { KEEP_GAPS, FILL_GAPS, REFUSE_GAPS } gaps;

static const tl_view *along_dates(tl_ctx *ctx, const tl_combination *c, gaps rule)
{
    if (!tl_parts_agree(ctx, c, TL_SAME_ALL & ~TL_SAME_DATES) || c->parts[0]->dataset.described)
        return c->parts[0];

    tl_view *view = start_view(ctx, c);
    view->dataset.dates = dates_of_all(ctx, c, &view->dataset.n_dates);
    view->dataset.frequency = tl_dataset_smallest_gap(&view->dataset);
    if (tl_ok(ctx) && rule != KEEP_GAPS)
        space_evenly(ctx, &view->dataset, rule == FILL_GAPS);
    add_parts_by_date(ctx, c, view);
    return view;
}

const tl_view *tl_combine_concat(tl_ctx *ctx, const tl_combination *c)
{
    bool fills = json_is_true(json_object_get(c->options, "fill_missing_gaps"));
    for (size_t p = 1; p < c->count && !c->parts[0]->dataset.described; p++) {
        const tl_dataset *earlier = &c->parts[p - 1]->dataset, *later = &c->parts[p]->dataset;
        int64_t gap = later->dates[0] - earlier->dates[earlier->n_dates - 1];
        int64_t step = TL_MAX(earlier->frequency, later->frequency);
        tl_check(ctx, gap > 0,
                 "%s needs its parts in the order of their dates and without overlap, but %s, and %s; keep "
                 "them apart with start and end",
                 c->key, tl_dataset_dates_text(ctx, earlier), tl_dataset_dates_text(ctx, later));
        tl_check(ctx, step == 0 || gap == step || (fills && gap % step == 0),
                 "%s needs parts whose dates follow each other, but %s, and %s; concat with "
                 "fill_missing_gaps: true takes whole steps between them for missing",
                 c->key, tl_dataset_dates_text(ctx, earlier), tl_dataset_dates_text(ctx, later));
    }
    return along_dates(ctx, c, fills ? FILL_GAPS : KEEP_GAPS);
}

const tl_view *tl_combine_merge(tl_ctx *ctx, const tl_combination *c)
{
    return along_dates(
        ctx, c, json_is_true(json_object_get(c->options, "allow_gaps_in_dates")) ? FILL_GAPS : REFUSE_GAPS);
}

const tl_view *tl_combine_fill_gaps(tl_ctx *ctx, const tl_view *view)
{
    return along_dates(ctx, &(tl_combination){.key = "dataset", .parts = &view, .count = 1}, FILL_GAPS);
}

const tl_view *tl_combine_list(tl_ctx *ctx, const tl_combination *c)
{
    const tl_dataset *first = &c->parts[0]->dataset;
    for (size_t p = 1; p < c->count && !first->described; p++) {
        const tl_dataset *other = &c->parts[p]->dataset;
        if (other->dates[0] != first->dates[0] ||
            other->dates[other->n_dates - 1] != first->dates[first->n_dates - 1])
            return tl_combine_concat(ctx, c);
    }
    return tl_combine_join(ctx, c);
}

/* Members and points */

/* Sets `length` to that of all parts along the axis. */
static tl_view *side_by_side(tl_ctx *ctx, const tl_combination *c, tl_axis axis, size_t *length)
{
    tl_view *view = start_view(ctx, c);
    view->dataset.missing = missing_in_any(ctx, c);
    *length = 0;
    for (size_t p = 0; p < c->count; p++) {
        add_part(ctx, view, c->parts[p], axis, *length);
        *length += tl_view_length(c->parts[p], axis);
    }
    return view;
}

const tl_view *tl_combine_ensemble(tl_ctx *ctx, const tl_combination *c)
{
    if (!tl_parts_agree(ctx, c, TL_SAME_ALL & ~TL_SAME_MEMBERS))
        return NULL;
    size_t n_members;
    tl_view *view = side_by_side(ctx, c, TL_MEMBER_AXIS, &n_members);
    view->dataset.n_members = n_members;
    tl_check(ctx, n_members <= TL_MAX_MEMBERS, "%s has over %d members; choose fewer with number",
             view->dataset.path, TL_MAX_MEMBERS);
    return view;
}

static const tl_view *along_points(tl_ctx *ctx, const tl_combination *c)
{
    size_t n_points;
    tl_view *view = side_by_side(ctx, c, TL_POINT_AXIS, &n_points);
    tl_dataset *dataset = &view->dataset;
    if (!tl_require(ctx, n_points <= TL_MAX_LENGTH, "%s has over %d points; thin it", dataset->path,
                    TL_MAX_LENGTH))
        return NULL;

    double *stored_longitudes = TL_NEW(ctx, double, n_points);
    dataset->stored_longitudes = stored_longitudes;
    dataset->latitudes = TL_NEW(ctx, double, n_points);
    dataset->longitudes = TL_NEW(ctx, double, n_points);
    dataset->places = TL_NEW(ctx, tl_vec, n_points);
    /* The first part's rows remain if a cutout has left nothing of the others. */
    if (n_points > dataset->n_points)
        dataset->rows = dataset->columns = 0;
    dataset->n_points = 0;
    for (size_t p = 0; p < c->count; p++) {
        const tl_dataset *part = &c->parts[p]->dataset;
        size_t at = dataset->n_points, count = part->n_points;
        memcpy(stored_longitudes + at, part->stored_longitudes, count * sizeof(double));
        memcpy(dataset->latitudes + at, part->latitudes, count * sizeof(double));
        memcpy(dataset->longitudes + at, part->longitudes, count * sizeof(double));
        memcpy(dataset->places + at, part->places, count * sizeof(tl_vec));
        dataset->n_points += count;
        dataset->float32_coordinates &= part->float32_coordinates;
    }
    return view;
}

const tl_view *tl_combine_grids(tl_ctx *ctx, const tl_combination *c)
{
    return tl_parts_agree(ctx, c, TL_SAME_ALL & ~TL_SAME_POINTS) ? along_points(ctx, c) : NULL;
}

const tl_view *tl_combine_cutout(tl_ctx *ctx, const tl_combination *c)
{
    if (!tl_parts_agree(ctx, c, TL_SAME_ALL & ~TL_SAME_POINTS))
        return NULL;
    const tl_dataset **grids = TL_NEW(ctx, const tl_dataset *, c->count);
    for (size_t p = 0; p < c->count; p++)
        grids[p] = &c->parts[p]->dataset;
    bool *const *keep = tl_nested_cutout(ctx, grids, c->count, c->options);
    if (!tl_ok(ctx))
        return NULL;

    tl_combination cut = *c;
    cut.parts = TL_NEW(ctx, const tl_view *, c->count);
    for (size_t p = 0; p < c->count; p++)
        cut.parts[p] = tl_view_keep(ctx, c->parts[p], TL_POINT_AXIS, keep[p]);
    return along_points(ctx, &cut);
}
