#include "dataset/views/reader.h"

#include "base/date.h"
#include "base/text.h"
#include "dataset/forcings.h"
#include "geo/cf_maps.h"

/* Evenly spaced points of a leaf that follow each other in the view. A run stays within one stretch of the
 * leaf and one of the view. */
typedef struct {
    uint32_t from, to, count, stride;
} run;

typedef struct {
    const tl_piece *piece;
    const run *runs;
    size_t n_runs;
    bool in_place; /* the view has the whole leaf as it is, so the leaf decodes straight into the result */
} piece_reader;

typedef struct {
    const tl_view *view;
    piece_reader *pieces;
} reader;

static const reader *reader_of(const tl_dataset *dataset)
{
    return dataset->backend_state;
}

const tl_view *tl_view_behind(const tl_dataset *dataset)
{
    return reader_of(dataset)->view;
}

/* Reading */

/* Returns [field, stretch] of the leaf: what the piece needs to give the `wanted` stretches of the view. NULL
 * if it needs nothing. */
static const bool *wanted_of_leaf(tl_ctx *ctx, const piece_reader *r, const bool *wanted, size_t n_stretches)
{
    const tl_piece *piece = r->piece;
    size_t n_leaf_stretches = tl_stretches(piece->leaf->n_points);
    bool *of_leaf = TL_NEW(ctx, bool, piece->leaf->n_fields * n_leaf_stretches);
    bool any = false;
    for (const tl_piece_field *field = piece->fields; field < piece->fields + piece->n_fields; field++) {
        for (const run *points = r->runs; points < r->runs + r->n_runs; points++) {
            if (wanted && !wanted[field->to * n_stretches + points->to / TL_STRETCH])
                continue;
            of_leaf[field->from * n_leaf_stretches + points->from / TL_STRETCH] = true;
            any = true;
        }
    }
    return any ? of_leaf : NULL;
}

/* The two loops keep a compiler from fusing the product and the sum, which would round only once. */
static void rescale(const tl_rescaling *step, float *values, size_t count)
{
    if (!step)
        return;
    rescale(step->before, values, count);

    float scale = step->scale, offset = step->offset;
    for (size_t i = 0; i < count; i++)
        values[i] *= scale;
    for (size_t i = 0; i < count; i++)
        values[i] += offset;
}

/* from: [point of the leaf]. to: [point of the view]. wanted: [stretch of the view], or NULL for all. */
static void place_field(const piece_reader *r, const tl_rescaling *rescaling, const bool *wanted,
                        const float *from, float *to)
{
    for (const run *points = r->runs; points < r->runs + r->n_runs; points++) {
        if (wanted && !wanted[points->to / TL_STRETCH])
            continue;
        const float *source = from + points->from;
        float *target = to + points->to;
        if (points->stride > 1)
            for (size_t i = 0; i < points->count; i++)
                target[i] = source[i * points->stride];
        else if (!r->in_place)
            memcpy(target, source, points->count * sizeof *target);
        rescale(rescaling, target, points->count);
    }
}

/* The bytes at the start of the scratch memory that hold a date of the leaf. What follows stays aligned. */
static size_t decoded_bytes(const piece_reader *r)
{
    const tl_dataset *leaf = r->piece->leaf;
    return r->in_place ? 0
                       : (size_t)tl_round_up((int64_t)(leaf->n_fields * leaf->n_points * sizeof(float)), 64);
}

