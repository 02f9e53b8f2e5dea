/* scan.h: what the readers of the formats and the archive need of each other. */
#pragma once
#include "catalog/catalog.h"
#include "geo/projection.h"

/* The files under a path. */
void tl_add_inputs(tl_ctx *ctx, tl_catalog *catalog, const char *path);

/* An open input: a store, or the stream of a GRIB file. */
typedef struct {
    tl_store *store;
    FILE *stream;
    const char *path; /* valid until `temporary` is removed */
    const char *temporary;
} tl_open_input;

/* An entry of a ZIP file is unpacked to a temporary file, which goes with the scope or may be removed
 * earlier. */
tl_open_input tl_input_open(tl_ctx *ctx, const tl_input *input);

/* These return the index of an equal one if there is one, and -1 after an error. They copy what they keep. */
int tl_add_lattice(tl_ctx *ctx, tl_catalog *catalog, const tl_lattice *lattice);
int tl_add_series(tl_ctx *ctx, tl_catalog *catalog, const tl_identity *identity);
/* Sets the conversion from the units. */
int tl_add_origin(tl_ctx *ctx, tl_catalog *catalog, tl_origin origin, int series, const char *units);
void tl_add_record(tl_ctx *ctx, tl_catalog *catalog, int series, tl_listing record);

/* For a file or a message that tlkit itself has forecast: whether to leave it out. */
bool tl_passes_over_forecast(tl_catalog *catalog);
/* The period that a value of accumulated_over gives to a record with a time and a lead. */
int32_t tl_assumed_span(int64_t accumulated_over, const tl_listing *record);
/* Gives the right units to series that are labelled as percentages and hold fractions. Reads some fields. */
void tl_settle_percentages(tl_ctx *ctx, tl_catalog *catalog);

void tl_cf_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_store *store);
void tl_cf_read(tl_ctx *ctx, tl_store *store, const tl_origin *origin, int64_t where, double *values);

/* Where the values of a variable lie. */
typedef struct {
    const tl_array *north, *east; /* latitude and longitude, or y and x; NULL if it is no field */
    const tl_array *mapping;
    bool projected;
    int axes[2]; /* of the variable, rising; -1 for those it lacks */
} tl_cf_space;

tl_cf_space tl_cf_find_space(const tl_store *store, const tl_array *variable);
/* The variable's x or y, whether or not it has latitudes too; or NULL. */
const tl_array *tl_cf_map_axis(const tl_store *store, const tl_array *variable, bool east);
/* The earth's axes in a grid mapping. Without any, those of WGS 84, as PROJ has it. */
void tl_cf_figure(const tl_array *mapping, double *major, double *minor);
tl_cone tl_cf_cone(const tl_array *mapping, bool polar);
tl_lattice tl_cf_lattice(tl_ctx *ctx, tl_store *store, const tl_array *variable, const tl_cf_space *space);

void tl_grib_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_open_input file);
void tl_grib_read(tl_ctx *ctx, FILE *stream, const tl_listing *record, size_t count, double *values);
/* Field `part` of a message, as a message of its own; the message itself if it has one field. NULL past the
 * last. `size` is that of the message, and becomes that of the result. */
const unsigned char *tl_grib_part(tl_ctx *ctx, const unsigned char *message, size_t *size, int part);
