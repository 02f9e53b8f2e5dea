/* The values of a dataset from files. Declared in from_files.h. */
#include "dataset/from_files.h"

#include "dataset/staggering.h"

#include <string.h>

/* The arrays lie in the scratch memory. */
typedef struct {
    const tl_dataset *dataset;
    tl_from_files *files;
    double *total;           /* [point]: the sum of the terms so far */
    double *term;            /* [point]: the term that is being added */
    double *other_component; /* [point] */
    double *duplicate;       /* [point]: a second record of the same field */
    double *stored;          /* [point of a grid], in the file's order */
} reader;

enum { POINT_ARRAYS = 4 };

/* One more double leaves room for alignment. The chunks that libraries keep are not in the scratch memory,
 * but a memory plan has to count them, and pages that nothing touches cost nothing. */
static size_t scratch_bytes(const tl_dataset *dataset)
{
    const tl_from_files *files = tl_from_files_of(dataset);
    size_t doubles = POINT_ARRAYS * dataset->n_points + files->largest_grid + 1;
    return doubles * sizeof(double) + files->catalog->kept_bytes;
}

static reader start_reading(const tl_dataset *dataset, char *scratch)
{
    tl_from_files *files = tl_from_files_of(dataset);
    pthread_mutex_lock(&files->mutex);

    size_t padding = -(uintptr_t)scratch % sizeof(double), n = dataset->n_points;
    double *arrays = (double *)(scratch + padding);
    return (reader){.dataset = dataset,
                    .files = files,
                    .total = arrays,
                    .term = arrays + n,
                    .other_component = arrays + 2 * n,
                    .duplicate = arrays + 3 * n,
                    .stored = arrays + POINT_ARRAYS * n};
}

static void stop_reading(const reader *r)
{
    tl_catalog_rest(r->files->catalog);
    pthread_mutex_unlock(&r->files->mutex);
}

static const tl_origin *origin_of(const reader *r, const tl_field_record *record)
{
    return &r->files->catalog->origins[record->origin];
}

static const tl_grid_map *grid_map_of(const reader *r, const tl_field_record *record)
{
    return &r->files->grid_maps[origin_of(r, record)->lattice];
}

static const char *file_of(const reader *r, const tl_field_record *record)
{
    return r->files->catalog->inputs[origin_of(r, record)->input].name;
}

/* The mean of the stored values around a mass point. */
static double mean_around(const double *stored, const int32_t neighbours[TL_STAGGERED_NEIGHBOURS])
{
    double sum = 0;
    for (int n = 0; n < TL_STAGGERED_NEIGHBOURS; n++)
        sum += stored[neighbours[n]];
    return sum / TL_STAGGERED_NEIGHBOURS;
}

/* values: [point of the dataset] */
static void read_record(tl_ctx *ctx, const reader *r, const tl_field_record *record, double *values)
{
    const int32_t *index = grid_map_of(r, record)->index, *neighbours = grid_map_of(r, record)->neighbours;
    if (!tl_require(ctx, index, "%s has the components of a vector on different grids", file_of(r, record)))
        return;

    tl_catalog_read(ctx, r->files->catalog, record, r->stored);
    size_t count = tl_ok(ctx) ? r->dataset->n_points : 0;
    if (neighbours) {
        for (size_t i = 0; i < count; i++)
            values[i] = mean_around(r->stored, neighbours + i * TL_STAGGERED_NEIGHBOURS);
    } else {
        for (size_t i = 0; i < count; i++)
            values[i] = index[i] >= 0 ? r->stored[index[i]] : NAN;
    }
}

static bool is_same_field(const tl_field_record *a, const tl_field_record *b)
{
    return a->time == b->time && a->member == b->member && a->lead == b->lead && a->span == b->span;
}

static bool differ_beyond_packing(const double *a, const double *b, size_t count)
{
    double low = INFINITY, high = -INFINITY, largest = 0;
    for (size_t i = 0; i < count; i++) {
        low = fmin(low, a[i]);
        high = fmax(high, a[i]);
        largest = fmax(largest, fabs(a[i] - b[i]));
    }
    return largest > 0 && largest > 1e-3 * (high - low) + 1e-6 * fabs(high);
}

static void refuse_duplicate(tl_ctx *ctx, const reader *r, const char *name, const tl_field_record *one,
                             const tl_field_record *other)
{
    const char *date =
        one->time == TL_TIMELESS ? "" : tl_format(ctx, " for %s", tl_date_label(one->time).text);
    tl_fail(ctx,
            "%s and %s have different values of %s%s; leave out one, or choose with tl-dataset create "
            "--duplicates first or last",
            file_of(r, one), file_of(r, other), name, date);
}

