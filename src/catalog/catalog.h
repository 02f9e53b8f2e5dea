/* catalog.h: an index of the fields in many netCDF, Zarr and GRIB files, and their values as stored. */
#pragma once
#include "formats/short_names.h"
#include "formats/store.h"
#include "formats/units.h"

enum { TL_MAX_MEMBERS = 1024 };

/* The time of a field that has none. */
#define TL_TIMELESS INT64_MIN

typedef enum { TL_NO_FORMAT, TL_NETCDF, TL_ZARR, TL_GRIB, TL_ZIP } tl_file_format;

typedef struct {
    const char *path;
    const char *name; /* for messages */
    int64_t entry;    /* in a ZIP file, or -1 */
    tl_file_format format;
    int64_t size, modified;
} tl_input;

/* The points of fields, in the order of their values. */
typedef struct {
    size_t count, rows, columns;    /* the last two are 0 unless it has two dimensions */
    double *latitudes, *longitudes; /* degrees; NULL if they are unknown */
    const char *problem;            /* then, why */
    bool x_is_slow, x_falls;        /* how the grid's own x axis lies among the values */
} tl_lattice;

/* What fields of one file have in common. */
typedef struct {
    int input, lattice;
    int array, axes[2];       /* of a store: the variable, and its axes in space or -1 */
    size_t n_kept;            /* of its chunks */
    bool along_grid;          /* vectors are relative to the grid */
    tl_conversion conversion; /* to the units of the series */
    int percent_of;           /* the series, if its fields are labelled as percentages; else -1 */
    tl_absence absence;       /* of a store */
} tl_origin;

/* The record of one field. */
typedef struct {
    int64_t time;  /* at which it is valid, or its period ends */
    int64_t where; /* a GRIB message's offset; else its index along the axes that are not in space */
    int32_t origin;
    int32_t lead, span; /* seconds since the forecast's start, and of its period; 0 if none or unknown */
    uint16_t member;
    uint8_t rank; /* among versions of it, the lowest is the best */
    uint8_t part; /* of a GRIB message with several fields */
} tl_listing;

/* What a file says that a field is. */
typedef struct {
    const char *parameter, *units;
    const char *originals[2]; /* the file's names for it; the second may be NULL */
    tl_level level;
    bool processed; /* over a period */
    tl_process process;
    bool unstated; /* that period need not be the gap between dates, and the file does not give it */
    /* Of a vector's component that is known by more than its name: what it shares with the other one. */
    const char *vector;
    bool along_y;
    const char *problem; /* why its fields cannot be given dates or periods, or NULL */
} tl_identity;

/* The fields of one variable at one level. */
typedef struct {
    const char *name, *detail;
    tl_identity identity;
    json_t *aliases;
    tl_listing *records; /* by time, member, lead, span and rank */
    size_t count, capacity;
} tl_field_series;

/* For accumulations whose files give no period: seconds, 0 if unknown, or one of these. */
enum { TL_SINCE_START = -1, TL_SINCE_MIDNIGHT = -2 };

typedef struct tl_open_file tl_open_file;

typedef struct {
    tl_input *inputs;
    tl_lattice *lattices;
    tl_origin *origins;
    tl_field_series *series;
    size_t n_inputs, n_lattices, n_origins, n_series, n_records;
    size_t kept_bytes; /* the most that the chunks which are kept between dates take */
    int64_t accumulated_over;
    /* It holds tlkit's own forecasts, since there was nothing else, and they were found in a folder or by a
     * pattern. */
    bool stray_forecasts;
    /* The rest is private to this folder. */
    tl_ctx own;
    json_t *keys; /* to the indices of series, and of the lattices of GRIB */
    size_t capacities[4];
    tl_open_file *open;
    bool takes_forecasts, met_forecast; /* the latter of the file that is being scanned */
} tl_catalog;

/* Whether the path is such a file, a ZIP file of some, a folder, or a pattern. */
bool tl_is_archive(tl_ctx *ctx, const char *path);
/* Each path is one of those. tlkit's own forecasts are passed over, unless there is nothing else. */
tl_catalog *tl_catalog_open(tl_ctx *ctx, const char *const *paths, size_t count, int64_t accumulated_over);
/* values: [point of the record's lattice], with NaN where they are missing. One thread at a time may call it.
 * The file stays open. */
void tl_catalog_read(tl_ctx *ctx, tl_catalog *catalog, const tl_listing *record, double *values);
/* Counts the record's file as read, if it is open. */
void tl_catalog_keep(tl_catalog *catalog, const tl_listing *record);
/* Closes the files that were not read since the last call. */
void tl_catalog_rest(tl_catalog *catalog);

/* The index of the first record that is not before this time and member. */
size_t tl_series_find(const tl_field_series *series, int64_t time, int member);
/* Whether it has this name or alias, or is a level of the parameter. */
bool tl_series_answers(const tl_field_series *series, const char *name);

typedef struct {
    const tl_listing *record;
    double weight;
} tl_term;

/* The records that give the value at `time`: with a period, their weighted sum or their extreme covers it.
 * Of several forecasts it takes the latest that has run for least_lead. Returns 0 if there are none. */
size_t tl_series_terms(const tl_field_series *series, int64_t time, int member, int64_t period,
                       int64_t least_lead, tl_term terms[TL_MAX_TERMS]);
