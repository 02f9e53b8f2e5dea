/* The values of a direct dataset. Declared in from_files.h. */
#include "dataset/from_files.h"

#include <string.h>

typedef struct {
    const tl_dataset *dataset;
    tl_from_files *direct;
    double *stored;                      /* [point of a lattice] */
    double *total, *term, *other, *twin; /* [point] */
} reader;

static size_t scratch_size(const tl_dataset *dataset)
{
    return dataset->direct->largest + 4 * dataset->n_points;
}

/* The chunks that libraries keep are not in the room, but a plan of memory has to count them. Pages that
 * nothing touches cost nothing. */
size_t tl_from_files_room(const tl_dataset *dataset)
{
    return (scratch_size(dataset) + 1) * sizeof(double) + dataset->direct->catalog->kept_bytes;
}

static reader start_reading(const tl_dataset *dataset, char *room)
{
    double *first = (double *)(room + -(uintptr_t)room % sizeof(double));
    size_t n = dataset->n_points;
    pthread_mutex_lock(&dataset->direct->mutex);
    return (reader){dataset, dataset->direct, first + 4 * n, first, first + n, first + 2 * n, first + 3 * n};
}

static void stop_reading(const reader *r)
{
    tl_catalog_rest(r->direct->catalog);
    pthread_mutex_unlock(&r->direct->mutex);
}

static const tl_origin *origin_of(const reader *r, const tl_listing *record)
{
    return &r->direct->catalog->origins[record->origin];
}

static const char *file_of(const reader *r, const tl_listing *record)
{
    return r->direct->catalog->inputs[origin_of(r, record)->input].name;
}

static void read_placed(tl_ctx *ctx, const reader *r, const tl_listing *record, double *values)
{
    const int32_t *index = r->direct->placings[origin_of(r, record)->lattice].index;
    if (!tl_require(ctx, index, "%s has the components of a vector on different grids", file_of(r, record)))
        return;
    tl_catalog_read(ctx, r->direct->catalog, record, r->stored);
    for (size_t i = 0; tl_ok(ctx) && i < r->dataset->n_points; i++)
        values[i] = index[i] >= 0 ? r->stored[index[i]] : NAN;
}

static bool same_field(const tl_listing *a, const tl_listing *b)
{
    return a->time == b->time && a->member == b->member && a->lead == b->lead && a->span == b->span;
}

/* By more than packing explains. */
static bool differ(const double *a, const double *b, size_t count)
{
    double low = INFINITY, high = -INFINITY, most = 0;
    for (size_t i = 0; i < count; i++) {
        low = fmin(low, a[i]);
        high = fmax(high, a[i]);
        most = fmax(most, fabs(a[i] - b[i]));
    }
    return most > 0 && most > 1e-3 * (high - low) + 1e-6 * fabs(high);
}

/* With the later records of the same field, which fill its gaps, as the versions of ERA5 do. */
static void read_merged(tl_ctx *ctx, const reader *r, const tl_field_series *series, const tl_listing *record,
                        double *values)
{
    read_placed(ctx, r, record, values);
    size_t count = r->dataset->n_points;
    tl_duplicates rule = r->direct->choices.duplicates;
    for (const tl_listing *next = record + 1;
         tl_ok(ctx) && next < series->records + series->count && same_field(next, record); next++) {
        read_placed(ctx, r, next, r->twin);
        bool rival = next->rank == record->rank;
        tl_check(ctx, !rival || rule != TL_REFUSE_DUPLICATES || !differ(values, r->twin, count),
                 "%s and %s have different values of %s%s%s; leave out one, or choose with tl-dataset create "
                 "--duplicates first or last",
                 file_of(r, record), file_of(r, next), series->name,
                 record->time == TL_TIMELESS ? "" : " for ",
                 record->time == TL_TIMELESS ? "" : tl_date_label(record->time).text);
        for (size_t i = 0; i < count; i++)
            if (isnan(values[i]) || (rival && rule == TL_LAST_DUPLICATE && !isnan(r->twin[i])))
                values[i] = r->twin[i];
    }
}

static const tl_listing *counterpart(const tl_field_series *series, const tl_listing *record)
{
    size_t i = series ? tl_series_find(series, record->time, record->member) : 0;
    for (; series && i < series->count && series->records[i].time == record->time; i++)
        if (same_field(&series->records[i], record))
            return &series->records[i];
    return NULL;
}

