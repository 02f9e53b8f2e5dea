/* store.h: a netCDF file or a Zarr group, as numeric arrays with named dimensions and attributes. */
#pragma once
#include "formats/zarr.h"

enum { TL_MAX_ARRAYS = 8192 };

/* What an absent chunk of a Zarr array is taken for. */
typedef enum {
    TL_ABSENT_IN_LINE, /* of a coordinate: the fill value, if that lies in line with the other values */
    TL_ABSENT_IS_FILL,
    TL_ABSENT_IS_LOST
} tl_absence;

typedef struct {
    const char *name;
    int rank;
    const char *dimensions[TL_MAX_RANK];
    size_t shape[TL_MAX_RANK], chunks[TL_MAX_RANK]; /* chunks are 0 if it has none */
    tl_dtype type;
    const json_t *attributes;
    size_t n_kept;       /* decoded chunks to keep for later reads; set it before the first */
    const tl_zarr *zarr; /* NULL in netCDF, and if it cannot be read */
    tl_absence absence;  /* set it before a field is read */
    bool borrowed;       /* it belongs to another group, so here it is a coordinate at most */
} tl_array;

/* A group within a netCDF file. */
typedef struct {
    const char *path; /* from the store's own group, such as "/surface" */
    bool extends;     /* it has only new variables, on the grid and the dates of the store's own group */
} tl_subgroup;

typedef struct tl_store tl_store;
struct tl_store {
    const json_t *attributes;
    tl_array *arrays; /* those that hold numbers */
    size_t count;
    tl_subgroup *groups; /* all below it that have variables */
    size_t n_groups;
    /* Reads the values as they are stored, in C order. */
    void (*read)(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_slab *slab, double *values);
};

/* Opens the root group. */
tl_store *tl_netcdf_open(tl_ctx *ctx, const char *path);
/* `group` is a path such as "/surface", or "" for the root. The store also has the attributes and the arrays
 * of the groups above, and the arrays that its attributes name by a path, as the CF conventions have it. */
tl_store *tl_netcdf_open_group(tl_ctx *ctx, const char *path, const char *group);
tl_store *tl_zarr_group_open(tl_ctx *ctx, const char *path);

/* Returns NULL if the store has no array of that name. */
const tl_array *tl_store_array(const tl_store *store, const char *name);
/* Returns "" if the array has no such attribute, or if that is no text. */
const char *tl_array_text(const tl_array *array, const char *attribute);
/* Entry `index` of a list, or a lone number as entry 0. Text that spells a number counts. */
double tl_array_number(const tl_array *array, const char *attribute, size_t index, double otherwise);
/* The axis with this dimension, or -1. */
int tl_array_axis(const tl_array *array, const char *dimension);
/* Applies CF's scale, offset and _Unsigned in place, and turns missing values into NaN. */
void tl_array_unpack(const tl_array *array, double *values, size_t count);
/* These read a slab, or the whole array, in C order, and unpack its values. */
void tl_store_read(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_slab *slab, double *values);
double *tl_store_read_all(tl_ctx *ctx, tl_store *store, const tl_array *array);
