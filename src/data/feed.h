/* feed.h: how a dataset gives each variable of a model. */
#pragma once
#include "data/forcing.h"
#include "data/variable.h"

typedef struct {
    int field;           /* in the dataset, or -1 */
    int terms;           /* fields that make one value: the date's own, and earlier ones */
    int64_t period;      /* between them */
    tl_forcing *compute; /* in place of a field, or NULL */
    bool masked;         /* the dataset lacks it, and may */
} tl_feed;

typedef struct {
    int64_t timestep;
    int64_t unstated_period; /* of accumulations, where a dataset finer than the step does not say; or 0 */
    const json_t *may_lack;  /* names */
    bool global;
    bool any_statistics; /* values far from the model's are no error */
    bool inputs_only;    /* diagnostics are not read */
} tl_feed_rules;

/* The variable's field, by its name or else its former one; for a geopotential, else the height. -1 if there
 * is none. */
int tl_field_of(const tl_dataset *dataset, const tl_variable *variable);
/* [variable]. Checks that the values mean what the model expects, has the dataset give them in the model's
 * units, and notes what is converted, computed, summed, masked or far from the model's statistics. */
tl_feed *tl_feeds_new(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                      tl_feed_rules rules);
/* Whether the variable is an accumulation, or a mean or an extreme over a period. */
bool tl_has_period(const char *name, tl_meaning meaning);
/* The statistics of the field once it covers `period`; a sum's deviation is an upper bound. */
tl_statistics tl_statistics_over(const tl_field *field, int64_t own_period, int64_t period);
