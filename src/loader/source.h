/* source.h: a model's variables on a grid, date by date. A state is [point, variable] of one date,
 * normalised.
 */
#pragma once
#include "base/date.h"
#include "checks/collocation.h"
#include "loader/date_log.h"

/* The points of one dataset that a state has. */
typedef struct {
    size_t count;
    const int32_t *index;  /* [count], in the dataset */
    const int32_t *row;    /* [count], in the state */
    const bool *stretches; /* [stretch of the dataset's points]: true if it holds one of them */
                           /* Of the rows, those outside a limited area's output mask. */
    size_t n_boundary;
    const int32_t *boundary_rows;
} tl_selected_points;

/* A NaN in an input makes its date missing, is an error, or becomes the variable's mean. */
typedef enum { TL_SKIP_NAN, TL_REFUSE_NAN, TL_FILL_NAN } tl_nan_inputs;

/* What becomes of bad data. */
typedef struct {
    tl_nan_inputs nan_inputs;
    bool any_values;     /* only NaN and absurd values damage a date */
    double max_damaged;  /* the share of the dates that may be damaged */
    double min_coverage; /* the share of a period's samples that the data has to give */
} tl_data_policy;

typedef struct {
    const tl_cutout *grid;
    const tl_variables *variables;
    int64_t timestep;
    int input_times;
    tl_data_policy policy;
    bool fill_targets; /* a variable's own fill replaces NaN in targets too */
    bool marks_gaps;   /* an input has its tl_variable_gap_mark only where it was missing */
    const tl_variable_map *maps[TL_PARTS]; /* [variable]: how each dataset gives it */
    tl_selected_points selected[TL_PARTS];
    int readers; /* the threads that may read it ahead; 0 counts as 1 */

    /* tl_source_connect sets the rest, for screening. */
    const tl_limits *limits[TL_PARTS];      /* [variable] */
    const uint32_t *place_hashes[TL_PARTS]; /* [point of the dataset], for checksums */
    const tl_overlap *overlap;              /* NULL unless region and globe are compared */
    const double *usual_distances;          /* [variable] between region and globe; 0 allows any */
    tl_date_log *date_log;                  /* of the global dataset's dates */
} tl_source;

/* Makes the variable maps that the source does not have yet, and refuses datasets that do not fit the model
 * or each other. */
void tl_source_connect(tl_ctx *ctx, tl_source *source, tl_variable_map_rules rules);
/* The limits that the policy sets for a field that gives the variable. tl_screen_limits explains `part`. */
tl_limits tl_source_limits(tl_ctx *ctx, const tl_source *source, const tl_variable *variable,
                           const tl_field *field, int part);
/* Has states hold these points of the grid, or the first `count` if `points` is NULL. */
void tl_source_select(tl_ctx *ctx, tl_source *source, const int32_t *points, size_t count);

/* The number of points in a state. */
static inline int64_t tl_source_rows(const tl_source *source)
{
    return (int64_t)(source->selected[TL_REGION].count + source->selected[TL_GLOBE].count);
}

/* NULL for the region of a global model. */
static inline const tl_dataset *tl_source_dataset(const tl_source *source, int part)
{
    return source->grid->parts[part].dataset;
}

/* Dates */

/* A sample is named by its time, which is that of its latest input. It has input_times + steps states. */
typedef struct {
    int64_t *times;
    size_t count;
    int steps;
} tl_samples;

/* The samples whose states all lie in the period and exist in every dataset. None touches the `excluded`
 * period, which may be NULL. Checks the files of their dates. `key` names the period in messages. */
tl_samples tl_source_samples(tl_ctx *ctx, const tl_source *source, tl_period period,
                             const tl_period *excluded, int steps, const char *key);
/* Whether the part's dataset has the date, and the earlier ones that its sums need. With TL_PARTS, whether
 * all datasets do. */
bool tl_source_has(const tl_source *source, int part, int64_t time);
/* Fails unless every dataset has the date. */
void tl_source_require(tl_ctx *ctx, const tl_source *source, int64_t time);
/* A text for messages, with the first and last date and the spacing of each dataset. */
const char *tl_source_dates_text(tl_ctx *ctx, const tl_source *source);

/* Damage */

/* Says which dataset has what damage. */
const char *tl_source_describe_damage(tl_ctx *ctx, const tl_source *source, const tl_damage *damage);
/* The setting under which such a date is accepted, as the end of a list of remedies; "" if there is none. */
const char *tl_source_damage_remedy(const tl_damage *damage);
/* Fails, and names the remedies. `extent` says how many more dates are like that, and may be NULL. */
void tl_source_refuse_damage(tl_ctx *ctx, const tl_source *source, const tl_damage *damage,
                             const char *extent);

/* Reading */

/* The bytes of scratch memory that each of the functions below needs. */
size_t tl_source_scratch_bytes(const tl_source *source);
/* Reads a state. Damage in its first n_inputs variables is an error, and the others may be NaN. */
void tl_source_read(tl_ctx *ctx, const tl_source *source, int64_t time, int n_inputs, float *state,
                    void *scratch);
/* Reads only the forcings, at the points of one dataset. Stored forcings are those of `time`, which the
 * dataset must have, and computed ones are those of `computed_time`. */
void tl_source_read_forcings(tl_ctx *ctx, const tl_source *source, int part, int64_t time,
                             int64_t computed_time, float *state, void *scratch);
/* Reads the state at the reading's time, and screens all variables. Damage is no error: it goes into the
 * reading, and the state is then zero. If `state` is NULL, it only screens. */
void tl_source_read_screened(tl_ctx *ctx, const tl_source *source, tl_reading *reading, int n_inputs,
                             float *state, void *scratch);
/* Reads and screens whole fields of one dataset, into the scratch memory. Fields that the model does not take
 * are undefined. */
tl_screened_fields tl_source_read_fields(tl_ctx *ctx, const tl_source *source, int part, int64_t time,
                                         void *scratch);
