/* products.h: an ensemble's mean, spread, quantiles and probabilities, added to the netCDF file of its
 * members. */
#pragma once
#include "forecast/writers/writer.h"
#include "formats/netcdf_write.h"

/* A variable of members, with the attributes that its products share. */
typedef struct {
    int id;
    const char *units, *coordinates, *cell_methods;
} tl_member_field;

typedef struct {
    tl_netcdf *file;
    tl_member_field *fields; /* [output] */
    int rank, dimensions[4]; /* time, any member, and one or two of space */
    size_t shape[4];         /* of one field */
} tl_members_file;

/* Reads the members back a few points at a time, so that memory does not grow with their number. */
void tl_products_add(tl_ctx *ctx, const tl_members_file *members, const tl_forecast_form *form);
