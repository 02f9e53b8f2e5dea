/* from_files.h: netCDF, Zarr and GRIB files as a dataset. It has one grid and one list of dates, its winds
 * point east and north, and its sums cover the time between dates. */
#pragma once
#include "base/date.h"
#include "catalog/catalog.h"
#include "dataset/dataset.h"
#include "dataset/forcings.h"

#include <pthread.h>

/* What happens where two files give different values for the same field. */
typedef enum { TL_REFUSE_DUPLICATES, TL_FIRST_DUPLICATE, TL_LAST_DUPLICATE } tl_duplicates;

/* The options of tl-dataset create. Zeroed, they are the defaults. */
typedef struct {
    const json_t *variables;     /* the names to take; NULL for all */
    const json_t *statics;       /* the names of variables whose first date stands for all dates */
    const json_t *rename;        /* an object from old names to new ones */
    const int64_t *first, *last; /* the limits of the dates; NULL for those of the files */
    int64_t frequency;           /* seconds between dates; 0 for the spacing that the files have */
    int64_t least_lead;          /* seconds; earlier steps of forecasts are left out */
    tl_duplicates duplicates;
    bool nearest;       /* fields on other grids give their nearest values */
    bool grid_winds;    /* vectors stay as they are stored */
    bool forcings;      /* the computed forcings become fields */
    bool even;          /* dates must be evenly spaced, if need be with missing ones between them */
    bool any_forecasts; /* a folder or a pattern may hold nothing but tlkit's own forecasts */
    /* The dataset has no dates, and is read field by field. The static fields are the constant ones. */
    bool without_dates;
} tl_from_files_options;

/* Where the values of one of the dataset's fields come from. */
typedef struct {
    const char *name;
    const tl_field_series *series; /* NULL for a computed forcing */
    const tl_field_series *other;  /* the other component of a vector, or NULL */
    bool is_component, northward;  /* it is a component of a vector, and which */
    bool constant;                 /* its first record stands for all dates */
    int64_t period;  /* the seconds that its values are made to cover; 0 leaves them as stored */
    int only_member; /* the number of its only member, which stands for all; else -1 */
} tl_file_field;

/* Where the dataset's points lie in one of the files' grids. */
typedef struct {
    const int32_t *index; /* [point], or -1 far outside the grid. NULL if no field has this grid */
    /* Of a staggered grid, whose values are averaged: as dataset/staggering.h gives them. Else NULL. */
    const int32_t *neighbours;
    /* [point, east or north, x or y]: the parts of the unit vectors along the grid's axes. NULL if not
     * needed. */
    float *axes;
    bool regular; /* the grid's axes run along parallels and meridians, so vectors need no rotation */
} tl_grid_map;

/* The backend's state. */
typedef struct {
    tl_catalog *catalog;
    tl_from_files_options choices;
    tl_file_field *fields;  /* [field of the dataset] */
    tl_grid_map *grid_maps; /* [grid of the catalog] */
    int *members;           /* [member], their numbers in the files */
    const json_t *mapping;  /* of the grid that gives the points, as geo/projection.h takes it; or NULL */
    const char *staggering; /* says which fields are brought to the mass points; NULL if none is */
    size_t largest_grid;    /* in points */
    pthread_mutex_t mutex;  /* held while a thread reads from the catalog */
} tl_from_files;

static inline tl_from_files *tl_from_files_of(const tl_dataset *dataset)
{
    return dataset->backend_state;
}

/* Opens a file, a folder or a pattern with the default choices, and estimates its statistics. Returns NULL
 * after an error. */
tl_dataset *tl_from_files_open(tl_ctx *ctx, const char *path);
/* Makes a dataset without statistics. `path` names it in messages. Returns NULL after an error. */
tl_dataset *tl_from_files_new(tl_ctx *ctx, tl_catalog *catalog, const char *path,
                              const tl_from_files_options *choices);
/* Sets the statistics, from all dates of a small dataset and from a sample of a large one's. */
void tl_from_files_estimate(tl_ctx *ctx, tl_dataset *dataset);

/* The name that the series has in the dataset. A new name for a parameter keeps the levels. */
const char *tl_from_files_name(tl_ctx *ctx, const tl_catalog *catalog, const tl_from_files_options *choices,
                               const tl_field_series *series);
/* Whether one of the names, as --variables takes them, means the series. */
bool tl_from_files_lists(const tl_catalog *catalog, const tl_field_series *series, const json_t *names);

/* Adds the name, size and time of each file to a CRC-32. */
unsigned long tl_from_files_fingerprint(const tl_dataset *dataset, unsigned long crc);

/* Reads a date as the backend does, but field f starts at values[f * stride]. A field is read whole if any of
 * its stretches is wanted. One thread reads at a time, and others wait. */
void tl_from_files_read(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                        size_t stride, char *scratch);
/* Reads one field as its file has it, neither rotated nor summed. values: [point]. Returns false if the field
 * has no values for that time. */
bool tl_from_files_read_stored(tl_ctx *ctx, const tl_dataset *dataset, size_t field, int64_t time,
                               size_t member, float *values, char *scratch);

/* Reads one field at any time, over `period` seconds or with 0 as it is stored. values: [point]. If the files
 * lack it, they are NaN and the result is false. Files stay open until tl_catalog_rest. */
bool tl_from_files_read_field(tl_ctx *ctx, const tl_dataset *dataset, size_t field, int64_t time,
                              size_t member, int64_t period, float *values, char *scratch);
/* What that would return, without reading anything. */
bool tl_from_files_has_field(const tl_dataset *dataset, size_t field, int64_t time, size_t member,
                             int64_t period);

/* The rest is shared by the files from_files*.c. */

extern const tl_dataset_backend tl_from_files_backend;
/* Sets the dataset's points, and the map of each grid. */
void tl_from_files_choose_points(tl_ctx *ctx, tl_dataset *dataset);
/* Sets the dataset's dates, and the period of each field. */
void tl_from_files_choose_dates(tl_ctx *ctx, tl_dataset *dataset);
/* Finds the records that make up a field at this time. Returns their number, which is 0 if it has no value.
 */
size_t tl_from_files_terms(const tl_from_files *files, const tl_file_field *field, int64_t time,
                           size_t member, tl_series_term terms[TL_MAX_TERMS]);
