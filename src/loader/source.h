/* source.h: a model's variables on a grid, date by date. */
#pragma once
#include "base/date.h"
#include "checks/overlap.h"
#include "checks/screen.h"

/* The points of a dataset that a state has. */
typedef struct {
    size_t count;
    const int32_t *index;  /* in the dataset */
    const int32_t *row;    /* in the state */
    const bool *stretches; /* [stretch of the dataset's points]: it has one of them */
} tl_picks;

/* A NaN input makes its date missing, is an error, or becomes the variable's mean. */
typedef enum { TL_SKIP_NAN, TL_REFUSE_NAN, TL_FILL_NAN } tl_nan_inputs;

/* What becomes of bad data. */
typedef struct {
    tl_nan_inputs nan_inputs;
    bool any_values;     /* only NaN and absurd values damage a date */
    double max_damaged;  /* the share of the dates that may be */
    double min_coverage; /* the share of a period's samples that the data has to give */
} tl_data_policy;

typedef struct tl_ledger tl_ledger;

typedef struct {
    const tl_cutout *grid;
    const tl_variables *variables;
    int64_t timestep;
    int input_times;
    tl_data_policy policy;
    bool fill_targets;                      /* a variable's own fill replaces NaN in targets too */
    const tl_variable_map *feeds[TL_PARTS]; /* [variable] of each dataset */
    tl_picks picks[TL_PARTS];
    int readers; /* threads that may read it ahead; 0 counts as 1 */

    /* For screening. */
    const tl_limits *limits[TL_PARTS]; /* [variable] */
    const uint32_t *keys[TL_PARTS];    /* [point of the dataset] */
    const tl_overlap *overlap;         /* NULL unless region and globe are compared */
    const double *distances;           /* [variable]: how far they may differ on a date; 0 for any amount */
    tl_ledger *ledger;
} tl_source;

/* Finds the feeds that it does not have yet, and refuses data that does not fit the model or each other. */
void tl_source_connect(tl_ctx *ctx, tl_source *source, tl_variable_map_rules rules);

/* Makes a state of these points of the grid, or of all if `points` is NULL. */
void tl_source_select(tl_ctx *ctx, tl_source *source, const int32_t *points, size_t count);

static inline int64_t tl_source_rows(const tl_source *source)
{
    return (int64_t)(source->picks[TL_REGION].count + source->picks[TL_GLOBE].count);
}

/* A sample is named by its time, which is that of its latest input. It has input_times + steps states. */
typedef struct {
    int64_t *times;
    size_t count;
    int steps;
} tl_samples;

/* The samples whose states all lie in the period and exist in every dataset. `excluded` may be NULL; no
 * sample touches it. Checks the files of their dates. `key` names the period in messages. */
tl_samples tl_source_samples(tl_ctx *ctx, const tl_source *source, tl_period period,
                             const tl_period *excluded, int steps, const char *key);
/* Whether the part's dataset has the date or, with TL_PARTS, whether all do. */
bool tl_source_has(const tl_source *source, int part, int64_t time);
/* Fails unless every dataset has the date. */
void tl_source_require(tl_ctx *ctx, const tl_source *source, int64_t time);

/* Its first and last date and their spacing, for messages. */
const char *tl_describe_dates(tl_ctx *ctx, const tl_dataset *dataset);

/* state: [point, variable], normalised. The first n_inputs variables must be sound; others may be NaN. */
void tl_source_read(tl_ctx *ctx, const tl_source *source, int64_t time, int n_inputs, float *state,
                    void *room);
/* The same for only the forcings, at the points of one dataset, which has the date. What is computed is that
 * of `clock`. */
void tl_source_read_forcings(tl_ctx *ctx, const tl_source *source, int part, int64_t time, int64_t clock,
                             float *state, void *room);

/* Ranks that read the same date share out its variables. Each screens the whole fields of its own, and of the
 * others only the values at its points, which is all that it decodes of them. Zeroed, it is one rank alone.
 */
typedef struct {
    int index, count;
} tl_screener;

/* What reading a state has shown. The caller sets the time and the screener, and zeroes the rest. */
typedef struct {
    int64_t time;
    bool made; /* screening has run */
    uint32_t checksums[TL_PARTS];
    tl_damage damage;    /* the first that was found */
    int passed;          /* checks before that, the skipped ones of other screeners included */
    double *with_values; /* if given, [part, variable] gains 1 where the field is not all NaN */
    tl_screener screener;
} tl_reading;

/* As tl_source_read, but screens all variables, and damage is no error: the state is then zero. Without a
 * state, it only screens. */
void tl_source_read_screened(tl_ctx *ctx, const tl_source *source, tl_reading *reading, int n_inputs,
                             float *state, void *room);
/* Adds another screener's reading of the date. With all of them, it is the reading that one rank would make.
 */
void tl_reading_join(tl_reading *reading, const tl_reading *other);
/* [field, point] of one dataset, in the room, screened and with sums over the model's periods. Fields that
 * the model does not take are undefined. */
const float *tl_source_fetch(tl_ctx *ctx, const tl_source *source, int part, tl_reading *reading, void *room);
/* The bytes of room that they all need. */
size_t tl_source_room(const tl_source *source);