/* Reads a record, and fills its gaps from the later records of the same field, as ERA5T fills those of ERA5.
 * Records of the same rank have to agree, unless the choices say which one counts. */
static void read_merged(tl_ctx *ctx, const reader *r, const tl_field_series *series,
                        const tl_field_record *record, double *values)
{
    read_record(ctx, r, record, values);

    size_t count = r->dataset->n_points;
    tl_duplicates rule = r->files->choices.duplicates;
    const tl_field_record *end = series->records + series->count;
    for (const tl_field_record *next = record + 1; tl_ok(ctx) && next < end && is_same_field(next, record);
         next++) {
        read_record(ctx, r, next, r->duplicate);
        bool same_rank = next->rank == record->rank;
        if (same_rank && rule == TL_REFUSE_DUPLICATES && differ_beyond_packing(values, r->duplicate, count))
            refuse_duplicate(ctx, r, series->name, record, next);

        bool overrides = same_rank && rule == TL_LAST_DUPLICATE;
        for (size_t i = 0; i < count; i++)
            if (isnan(values[i]) || (overrides && !isnan(r->duplicate[i])))
                values[i] = r->duplicate[i];
    }
}

/* The record of another series for the same time, member and period. NULL if there is none. */
static const tl_field_record *counterpart(const tl_field_series *series, const tl_field_record *record)
{
    size_t first = tl_series_find(series, record->time, record->member);
    for (size_t i = first; i < series->count && series->records[i].time == record->time; i++)
        if (is_same_field(&series->records[i], record))
            return &series->records[i];
    return NULL;
}

/* Makes r->term, which is a component along one of the grid's axes, the eastward or northward one. */
static void rotate_term(tl_ctx *ctx, const reader *r, const tl_file_field *field,
                        const tl_field_record *record)
{
    const float *axes = grid_map_of(r, record)->axes;
    const tl_field_record *other = field->other ? counterpart(field->other, record) : NULL;
    if (!tl_require(ctx, other && axes,
                    "%s has %s along the axes of its grid, and turning that to east and north needs %s; or "
                    "keep it as it is with tl-dataset create --winds grid",
                    file_of(r, record), field->name,
                    other ? "a grid with rows and columns" : "the other component too"))
        return;

    /* The vector is the sum of its components times the unit vectors along the axes. */
    read_merged(ctx, r, field->other, other, r->other_component);
    const double *x = field->northward ? r->other_component : r->term,
                 *y = field->northward ? r->term : r->other_component;
    const float *parts = axes + (field->northward ? 2 : 0);
    for (size_t i = 0; i < r->dataset->n_points; i++)
        r->term[i] = x[i] * parts[4 * i] + y[i] * parts[4 * i + 1];
}

/* Makes r->term, which is a direction in degrees from the grid's y axis, one from north. */
static void turn_direction(tl_ctx *ctx, const reader *r, const tl_file_field *field,
                           const tl_field_record *record)
{
    const float *axes = grid_map_of(r, record)->axes;
    tl_check(ctx, axes, "%s has %s relative to its grid, and turning that needs a grid with rows and columns",
             file_of(r, record), field->name);
    for (size_t i = 0; tl_ok(ctx) && i < r->dataset->n_points; i++)
        r->term[i] = fmod(r->term[i] - TL_DEGREES(atan2((double)axes[4 * i + 2], axes[4 * i])) + 720, 360);
}

/* Fills r->term. */
static void read_term(tl_ctx *ctx, const reader *r, const tl_file_field *field, const tl_field_record *record)
{
    read_merged(ctx, r, field->series, record, r->term);
    if (!field->is_component || !origin_of(r, record)->along_grid || grid_map_of(r, record)->regular)
        return;
    if (field->series->identity.is_grid_direction)
        turn_direction(ctx, r, field, record);
    else
        rotate_term(ctx, r, field, record);
}

/* The terms of a mean come with their weights, so they are added too. A NaN in any term gives NaN. */
static double combine(tl_process process, double so_far, double term)
{
    if (process == TL_SUM || process == TL_MEAN || isnan(so_far + term))
        return so_far + term;
    return process == TL_MAXIMUM ? fmax(so_far, term) : fmin(so_far, term);
}

/* values: [point]. If the files lack the field at that time, it is NaN and the result is false. */
static bool read_field(tl_ctx *ctx, const reader *r, const tl_file_field *field, int64_t time, size_t member,
                       float *values)
{
    tl_series_term terms[TL_MAX_TERMS];
    size_t n_terms = tl_from_files_terms(r->files, field, time, member, terms), count = r->dataset->n_points;
    if (n_terms == 0) {
        for (size_t i = 0; i < count; i++)
            values[i] = NAN;
        return false;
    }

    tl_process process = field->series->identity.process;
    bool subtracts = false;
    for (size_t t = 0; tl_ok(ctx) && t < n_terms; t++) {
        read_term(ctx, r, field, terms[t].record);
        subtracts |= terms[t].weight < 0;
        for (size_t i = 0; i < count; i++) {
            double weighted = r->term[i] * terms[t].weight;
            r->total[i] = t == 0 ? weighted : combine(process, r->total[i], weighted);
        }
    }

    /* Packing can make a running sum that stays the same seem to fall. */
    bool never_negative = subtracts && tl_is_precipitation(field->name);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        values[i] = never_negative && r->total[i] < 0 ? 0 : (float)r->total[i];
    return true;
}

