/* cf.h: the state of a scan of a CF store, for the files that make it. */
#pragma once
#include "catalog/scan.h"

/* What a coordinate says of a field. */
typedef enum { VALID, REFERENCE, STEP, MEMBER, VERSION, PRESSURE, HEIGHT, MODEL_LEVEL, ROLES } role;

typedef struct {
    const tl_array *array;       /* NULL for a dimension without a variable, whose values are its indices */
    const double *values;        /* in seconds, hPa or metres */
    size_t strides[TL_MAX_RANK]; /* along the axes of the variable */
    bool present;
} coordinate;

typedef struct {
    tl_catalog *catalog;
    tl_store *store;
    const double **decoded; /* [array] */
    int *owners;            /* [series], 1 + the array of this file that gave it */
    tl_cf_space last_space;
    const char *last_slow;
    size_t kept_bytes;
    /* Of the present variable. */
    const tl_array *variable;
    tl_origin origin;
    coordinate roles[ROLES], others[TL_MAX_RANK];
    const double *bounds; /* [valid time, 2] */
    double start;         /* of the simulation, where only an attribute gives it; else NaN */
    int64_t period;       /* of a sum without bounds, as the catalog's accumulated_over has it */
} scanner;

static inline bool in_space(const tl_origin *origin, int axis)
{
    return axis == origin->axes[0] || axis == origin->axes[1];
}

static inline size_t position(const coordinate *c, const size_t *index)
{
    size_t at = 0;
    for (int d = 0; d < TL_MAX_RANK; d++)
        at += index[d] * c->strides[d];
    return at;
}

static inline double value_at(const coordinate *c, const size_t *index, double otherwise)
{
    return !c->present ? otherwise : c->values ? c->values[position(c, index)] : (double)position(c, index);
}

static inline bool varies_along(const scanner *s, role first, role last, int axis)
{
    for (role r = first; r <= last; r++)
        if (s->roles[r].present && s->roles[r].strides[axis])
            return true;
    return false;
}

/* Sets the roles, the other axes and the bounds of the present variable. */
void tl_cf_find_coordinates(tl_ctx *ctx, scanner *s);
/* Sets what the identity says of the present variable's period, and the scanner's start and period. */
void tl_cf_find_period(tl_ctx *ctx, scanner *s, tl_identity *identity);
/* Sets the time, lead and span of the field at this index. False if its date is missing. */
bool tl_cf_date(const scanner *s, const tl_identity *identity, const size_t *index, tl_listing *record);
