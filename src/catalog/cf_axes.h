/* cf_axes.h: what the axes of a CF variable mean, other than those in space: times, members and levels. */
#pragma once
#include "formats/store.h"

/* What a coordinate says of a field. The times stand together, and so do the levels. */
typedef enum {
    TL_CF_VALID_TIME,
    TL_CF_REFERENCE_TIME,
    TL_CF_STEP,
    TL_CF_MEMBER,
    TL_CF_VERSION, /* ERA5's expver */
    TL_CF_PRESSURE,
    TL_CF_HEIGHT,
    TL_CF_MODEL_LEVEL,
    TL_CF_ROLES,
    TL_CF_NO_ROLE = TL_CF_ROLES
} tl_cf_role;

typedef struct {
    bool present;
    const tl_array *array;       /* NULL for a dimension without a variable, whose values are its indices */
    const double *values;        /* in seconds, hPa or metres */
    size_t strides[TL_MAX_RANK]; /* of the values, along each axis of the variable */
} tl_cf_coordinate;

typedef struct {
    const tl_array *variable;
    int space[2]; /* its axes in space, or -1 */
    tl_cf_coordinate roles[TL_CF_ROLES];
    tl_cf_coordinate others[TL_MAX_RANK]; /* [axis]: those of several entries that have no role */
    const double *bounds;                 /* [valid time, 2], seconds since 1970; or NULL */
} tl_cf_axes;

/* `decoded` has an entry for each array of the store, and keeps their values from one variable to the next.
 * Start it zeroed. */
tl_cf_axes tl_cf_axes_read(tl_ctx *ctx, tl_store *store, const tl_array *variable, const int space[2],
                           const double **decoded);

/* Whether any of the roles from `first` to `last` changes along this axis of the variable. */
bool tl_cf_axes_vary(const tl_cf_axes *axes, tl_cf_role first, tl_cf_role last, int axis);

static inline bool tl_cf_axes_in_space(const int space[2], int axis)
{
    return axis == space[0] || axis == space[1];
}

/* Where the field at `index`, which has an entry for each axis, finds its value in the coordinate. */
size_t tl_cf_axes_position(const tl_cf_coordinate *coordinate, const size_t *index);
/* That value, or `otherwise` if the coordinate is not present. */
double tl_cf_axes_value(const tl_cf_coordinate *coordinate, const size_t *index, double otherwise);

/* For a file that is about one variable, so that all its times are that variable's even if nothing lists
 * them: the best of those that are a lone value or lie along one of the variable's axes. NULL if there is
 * none. */
const tl_array *tl_cf_axes_find_time(const tl_store *store, const tl_array *variable);
/* The values of an array of times in seconds since 1970, with NaN for those that are missing. `like` lends
 * its units and calendar if the array has no units. NULL after an error. */
double *tl_cf_axes_read_times(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_array *like);
/* The array that holds the two bounds of each time, or NULL. */
const tl_array *tl_cf_axes_find_bounds(const tl_store *store, const tl_array *time);
