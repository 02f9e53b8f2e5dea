/* collocation.h: the values of a region and its globe at the same sites, on a sample of their dates. */
#pragma once
#include "checks/moments.h"
#include "checks/overlap.h"
#include "checks/screen.h"

typedef struct {
    const float *fields; /* [field, point] of one dataset, with sums over the model's periods */
    bool damaged;        /* screening has found damage in them */
} tl_screened_fields;

/* A region and its globe, as one model reads them. */
typedef struct {
    const tl_overlap *overlap; /* its grid has the two datasets */
    const tl_variables *variables;
    const tl_variable_map *maps[TL_PARTS]; /* [variable] */
    const tl_limits *regional_limits;      /* [variable] */
    int64_t timestep;

    /* The caller's way to read a part. `read` is given only times that `has` accepts, and returns fields that
     * lie in the scratch memory. */
    const void *reader;
    bool (*has)(const void *reader, int part, int64_t time);
    tl_screened_fields (*read)(tl_ctx *ctx, const void *reader, int part, int64_t time, void *scratch);
    void (*ahead)(const void *reader, int part, int64_t time); /* says what will be read soon */
    size_t scratch_bytes;
} tl_dataset_pair;

static inline const tl_dataset *tl_dataset_pair_part(const tl_dataset_pair *pair, int part)
{
    return pair->overlap->grid->parts[part].dataset;
}

/* Dates come in runs of up to three, one step of the model apart, so that changes in time can be compared. */
enum { TL_COLLOCATED_RUN = 3, TL_MAX_COLLOCATED = 8 * TL_COLLOCATED_RUN };

typedef struct {
    const tl_dataset_pair *pair;
    size_t n_dates, n_sites;
    int64_t times[TL_MAX_COLLOCATED];
    float *values[TL_PARTS]; /* [variable, date, site]. NaN where there is no value, and on damaged dates */
} tl_collocation;

/* Dates that cannot be read are passed over. */
const tl_collocation *tl_collocation_new(tl_ctx *ctx, const tl_dataset_pair *pair);
/* Keeps the region's dates, and reads the globe `steps` steps later. It is NaN where it has no data then. */
const tl_collocation *tl_collocation_lagged(tl_ctx *ctx, const tl_collocation *collocation, int steps);

/* Returns [date, site] of one variable. */
static inline float *tl_collocation_values(const tl_collocation *collocation, int part, int variable)
{
    return collocation->values[part] + (size_t)variable * collocation->n_dates * collocation->n_sites;
}

/* The moments of one variable over all dates and sites. */
tl_moments tl_collocation_moments(const tl_collocation *collocation, int variable);
/* The distance between region and globe in one variable on one date, as tl_overlap_distance measures it. */
float tl_collocation_distance(const tl_collocation *collocation, int variable, size_t date);
/* Whether the dates beside this one are one step before it and one step after it. */
bool tl_collocation_is_mid_run(const tl_collocation *collocation, size_t date);