/* values: [point] */
static void compute_field(const tl_dataset *dataset, const char *name, int64_t time, float *values)
{
    tl_forcing *compute = tl_forcing_named(name);
    tl_moment moment = tl_moment_at(time);
    for (size_t i = 0; i < dataset->n_points; i++)
        values[i] =
            (float)compute(&moment, TL_RADIANS(dataset->latitudes[i]), TL_RADIANS(dataset->longitudes[i]));
}

/* The next date may want the field again, and closing its files would lose their decoded chunks. */
static void keep_files_open(const reader *r, const tl_file_field *field, int64_t time, size_t member)
{
    tl_series_term terms[TL_MAX_TERMS];
    size_t n_terms = tl_from_files_terms(r->files, field, time, member, terms);
    for (size_t t = 0; t < n_terms; t++)
        tl_catalog_keep(r->files->catalog, terms[t].record);
}

void tl_from_files_read(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                        size_t stride, char *scratch)
{
    reader r = start_reading(dataset, scratch);
    int64_t time = dataset->dates[request.date];
    size_t n_stretches = tl_stretches(dataset->n_points);
    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++) {
        const tl_file_field *field = &r.files->fields[f];
        bool wanted = !request.wanted || memchr(request.wanted + f * n_stretches, true, n_stretches);
        /* The run of an earlier release may have given the field its former name back. */
        tl_file_field named = *field;
        named.name = dataset->fields[f].name;
        if (wanted && field->series)
            read_field(ctx, &r, &named, time, request.member, values + f * stride);
        else if (wanted)
            compute_field(dataset, field->name, time, values + f * stride);
        else if (field->series)
            keep_files_open(&r, field, time, request.member);
    }
    stop_reading(&r);
}

bool tl_from_files_read_stored(tl_ctx *ctx, const tl_dataset *dataset, size_t field, int64_t time,
                               size_t member, float *values, char *scratch)
{
    reader r = start_reading(dataset, scratch);
    tl_file_field as_stored = r.files->fields[field];
    as_stored.period = 0;
    as_stored.is_component = false;
    bool found = read_field(ctx, &r, &as_stored, time, member, values);
    stop_reading(&r);
    return found;
}

bool tl_from_files_read_field(tl_ctx *ctx, const tl_dataset *dataset, size_t field, int64_t time,
                              size_t member, int64_t period, float *values, char *scratch)
{
    reader r = start_reading(dataset, scratch);
    tl_file_field over_period = r.files->fields[field];
    over_period.period = period;
    bool found = read_field(ctx, &r, &over_period, time, member, values);
    pthread_mutex_unlock(&r.files->mutex);
    return found;
}

bool tl_from_files_has_field(const tl_dataset *dataset, size_t field, int64_t time, size_t member,
                             int64_t period)
{
    const tl_from_files *files = tl_from_files_of(dataset);
    tl_file_field over_period = files->fields[field];
    over_period.period = period;
    tl_series_term terms[TL_MAX_TERMS];
    return tl_from_files_terms(files, &over_period, time, member, terms) > 0;
}

static void read_values(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                        char *scratch)
{
    tl_from_files_read(ctx, dataset, request, values, dataset->n_points, scratch);
}

static void fetch_ahead(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request)
{
    tl_from_files *files = tl_from_files_of(dataset);
    size_t n_stretches = tl_stretches(dataset->n_points);
    pthread_mutex_lock(&files->mutex);
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const tl_file_field *field = &files->fields[f];
        if (!field->series ||
            (request.wanted && !memchr(request.wanted + f * n_stretches, true, n_stretches)))
            continue;
        tl_series_term terms[TL_MAX_TERMS];
        size_t n_terms =
            tl_from_files_terms(files, field, dataset->dates[request.date], request.member, terms);
        for (size_t t = 0; t < n_terms; t++)
            tl_catalog_ahead(ctx, files->catalog, terms[t].record);
    }
    pthread_mutex_unlock(&files->mutex);
}

/* Indexing has checked the files, so there is nothing to check by date. */
const tl_dataset_backend tl_from_files_backend = {
    .read = read_values, .ahead = fetch_ahead, .scratch_bytes = scratch_bytes, .serial = true};
