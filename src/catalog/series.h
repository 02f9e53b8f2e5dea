/* series.h: the fields of one variable at one level, and which of them make up a value over a period. */
#pragma once
#include "producers/tables.h"

enum { TL_MAX_MEMBERS = 1024 };

/* The time of a field that has none. */
#define TL_TIMELESS INT64_MIN

/* The record of one field. */
typedef struct {
    int64_t time;   /* at which it is valid or its period ends, in seconds since 1970 */
    int64_t where;  /* a GRIB message's offset; else its flat index along the axes that are not in space */
    int32_t origin; /* its index among the catalog's origins */
    int32_t lead;   /* seconds since the forecast's start; 0 if there is none or it is unknown */
    int32_t span;   /* the seconds of its period; 0 if there is none or it is unknown */
    uint16_t member;
    uint8_t rank; /* among versions of the field, the lowest is the best */
    uint8_t part; /* its index in a GRIB message with several fields */
} tl_field_record;

/* What a file says that a field is. */
typedef struct {
    const char *parameter, *units;
    const char *originals[2]; /* the file's names for it; the second may be NULL */
    tl_level level;
    bool processed; /* it is the result of `process` over a period, and no instant */
    tl_process process;
    bool unstated; /* the file does not give that period, and it need not be the gap between dates */
    /* For a vector's component that is known by more than its name: a key that it shares with the other
     * component. Else NULL. */
    const char *vector;
    bool along_y;           /* it is the vector's second component */
    const char *problem;    /* why its fields cannot be given dates or periods, or NULL */
    bool is_grid_direction; /* it is a direction, which counts from the grid's y axis and not from north */
    tl_saturation saturation;
    /* What it is without the producers' tables, and so was for the runs of earlier releases. */
    struct {
        const char *parameter; /* NULL if no table has changed the name */
        tl_level level;
        const char *units; /* NULL if no table has changed them */
    } former;
} tl_field_identity;

typedef struct {
    const char *name;
    const char *detail;                      /* is appended to the name if another series has the same one */
    const char *former_name, *former_detail; /* the same two without the producers' tables */
    json_t *former_names;                    /* a list of the whole former names that still mean it */
    tl_field_identity identity;
    json_t *aliases;          /* a list of its other names */
    tl_field_record *records; /* sorted by time, member, lead, span and rank */
    size_t count, capacity;
} tl_field_series;

/* Gives the field what the tables say that it is, and keeps what it was under `former`. */
void tl_series_apply_habit(tl_ctx *ctx, tl_field_identity *identity, const tl_habit *habit);
/* Whether a table has renamed the series, and a model would take this older name for another variable. */
bool tl_series_would_mislead(const tl_field_series *series, const char *name);
/* Does nothing if the alias is NULL, empty or known. */
void tl_series_add_alias(tl_field_series *series, const char *alias);
void tl_series_sort(tl_field_series *series);
/* Whether it has this name, former name or alias, or is a level of the parameter with this name. */
bool tl_series_answers(const tl_field_series *series, const char *name);
/* The index of the first record that is not before this time and member. */
size_t tl_series_find(const tl_field_series *series, int64_t time, int member);

/* The period that the setting accumulated_over, or a table, gives to a sum whose file has none. The record's
 * time and lead are set. producers/tables.h has the values that the setting may have. */
int32_t tl_series_assumed_span(int64_t accumulated_over, const tl_field_record *record);

typedef struct {
    const tl_field_record *record;
    double weight;
} tl_series_term;

/* Finds the records that give the value at `time`. With a period, their weighted sum or their extreme covers
 * it. Of several forecasts it takes the latest that has run for least_lead. Returns their number, or 0. */
size_t tl_series_terms(const tl_field_series *series, int64_t time, int member, int64_t period,
                       int64_t least_lead, tl_series_term terms[TL_MAX_TERMS]);