/* Into r->term, and towards east or north if it is part of a vector. */
static void read_term(tl_ctx *ctx, const reader *r, const tl_column *column, const tl_listing *record)
{
    read_merged(ctx, r, column->series, record, r->term);
    const tl_placing *placing = &r->direct->placings[origin_of(r, record)->lattice];
    if (!column->is_component || !origin_of(r, record)->along_grid || placing->upright)
        return;
    const tl_listing *other = counterpart(column->other, record);
    if (!tl_require(ctx, other && placing->turns,
                    "%s has %s along the axes of its grid, and turning that to east and north needs %s; or "
                    "keep it as "
                    "it is with tl-dataset create --winds grid",
                    file_of(r, record), column->name,
                    other ? "a grid with rows and columns" : "the other component too"))
        return;
    read_merged(ctx, r, column->other, other, r->other);
    for (size_t i = 0; i < r->dataset->n_points; i++)
        r->term[i] = r->term[i] * placing->turns[2 * i] +
                     (column->northward ? 1 : -1) * r->other[i] * placing->turns[2 * i + 1];
}

static double combine(tl_process process, double so_far, double term)
{
    if (process <= TL_MEAN || isnan(so_far + term))
        return so_far + term;
    return process == TL_MAXIMUM ? fmax(so_far, term) : fmin(so_far, term);
}

static void read_column(tl_ctx *ctx, const reader *r, const tl_column *column, int64_t time, size_t member,
                        float *values)
{
    tl_term terms[TL_MAX_TERMS];
    size_t n_terms = tl_column_terms(r->direct, column, time, member, terms), count = r->dataset->n_points;
    bool subtracts = false;
    for (size_t t = 0; tl_ok(ctx) && t < n_terms; t++) {
        read_term(ctx, r, column, terms[t].record);
        subtracts |= terms[t].weight < 0;
        for (size_t i = 0; i < count; i++)
            r->total[i] =
                t == 0 ? r->term[i] * terms[t].weight
                       : combine(column->series->identity.process, r->total[i], r->term[i] * terms[t].weight);
    }
    /* Packing makes a sum that stays the same seem to fall. */
    bool never_negative = subtracts && tl_is_precipitation(column->name);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        values[i] = n_terms == 0 ? NAN : never_negative && r->total[i] < 0 ? 0 : (float)r->total[i];
}

/* The next date may want the column again, and closing its files would lose their decoded chunks. */
static void pass_over(const reader *r, const tl_column *column, int64_t time, size_t member)
{
    tl_term terms[TL_MAX_TERMS];
    size_t n_terms = column->series ? tl_column_terms(r->direct, column, time, member, terms) : 0;
    for (size_t t = 0; t < n_terms; t++)
        tl_catalog_keep(r->direct->catalog, terms[t].record);
}

void tl_from_files_read(tl_ctx *ctx, const tl_dataset *dataset, size_t date, size_t member,
                        const bool *wanted, float *fields, size_t stride, char *room)
{
    reader r = start_reading(dataset, room);
    tl_moment moment = tl_moment_at(dataset->dates[date]);
    size_t stretches = tl_stretches(dataset->n_points);
    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++) {
        const tl_column *column = &r.direct->columns[f];
        if (wanted && !memchr(wanted + f * stretches, true, stretches)) {
            pass_over(&r, column, dataset->dates[date], member);
            continue;
        }
        tl_forcing *compute = column->series ? NULL : tl_forcing_named(column->name);
        for (size_t i = 0; compute && i < dataset->n_points; i++)
            fields[f * stride + i] = (float)compute(&moment, TL_RADIANS(dataset->latitudes[i]),
                                                    TL_RADIANS(dataset->longitudes[i]));
        if (column->series)
            read_column(ctx, &r, column, dataset->dates[date], member, fields + f * stride);
    }
    stop_reading(&r);
}

bool tl_from_files_read_stored(tl_ctx *ctx, const tl_dataset *dataset, size_t field, int64_t time,
                               size_t member, float *values, char *room)
{
    reader r = start_reading(dataset, room);
    tl_column column = r.direct->columns[field];
    column.period = 0;
    column.is_component = false;
    tl_term terms[TL_MAX_TERMS];
    read_column(ctx, &r, &column, time, member, values);
    stop_reading(&r);
    return tl_column_terms(r.direct, &column, time, member, terms) > 0;
}