static void read_piece(tl_ctx *ctx, const tl_dataset *dataset, const piece_reader *r,
                       tl_dataset_request request, float *values, char *scratch)
{
    const tl_piece *piece = r->piece;
    ptrdiff_t date = tl_span_at(piece->spans[TL_DATE_AXIS], request.date);
    ptrdiff_t member = tl_span_at(piece->spans[TL_MEMBER_AXIS], request.member);
    if (date < 0 || member < 0)
        return;
    size_t n_points = dataset->n_points, n_stretches = tl_stretches(n_points);
    const bool *wanted = wanted_of_leaf(ctx, r, request.wanted, n_stretches);
    if (!wanted)
        return;

    const tl_dataset *leaf = piece->leaf;
    float *decoded = r->in_place ? values + piece->fields->to * n_points : (float *)scratch;
    tl_dataset_request of_leaf = {.date = (size_t)date, .member = (size_t)member, .wanted = wanted};
    leaf->backend->read(ctx, leaf, of_leaf, decoded, scratch + decoded_bytes(r));

    for (size_t f = 0; tl_ok(ctx) && f < piece->n_fields; f++) {
        tl_piece_field field = piece->fields[f];
        place_field(r, field.rescaling, request.wanted ? request.wanted + field.to * n_stretches : NULL,
                    decoded + field.from * leaf->n_points, values + field.to * n_points);
    }
}

static void fetch_ahead(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request)
{
    const reader *r = reader_of(dataset);
    for (const piece_reader *p = r->pieces; p < r->pieces + r->view->n_pieces; p++) {
        ptrdiff_t date = tl_span_at(p->piece->spans[TL_DATE_AXIS], request.date);
        ptrdiff_t member = tl_span_at(p->piece->spans[TL_MEMBER_AXIS], request.member);
        const bool *wanted = date >= 0 && member >= 0
                                 ? wanted_of_leaf(ctx, p, request.wanted, tl_stretches(dataset->n_points))
                                 : NULL;
        if (wanted)
            tl_dataset_ahead(
                p->piece->leaf,
                (tl_dataset_request){.date = (size_t)date, .member = (size_t)member, .wanted = wanted});
    }
}

static void read_values(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                        char *scratch)
{
    const reader *r = reader_of(dataset);
    tl_check(ctx, !dataset->missing[request.date], "%s has no data for %s", dataset->path,
             tl_date_label(dataset->dates[request.date]).text);
    for (size_t p = 0; tl_ok(ctx) && p < r->view->n_pieces; p++) {
        tl_scope scope = tl_scope_open(ctx);
        read_piece(ctx, dataset, &r->pieces[p], request, values, scratch);
        tl_scope_close(ctx, scope);
    }
}

static size_t scratch_bytes(const tl_dataset *dataset)
{
    const reader *r = reader_of(dataset);
    size_t most = 0;
    for (const piece_reader *p = r->pieces; p < r->pieces + r->view->n_pieces; p++) {
        size_t bytes = decoded_bytes(p) + tl_dataset_scratch_bytes(p->piece->leaf);
        most = TL_MAX(most, bytes);
    }
    return most;
}

static void check_leaves(tl_ctx *ctx, const tl_dataset *dataset, size_t date)
{
    const tl_view *view = tl_view_behind(dataset);
    for (const tl_piece *piece = view->pieces; piece < view->pieces + view->n_pieces; piece++) {
        ptrdiff_t own = tl_span_at(piece->spans[TL_DATE_AXIS], date);
        if (own >= 0)
            tl_dataset_check(ctx, piece->leaf, (size_t)own);
    }
}

static void read_tendencies(tl_ctx *ctx, const tl_dataset *dataset, int64_t delta, tl_statistics *changes)
{
    const tl_dataset *leaf = NULL;
    const tl_statistics *of_leaf = NULL;
    for (size_t f = 0; f < dataset->n_fields; f++) {
        tl_statistics_source source = tl_view_behind(dataset)->fields[f].tendencies;
        if (!of_leaf || source.leaf != leaf) {
            leaf = source.leaf;
            of_leaf = tl_dataset_tendencies(ctx, leaf, delta);
        }
        changes[f] =
            tl_field_convert_statistics(of_leaf[source.field], (tl_conversion){.scale = source.scale});
    }
}

/* Preparing */

