/* hdf.h: attributes and arrays of an HDF5 file. The caller holds formats/netcdf_lock.h's lock. */
#pragma once
#include "nowcast/radar/composite.h"

#include <hdf5.h>

/* Stops HDF5 from printing its errors. That holds for the calling thread only. */
void tl_hdf_silence(void);
/* Negative, without an error, if it cannot be opened. */
hid_t tl_hdf_open(tl_ctx *ctx, const char *path);
/* Hands an identifier of any kind to the scope, and returns it. */
hid_t tl_hdf_own(tl_ctx *ctx, hid_t id);
bool tl_hdf_has(hid_t file, const char *object);
bool tl_hdf_has_attribute(hid_t file, const char *object, const char *name);

/* A text attribute in ASCII, without spaces around it; "" if there is none. */
const char *tl_hdf_text(tl_ctx *ctx, hid_t file, const char *object, const char *name);
/* Entry `index` of an attribute with at most 16 numbers. Text that spells a number counts. */
double tl_hdf_number(tl_ctx *ctx, hid_t file, const char *object, const char *name, size_t index,
                     double otherwise);
/* The strings of a dataset, if it has `count` of them; else NULL. */
const char **tl_hdf_texts(tl_ctx *ctx, hid_t file, const char *dataset, size_t count);

/* Opens a dataset and sets shape[rank]. Fails unless it holds numbers along that many axes. */
hid_t tl_hdf_array(tl_ctx *ctx, hid_t file, const char *name, int rank, hsize_t *shape);
/* Fails if the status, from H5Dread, is negative. */
void tl_hdf_check_read(tl_ctx *ctx, herr_t status);

typedef struct {
    double gain, offset; /* value = gain * stored + offset */
    double masks[2];     /* the stored values that stand for no data, or NaN */
    double no_echo;      /* the stored value that stands for no echo, or NaN */
} tl_calibration;

/* Makes a dataset of two axes, north first, the composite's only frame. */
void tl_hdf_image(tl_ctx *ctx, tl_composite *c, hid_t file, const char *name, tl_calibration calibration);
