/* source.h: a model's variables on a grid, date by date. */
#pragma once
#include "base/date.h"
#include "data/feed.h"
#include "data/grid.h"

/* The points of a dataset that a state has. */
typedef struct {
    size_t count;
    const int32_t *index; /* in the dataset */
    const int32_t *row;   /* in the state */
} tl_picks;

typedef struct {
    const tl_grid *grid;
    const tl_variables *variables;
    int64_t timestep;
    int input_times;
    bool fill_inputs;               /* a NaN input becomes the variable's mean, where it would be an error */
    bool fill_targets;              /* a variable's own fill replaces NaN in targets too */
    const tl_feed *feeds[TL_PARTS]; /* [variable] of each dataset */
    tl_picks picks[TL_PARTS];
} tl_source;

/* Finds the feeds that it does not have yet. */
void tl_source_connect(tl_ctx *ctx, tl_source *source, tl_feed_rules rules);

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

/* state: [point, variable], normalised. The first n_inputs variables must be finite; others may be NaN. */
void tl_source_read(tl_ctx *ctx, const tl_source *source, int64_t time, int n_inputs, float *state,
                    void *room);
/* The same for the points of one dataset, which has the date. What is computed is that of `clock`. */
void tl_source_read_part(tl_ctx *ctx, const tl_source *source, int part, int64_t time, int64_t clock,
                         int n_inputs, float *state, void *room);
/* The bytes of room that they need. */
size_t tl_source_room(const tl_source *source);
