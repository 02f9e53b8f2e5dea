/* variable_map.h: how a dataset gives each variable of a model. */
#pragma once
#include "dataset/forcings.h"
#include "dataset/variable.h"

typedef struct {
    int field;           /* in the dataset, or -1 */
    int terms;           /* fields that make one value: the date's own, and earlier ones */
    int64_t period;      /* between them */
    tl_forcing *compute; /* in place of a field, or NULL */
    bool masked;         /* the dataset lacks it, and may */
} tl_variable_map;

/* At a point of the dataset, from all its `fields` of one date. NaN if the feed has neither field nor
 * formula. */
static inline float tl_variable_map_value(const tl_dataset *dataset, const tl_variable_map *feed,
                                          const tl_moment *moment, const float *fields, int32_t point)
{
    if (feed->field >= 0)
        return fields[(size_t)feed->field * dataset->n_points + (size_t)point];
    return feed->compute ? (float)feed->compute(moment, TL_RADIANS(dataset->latitudes[point]),
                                                TL_RADIANS(dataset->longitudes[point]))
                         : NAN;
}

typedef struct {
    int64_t timestep;
    int64_t unstated_period; /* of accumulations, where a dataset finer than the step does not say; or 0 */
    const json_t *may_lack;  /* names */
    bool global;
    bool any_statistics;     /* values far from the model's are no error */
    bool inputs_only;        /* diagnostics are not read */
    const char *domain;      /* the region's name, for messages */
    const tl_dataset *globe; /* of a region, once that has its feeds; else NULL */
} tl_variable_map_rules;

/* The variable's field, by its name or else its former one; for a geopotential, else the height. -1 if there
 * is none. */
int tl_field_of(const tl_dataset *dataset, const tl_variable *variable);
/* [variable]. Checks that the values are said to mean what the model expects, has the dataset give them in
 * the model's units, and notes what is converted, computed, summed or masked. */
tl_variable_map *tl_variable_maps_new(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                                      tl_variable_map_rules rules);
/* The setting that states the field's units. */
const char *tl_units_key(tl_ctx *ctx, tl_variable_map_rules rules, const tl_field *field);
/* Whether the variable is an accumulation, or a mean or an extreme over a period. */
bool tl_has_period(const char *name, tl_meaning meaning);
/* The statistics of the field once it covers `period`; a sum's deviation is an upper bound. */
tl_statistics tl_statistics_over(const tl_field *field, int64_t own_period, int64_t period);