/* Whether the point of the leaf, which goes to the position after the run's last, can be added to the run. */
static bool continues(run points, size_t from)
{
    bool same_stretches =
        from / TL_STRETCH == points.from / TL_STRETCH && (points.to + points.count) % TL_STRETCH != 0;
    return same_stretches &&
           (points.count == 1 || from == points.from + (size_t)points.count * points.stride);
}

static piece_reader reader_of_piece(tl_ctx *ctx, const tl_piece *piece, size_t n_points)
{
    tl_span span = piece->spans[TL_POINT_AXIS];
    run *runs = NULL;
    size_t count = 0, capacity = 0;
    for (size_t to = span.first; to < span.first + span.count; to++) {
        uint32_t from = (uint32_t)tl_span_at(span, to);
        if (count > 0 && continues(runs[count - 1], from)) {
            run *last = &runs[count - 1];
            last->stride = (from - last->from) / last->count;
            last->count++;
        } else {
            runs = tl_make_room(ctx, runs, &capacity, count, sizeof *runs);
            runs[count++] = (run){.from = from, .to = (uint32_t)to, .count = 1, .stride = 1};
        }
    }

    const tl_dataset *leaf = piece->leaf;
    bool in_place = span.count == n_points && leaf->n_points == n_points && piece->n_fields == leaf->n_fields;
    for (size_t f = 0; in_place && f < piece->n_fields; f++)
        in_place = piece->fields[f].from == f && piece->fields[f].to == piece->fields->to + f;
    return (piece_reader){.piece = piece, .runs = runs, .n_runs = count, .in_place = in_place};
}

/* Those of the first leaf's attributes that still hold, and those of the fields. */
static const json_t *attributes_of(tl_ctx *ctx, const tl_view *view, bool lacks_forcings)
{
    json_t *names = json_array(), *metadata = json_object(), *constants = json_array();
    for (size_t f = 0; f < view->dataset.n_fields; f++) {
        const char *name = view->dataset.fields[f].name;
        json_array_append_new(names, json_string(name));
        if (view->fields[f].metadata)
            json_object_set(metadata, name, (json_t *)view->fields[f].metadata);
        if (view->fields[f].constant)
            json_array_append_new(constants, json_string(name));
    }
    json_t *attributes =
        tl_json_own(ctx, json_pack("{so so so sb}", "variables", names, "variables_metadata", metadata,
                                   "constant_fields", constants, "forcings_left_out", lacks_forcings));

    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)view->dataset.attributes, key, value)
        if (tl_among(key, "resolution data_request proj_string licence attribution " TL_MAPPING_KEY))
            json_object_set(attributes, key, value);
    return attributes;
}

tl_dataset *tl_view_dataset(tl_ctx *ctx, const tl_view *view, const json_t *definition)
{
    tl_dataset *dataset = &tl_view_copy(ctx, view)->dataset;
    tl_dataset_backend *backend = TL_NEW(ctx, tl_dataset_backend, 1);
    *backend = (tl_dataset_backend){.read = read_values,
                                    .ahead = fetch_ahead,
                                    .scratch_bytes = scratch_bytes,
                                    .check = check_leaves,
                                    .tendencies = read_tendencies};
    reader *r = TL_NEW(ctx, reader, 1);
    *r = (reader){.view = view, .pieces = TL_NEW(ctx, piece_reader, view->n_pieces)};
    for (size_t p = 0; p < view->n_pieces; p++) {
        r->pieces[p] = reader_of_piece(ctx, &view->pieces[p], dataset->n_points);
        backend->serial |= view->pieces[p].leaf->backend->serial;
    }

    for (size_t f = 0; f < dataset->n_fields; f++)
        if (tl_forcing_named(dataset->fields[f].name))
            dataset->lacks_forcings = false;
    if (dataset->rows < 2 || dataset->columns < 2)
        dataset->rows = dataset->columns = 0;
    dataset->attributes = attributes_of(ctx, view, dataset->lacks_forcings);
    dataset->definition = definition;
    dataset->backend = backend;
    dataset->backend_state = r;
    return dataset;
}
