/* dataset.h: a Zarr store in the layout of anemoi-datasets. */
#pragma once
#include "data/sphere.h"
#include "data/zarr.h"

enum { TL_MAX_VARIABLES = 4096 };

typedef struct {
    double mean, stdev, minimum, maximum;
} tl_statistics;

typedef enum { TL_SUM, TL_MEAN, TL_MAXIMUM, TL_MINIMUM, TL_OTHER_PROCESS } tl_process;

/* What a variable's values mean. */
typedef struct {
    const char *units;  /* "" if unknown */
    int64_t period;     /* of an accumulation or other processing, in seconds; 0 if none or unknown */
    tl_process process; /* over that period */
} tl_meaning;

/* From an entry of Anemoi's variables_metadata, which may be NULL. Borrows from it. */
tl_meaning tl_meaning_of(const json_t *metadata);

typedef struct {
    const char *name;
    tl_meaning meaning;
    tl_statistics statistics;
    bool forcing; /* marked as computed, or as constant in time */
} tl_field;

typedef struct {
    const char *path;
    const json_t *attributes;
    size_t n_points, n_fields, n_dates;
    size_t rows, columns;           /* 0 if the grid is not two-dimensional */
    double *latitudes, *longitudes; /* degrees; longitudes in [0, 360) */
    tl_vec *places;
    tl_field *fields;
    int64_t *dates;      /* rising */
    bool *missing;       /* [date] */
    int64_t frequency;   /* the smallest gap between dates; 0 if there is one date */
    const tl_zarr *data; /* [date, field, member, point] */
    bool described;      /* it has no dates and no values, and its points are only near the real ones */
} tl_dataset;

/* A YAML file is a description, like those in datasets/. */
tl_dataset *tl_dataset_open(tl_ctx *ctx, const char *path);
/* `flat` is its content. */
tl_dataset *tl_dataset_describe(tl_ctx *ctx, const char *path, const json_t *flat);
/* The index of a date that has data, or -1. */
ptrdiff_t tl_dataset_date(const tl_dataset *dataset, int64_t time);
/* The index of the field with this name or, if only one has it in another letter case, of that one. Else -1.
 */
int tl_dataset_field(const tl_dataset *dataset, const char *name);
/* fields: [field, point], of the date with this index. May run on several threads, each with its context. */
void tl_dataset_read(tl_ctx *ctx, const tl_dataset *dataset, size_t date, float *fields, char *room);
/* The bytes of room that it needs. */
size_t tl_dataset_room(const tl_dataset *dataset);
/* Finds what is absent or truncated of a date, without reading it. */
void tl_dataset_check(tl_ctx *ctx, const tl_dataset *dataset, size_t date);

/* Writes a dataset under a temporary name, date by date. Of `layout` it takes the path, the grid, the dates,
 * the fields without their statistics, and a "description" attribute. */
typedef struct tl_dataset_writer tl_dataset_writer;
tl_dataset_writer *tl_dataset_create(tl_ctx *ctx, const tl_dataset *layout);
/* values: [field, point], for the next date. */
void tl_dataset_append(tl_ctx *ctx, tl_dataset_writer *writer, const float *values);
/* Adds the statistics, and gives the dataset its name. */
void tl_dataset_publish(tl_ctx *ctx, tl_dataset_writer *writer);
