/* variable_map.h: how a dataset gives each variable of a model. */
#pragma once
#include "dataset/forcings.h"
#include "dataset/variable.h"

typedef struct {
    int field;           /* its index in the dataset, or -1 */
    int terms;           /* how many dates make one value: the date itself, and earlier ones for a sum */
    int64_t period;      /* the seconds between those dates */
    tl_forcing *compute; /* the formula that stands in for a field, or NULL */
    bool masked;         /* the dataset lacks the variable, and is allowed to */
} tl_variable_map;

/* The variable at one point of the dataset. fields: [field, point] of one date. Returns NaN if the map has
 * neither a field nor a formula. */
static inline float tl_variable_map_value(const tl_dataset *dataset, const tl_variable_map *map,
                                          const tl_moment *moment, const float *fields, int32_t point)
{
    if (map->field >= 0)
        return fields[(size_t)map->field * dataset->n_points + (size_t)point];
    if (!map->compute)
        return NAN;
    return (float)map->compute(moment, TL_RADIANS(dataset->latitudes[point]),
                               TL_RADIANS(dataset->longitudes[point]));
}

typedef struct {
    int64_t timestep;        /* of the model, in seconds */
    int64_t unstated_period; /* of accumulations, where a dataset finer than the step does not say; or 0 */
    const json_t *may_lack;  /* the names of the variables that a region need not have */
    bool global;             /* the dataset is the global one */
    bool any_statistics;     /* values far from the model's are no error */
    bool inputs_only;        /* diagnostic variables are not read */
    const char *domain;      /* the region's name, for messages */
    const tl_dataset *globe; /* for a region: its global dataset, which has been mapped before; else NULL */
} tl_variable_map_rules;

/* The index of the variable's field, by its name or else by its former name. A height stands in for a
 * geopotential. Returns -1 if there is none. */
int tl_variable_map_find_field(const tl_dataset *dataset, const tl_variable *variable);
/* Maps one variable as tl_variable_maps_new does, but one that is lacking is no error. */
tl_variable_map tl_variable_map_new(tl_ctx *ctx, const tl_dataset *dataset, const tl_variable *variable,
                                    tl_variable_map_rules rules);
/* Returns [variable]. Checks that the fields are said to mean what the model expects, has the dataset give
 * them in the model's units, and notes what is converted, computed, summed or masked. */
tl_variable_map *tl_variable_maps_new(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                                      tl_variable_map_rules rules);
/* The key of the setting that overrides the field's units, for messages. */
const char *tl_variable_map_units_key(tl_ctx *ctx, tl_variable_map_rules rules, const tl_field *field);
