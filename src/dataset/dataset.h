/* dataset.h: fields by date, member and point, however they are stored. dataset/open.h opens one. */
#pragma once
#include "dataset/field.h"
#include "formats/zarr.h"
#include "geo/sphere.h"

/* The most values that one member may have on one date: 64 GiB of float32. */
#define TL_MAX_DATE_VALUES 0x1p34

typedef struct tl_dataset tl_dataset;

/* The part of a dataset that one call reads. */
typedef struct {
    size_t date, member; /* indices */
    /* [field, stretch of points], as in formats/zarr.h; NULL for all. Other values are left undefined. */
    const bool *wanted;
} tl_dataset_request;

/* One way to store a dataset. Any number of threads may call these at once, each with its own context and
 * scratch memory. */
typedef struct {
    /* values: [field, point], in the stored units. */
    void (*read)(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                 char *scratch);
    /* Starts to fetch what that read will need of remote data. May be NULL. */
    void (*ahead)(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request);
    size_t (*scratch_bytes)(const tl_dataset *dataset);
    /* Fails if the date's storage is absent or truncated, without reading it. NULL if opening checks that. */
    void (*check)(tl_ctx *ctx, const tl_dataset *dataset, size_t date);
    /* Sets changes[field], in the stored units, for the fields whose tendencies it knows. May be NULL. */
    void (*tendencies)(tl_ctx *ctx, const tl_dataset *dataset, int64_t delta, tl_statistics *changes);
    bool serial; /* threads take turns to decode, so more of them gain little */
} tl_dataset_backend;

struct tl_dataset {
    const char *path;
    const json_t *definition; /* of a view, as tl_definition_locate gives it; NULL for any other dataset */
    const json_t *attributes; /* those that an Anemoi dataset has, or would have */
    size_t n_points, n_fields, n_dates, n_members;
    size_t rows, columns;           /* 0 if the grid is not two-dimensional */
    double *latitudes, *longitudes; /* [point], in degrees; longitudes in [0, 360) */
    tl_vec *places;                 /* [point], on the unit sphere */
    /* [point], as Anemoi sees them, which may be below 0. NULL stands for `longitudes`. */
    const double *stored_longitudes;
    bool float32_coordinates; /* they are stored in single precision */
    tl_field *fields;
    int64_t *dates;    /* rising */
    bool *missing;     /* [date] */
    int64_t frequency; /* the smallest gap between dates, in seconds; 0 if there is one date */

    const tl_dataset_backend *backend;
    void *backend_state;
    const tl_zarr *data; /* [date, field, member, point] of an Anemoi dataset or a description; else NULL */

    bool lacks_forcings; /* it holds none of the computed forcings, and not by its maker's choice */
    bool described;      /* it has no dates and no values, and its points are only near the real ones */
};

/* The index of a date that has data, or -1. */
ptrdiff_t tl_dataset_date(const tl_dataset *dataset, int64_t time);
/* The index of the field with this name. Failing that, of the only field that has it as an alias or in
 * another letter case. Else -1. */
int tl_dataset_field(const tl_dataset *dataset, const char *name);
/* What `frequency` has to be for the dataset's dates. */
int64_t tl_dataset_smallest_gap(const tl_dataset *dataset);
/* A text for messages, with the dataset's path, its first and last date, and their spacing. */
const char *tl_dataset_dates_text(tl_ctx *ctx, const tl_dataset *dataset);

typedef struct {
    size_t *indices; /* rising */
    size_t count;
} tl_date_indices;

/* Up to `most` dates that have data, spread over the record and always the same. */
tl_date_indices tl_dataset_sample_dates(tl_ctx *ctx, const tl_dataset *dataset, size_t most);

/* Reads the first member on the date with this index. values: [field, point], in the fields' present units.
 * Several threads may read at once, each with its own context and scratch memory. */
void tl_dataset_read(tl_ctx *ctx, const tl_dataset *dataset, size_t date, float *values, char *scratch);
/* Reads as tl_dataset_read does, from any member. */
void tl_dataset_read_member(tl_ctx *ctx, const tl_dataset *dataset, size_t date, size_t member, float *values,
                            char *scratch);
/* Reads as tl_dataset_read does, but only what is `wanted`, which tl_dataset_request explains. */
void tl_dataset_read_wanted(tl_ctx *ctx, const tl_dataset *dataset, size_t date, const bool *wanted,
                            float *values, char *scratch);
/* Starts to fetch what a later read will need, if the dataset is remote. Any fault is left to that read. */
void tl_dataset_ahead(const tl_dataset *dataset, tl_dataset_request request);
/* How far a loop over dates asks ahead. */
enum { TL_DATES_AHEAD = 8 };
/* The bytes of scratch memory that reading needs. */
size_t tl_dataset_scratch_bytes(const tl_dataset *dataset);
/* Fails if the date's storage is absent or truncated, without reading it. */
void tl_dataset_check(tl_ctx *ctx, const tl_dataset *dataset, size_t date);

/* Returns [field]: the stored statistics of the changes over `delta` seconds, in the fields' present units.
 * They are NaN for a field that has none, which is no error. */
const tl_statistics *tl_dataset_tendencies(tl_ctx *ctx, const tl_dataset *dataset, int64_t delta);

/* Has the dataset give a field in the units of a model. Fails if another model reads it in other units. */
void tl_dataset_convert(tl_ctx *ctx, const tl_dataset *dataset, int field, const char *units,
                        tl_conversion conversion);
