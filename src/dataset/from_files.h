/* from_files.h: an archive as a dataset, with one grid, one list of dates, winds towards east and north, and
 * sums over the time between dates. */
#pragma once
#include "base/date.h"
#include "catalog/catalog.h"
#include "dataset/dataset.h"
#include "dataset/forcings.h"

#include <pthread.h>

/* Where files give different values for the same field. */
typedef enum { TL_REFUSE_DUPLICATES, TL_FIRST_DUPLICATE, TL_LAST_DUPLICATE } tl_duplicates;

/* The options of tl-dataset create. Zeroed, they are the defaults. */
typedef struct {
    const json_t *variables, *statics; /* lists of names */
    const json_t *rename;              /* from a name to the new one */
    const int64_t *first, *last;
    int64_t frequency, least_lead;
    tl_duplicates duplicates;
    bool nearest;       /* fields on other grids give their nearest values */
    bool grid_winds;    /* vectors stay as they are stored */
    bool forcings;      /* the computed ones become fields */
    bool even;          /* dates must be evenly spaced, if need be with missing ones between them */
    bool any_forecasts; /* a folder or a pattern may hold only tlkit's own */
} tl_choices;

/* Where a field's values come from. */
typedef struct {
    const char *name;
    const tl_field_series *series; /* NULL for a computed forcing */
    const tl_field_series *other;  /* the other component of a vector, or NULL */
    bool is_component, northward;
    bool constant;
    int64_t period;  /* 0 for values as they are stored */
    int only_member; /* the number of the one that stands for all, or -1 */
} tl_column;

/* How the dataset's points lie in a lattice. */
typedef struct {
    int32_t *index; /* [point], or -1 far from it; NULL if no field has this lattice */
    float *turns;   /* [point, 2]: the eastward and northward parts of its x axis; NULL if that is east */
    bool upright;
} tl_placing;

struct tl_from_files {
    tl_catalog *catalog;
    tl_choices choices;
    tl_column *columns;   /* [field] */
    tl_placing *placings; /* [lattice] */
    int *members;         /* [member], their numbers in the files */
    size_t largest;       /* lattice */
    pthread_mutex_t mutex;
};

/* Without statistics. NULL after an error. */
tl_dataset *tl_from_files_new(tl_ctx *ctx, tl_catalog *catalog, const char *path, const tl_choices *choices);
/* Sets the statistics, from all dates of a small dataset and from a sample of a large one's. */
void tl_from_files_estimate(tl_ctx *ctx, tl_dataset *dataset);
/* Field f starts at fields[f * stride]. It is read whole if any of its stretches is `wanted`, or that is
 * NULL. One thread reads at a time, and others wait. */
void tl_from_files_read(tl_ctx *ctx, const tl_dataset *dataset, size_t date, size_t member,
                        const bool *wanted, float *fields, size_t stride, char *room);
size_t tl_from_files_room(const tl_dataset *dataset);
/* values: [point], of a field as its file has it. False if it has none for that time. */
bool tl_from_files_read_stored(tl_ctx *ctx, const tl_dataset *dataset, size_t field, int64_t time,
                               size_t member, float *values, char *room);

/* The steps of tl_from_files_new, and what they share. */
void tl_from_files_place(tl_ctx *ctx, tl_dataset *dataset);
void tl_from_files_date(tl_ctx *ctx, tl_dataset *dataset);
size_t tl_column_terms(const tl_from_files *direct, const tl_column *column, int64_t time, size_t member,
                       tl_term terms[TL_MAX_TERMS]);
