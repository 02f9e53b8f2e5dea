/* scale.h: finds data whose numbers are not in the model's units, whatever it says of itself. */
#pragma once
#include "dataset/variable_map.h"

/* One variable of a model, as one dataset gives it. */
typedef struct {
    const tl_dataset *dataset;
    const tl_variable *variable;
    const tl_variable_map *map;
    tl_variable_map_rules rules;
} tl_mapped_variable;

/* The map must have a field. */
static inline const tl_field *tl_mapped_field(tl_mapped_variable mapped)
{
    return &mapped.dataset->fields[mapped.map->field];
}

/* The last remedy of a message, for data that is right after all. */
#define TL_IF_RIGHT "if the data is right, set data.check_statistics=false"

/* Compares the dataset's statistics with the model's. maps: [variable]. */
void tl_scale_check(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                    const tl_variable_map *maps, tl_variable_map_rules rules);
/* Returns the end of a message about values with the mean and standard deviation `found`, where `expected`
 * are right: the likely cause, and the settings that mend it. */
const char *tl_scale_explain(tl_ctx *ctx, tl_mapped_variable mapped, tl_statistics found,
                             tl_statistics expected);
/* Whether a setting gives the field the factor x1, by which the user answers for its scale. */
bool tl_scale_is_vouched_for(const tl_field *field);
