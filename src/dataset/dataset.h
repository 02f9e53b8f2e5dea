/* dataset.h: fields by date and point, from a Zarr store in the layout of anemoi-datasets or directly from
 * netCDF, Zarr and GRIB files. */
#pragma once
#include "formats/short_names.h"
#include "formats/units.h"
#include "formats/zarr.h"
#include "geo/sphere.h"

/* 64 GiB of float32. */
#define TL_MAX_DATE_VALUES 0x1p34

typedef struct {
    double mean, stdev, minimum, maximum;
} tl_statistics;

/* What a variable's values mean. */
typedef struct {
    const char *units;      /* "" if unknown */
    int64_t period;         /* of an accumulation or other processing, in seconds; 0 if none or unknown */
    tl_process process;     /* over that period */
    const char *level_type; /* MARS's levtype, such as "pl", "ml" or "sfc"; NULL if it is not stated */
} tl_meaning;

/* From an entry of Anemoi's variables_metadata, which may be NULL. Borrows from it. */
tl_meaning tl_meaning_of(const json_t *metadata);

/* What a field is like on most dates: medians over a sample of them, which a few damaged dates do not move.
 */
typedef struct {
    size_t dates, points;                        /* of the sample. With no dates, the numbers are NaN */
    bool empty;                                  /* it has no value on any date of the sample */
    double mean, stdev, minimum, maximum, zeros; /* over the points of a date; the last is a share */
    double mean_spread;                          /* how much the mean varies from date to date */
    bool steady;                                 /* it does not */
} tl_typical;

typedef struct {
    const char *name;
    tl_meaning meaning;
    tl_statistics statistics;
    tl_typical typical;    /* zeroed until checks/typical.h has set it */
    const char *statement; /* what a setting says of its units, or NULL */
    bool forcing;          /* marked as computed, or as constant in time */
    bool unstated;         /* its period is unknown, and need not be the gap between dates */
    const json_t *aliases; /* the names that its files had for it; may be NULL */
    bool fed;              /* a model takes it in the present units */
    bool converted;        /* those are not the stored ones */
    tl_conversion conversion;
} tl_field;

typedef struct tl_from_files tl_from_files;

typedef struct {
    const char *path;
    const json_t *attributes;
    size_t n_points, n_fields, n_dates, n_members;
    size_t rows, columns;           /* 0 if the grid is not two-dimensional */
    double *latitudes, *longitudes; /* degrees; longitudes in [0, 360) */
    tl_vec *places;
    tl_field *fields;
    int64_t *dates;      /* rising */
    bool *missing;       /* [date] */
    int64_t frequency;   /* the smallest gap between dates; 0 if there is one date */
    const tl_zarr *data; /* [date, field, member, point]; or else */
    tl_from_files *direct;
    bool lacks_forcings; /* it holds none of those that can be computed, and not by its maker's choice */
    bool described;      /* it has no dates and no values, and its points are only near the real ones */
} tl_dataset;

/* An Anemoi dataset; a netCDF or GRIB file, a Zarr group, or a folder or pattern of them; or a YAML file,
 * which is a description like those in datasets/. */
tl_dataset *tl_dataset_open(tl_ctx *ctx, const char *path);
/* Whether it is a folder that means to be an Anemoi dataset. */
bool tl_is_anemoi_dataset(tl_ctx *ctx, const char *path);
/* `flat` is its content. */
tl_dataset *tl_dataset_describe(tl_ctx *ctx, const char *path, const json_t *flat);
/* The index of a date that has data, or -1. */
ptrdiff_t tl_dataset_date(const tl_dataset *dataset, int64_t time);
/* The index of the field with this name or, if only one has it in another letter case or as an alias, of that
 * one. Else -1. */
int tl_dataset_field(const tl_dataset *dataset, const char *name);
/* fields: [field, point], of the date with this index. May run on several threads, each with its context. */
void tl_dataset_read(tl_ctx *ctx, const tl_dataset *dataset, size_t date, float *fields, char *room);
/* The same of one member. The first is the default. */
void tl_dataset_read_member(tl_ctx *ctx, const tl_dataset *dataset, size_t date, size_t member, float *fields,
                            char *room);
/* The same of what is `wanted`, which is [field, stretch of points] as in formats/zarr.h. Other values are
 * undefined.
 */
void tl_dataset_read_wanted(tl_ctx *ctx, const tl_dataset *dataset, size_t date, const bool *wanted,
                            float *fields, char *room);
/* The bytes of room that they need. */
size_t tl_dataset_room(const tl_dataset *dataset);
/* Finds what is absent or truncated of a date, without reading it. */
void tl_dataset_check(tl_ctx *ctx, const tl_dataset *dataset, size_t date);

/* From now on the field and its statistics come multiplied and shifted so. */
void tl_field_rescale(tl_field *field, tl_conversion conversion);
/* The same, for a model that takes it in these units. */
void tl_dataset_convert(tl_ctx *ctx, const tl_dataset *dataset, int field, const char *units,
                        tl_conversion conversion);
/* The field that the attributes of an Anemoi dataset describe under this name, without statistics. */
tl_field tl_field_named(const json_t *attributes, const char *name);
