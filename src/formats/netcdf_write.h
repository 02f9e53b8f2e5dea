/* netcdf_write.h: writing a CF netCDF file, which appears when it is published. */
#pragma once
#include "base/file.h"
#include "base/json.h"
#include "formats/netcdf_lock.h"

#include <netcdf.h>

typedef struct {
    tl_draft *draft;
    int id;         /* -1 when closed */
    size_t records; /* the length that its unlimited dimension will have */
} tl_netcdf;

#define TL_EPOCH "seconds since 1970-01-01 00:00:00"
/* Makes a call of the library, unless there has been an error. */
#define TL_NC(file, call) (tl_ok(ctx) ? (tl_netcdf_begin(), tl_netcdf_done(ctx, file, call)) : (void)0)
void tl_netcdf_begin(void);
void tl_netcdf_done(tl_ctx *ctx, const tl_netcdf *file, int status);

tl_netcdf *tl_netcdf_create(tl_ctx *ctx, const char *path, const char *title);
int tl_netcdf_dimension(tl_ctx *ctx, const tl_netcdf *file, const char *name, size_t length);
/* Defines the file's one unlimited dimension, along which tools such as ncrcat join files. */
int tl_netcdf_records(tl_ctx *ctx, tl_netcdf *file, const char *name, size_t length);
/* Sets an attribute, unless the text is empty. */
void tl_netcdf_text(tl_ctx *ctx, const tl_netcdf *file, int variable, const char *name, const char *text);
/* Sets an attribute for each of the object's texts, numbers and lists of numbers. */
void tl_netcdf_attributes(tl_ctx *ctx, const tl_netcdf *file, int variable, const json_t *attributes);

enum { TL_NETCDF_RANK = 4 };

typedef struct {
    const char *name, *standard_name, *units; /* the last two may be "" */
    int rank;                                 /* at most TL_NETCDF_RANK */
    const int *dimensions;
} tl_netcdf_variable;

/* Defines a variable of doubles, writes all its values, and returns its id. */
int tl_netcdf_coordinate(tl_ctx *ctx, const tl_netcdf *file, tl_netcdf_variable variable,
                         const double *values);
/* Defines a float32 variable with NaN for missing values, and returns its id. The caller must write all of
 * it. Its last `spatial` dimensions make a chunk. */
int tl_netcdf_field(tl_ctx *ctx, const tl_netcdf *file, tl_netcdf_variable variable, int spatial,
                    const char *coordinates);
void tl_netcdf_publish(tl_ctx *ctx, tl_netcdf *file);
/* Publishes a Zarr group with the same content in its place. */
void tl_netcdf_publish_as_zarr(tl_ctx *ctx, tl_netcdf *file);
