/* signature.h: telling a file's format by its first bytes, and what its name promises. */
#pragma once
#include "base/file.h"

typedef enum { TL_NO_FORMAT, TL_NETCDF, TL_ZARR, TL_GRIB, TL_ZIP, TL_COMPRESSED } tl_file_format;

/* The first GRIB message has to start within so many bytes. */
enum { TL_HEAD_BYTES = 1 << 20 };

/* For messages. */
#define TL_DATA_FORMATS                                                                                      \
    "Anemoi datasets, Zarr, netCDF, GRIB and radar in HDF5, also zipped or compressed with gzip, bzip2, xz " \
    "or zstd"

/* HDF5 counts as netCDF, and a zipped Zarr store as ZIP. */
tl_file_format tl_signature_format(tl_bytes head);
/* Reads no more of the head than it takes to tell. `read` gives the next bytes, and fewer only at the end. */
tl_file_format tl_signature_read(tl_ctx *ctx, size_t (*read)(void *source, char *bytes, size_t size),
                                 void *source);
/* Where the first GRIB message starts, or -1. */
ptrdiff_t tl_signature_find_grib(tl_bytes head);
/* Whether the name ends like that of a netCDF or GRIB file, compressed or not. */
bool tl_signature_named_as_data(tl_ctx *ctx, const char *name);
