/* index.h: the catalog's tables, and how the readers of the formats fill them. */
#pragma once
#include "catalog/files.h"
#include "catalog/lattice.h"
#include "catalog/series.h"
#include "formats/units.h"

/* What some fields of one file have in common. */
typedef struct {
    int input, lattice;       /* indices in the catalog's tables */
    bool along_grid;          /* vectors are relative to the grid, and not to east and north */
    tl_conversion conversion; /* to the units of the series */
    int percent_of;           /* the series, if its fields are labelled as percentages; else -1 */
    /* The rest is for netCDF and Zarr only. */
    int array;          /* the variable's index in the store */
    int axes[2];        /* its axes in space, or -1 */
    size_t n_kept;      /* how many of its chunks stay decoded */
    tl_absence absence; /* what an absent chunk means */
} tl_origin;

typedef struct tl_open_file tl_open_file;
typedef struct tl_grib_meaning tl_grib_meaning;

typedef struct {
    tl_input *inputs;
    tl_lattice *lattices;
    tl_origin *origins;
    tl_field_series *series;
    size_t n_inputs, n_lattices, n_origins, n_series, n_records;
    size_t kept_bytes;        /* the most that the chunks which are kept between dates take */
    int64_t accumulated_over; /* the setting that series.h describes */
    /* A folder or a pattern held nothing but tlkit's own forecasts, so that the catalog is made of those. */
    bool stray_forecasts;

    /* The rest is private to this folder. */
    tl_ctx own;
    json_t *keys; /* from names to the indices of series, and from hashes to those of GRIB's lattices */
    tl_producer_tables tables;
    json_t *grib_names; /* from the headers of GRIB fields to the indices of their meanings */
    tl_grib_meaning *grib_meanings;
    struct {
        size_t inputs, place_inputs, lattices, origins, series, grib_meanings;
    } capacity;
    tl_open_file *open;
    bool takes_forecasts;
    bool met_forecast,
        met_places;         /* in the file that is being scanned; places are those of an unstructured grid */
    tl_input *place_inputs; /* the files that have such places */
    size_t n_place_inputs;
    bool seeks_places; /* scanning adds no fields, and only gives places to the lattices that wait for them */
    bool unplaced;     /* the lattices of GRIB get no places */
} tl_catalog;

/* These copy what they keep. Those that return an index give that of an equal entry if there is one, and -1
 * after an error. */
void tl_index_add_input(tl_ctx *ctx, tl_catalog *catalog, tl_input input);
int tl_index_add_lattice(tl_ctx *ctx, tl_catalog *catalog, const tl_lattice *lattice);
int tl_index_add_series(tl_ctx *ctx, tl_catalog *catalog, const tl_field_identity *identity);
/* Sets the origin's conversion from its `units` to those of the series. */
int tl_index_add_origin(tl_ctx *ctx, tl_catalog *catalog, tl_origin origin, int series, const char *units);
/* Adds the origin as it is, and returns its index. */
int tl_index_append_origin(tl_catalog *catalog, tl_origin origin);
void tl_index_add_record(tl_ctx *ctx, tl_catalog *catalog, int series, tl_field_record record);

/* What the fields of one series share. Those that only the tables give one name stay apart, until
 * tl_namesakes_settle has seen all files. */
const char *tl_index_key(tl_ctx *ctx, const tl_field_identity *identity);

/* Notes a file or a message that tlkit itself has forecast, and returns whether to leave it out. */
bool tl_index_passes_over_forecast(tl_catalog *catalog);

/* Drops series without records, and sorts the records of the others. */
void tl_index_finish(tl_catalog *catalog);
/* Frees the tables. */
void tl_index_release(tl_catalog *catalog);
