/* scale.h: data whose numbers are not in the model's units, whatever it says of itself. */
#pragma once
#include "dataset/variable_map.h"

/* One variable of one dataset. */
typedef struct {
    const tl_dataset *dataset;
    const tl_variable *variable;
    const tl_variable_map *feed;
    tl_variable_map_rules rules;
} tl_suspect;

/* The likely cause of values that have this mean and deviation where the others are expected, and the
 * settings that mend it: the end of a message. */
const char *tl_explain_scale(tl_ctx *ctx, tl_suspect suspect, tl_statistics found, tl_statistics expected);
/* The remedy that is left if the data is right after all. */
#define TL_IF_RIGHT "if the data is right, set data.check_statistics=false"
/* Compares the dataset's statistics with the model's. */
void tl_check_statistics(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                         const tl_variable_map *feeds, tl_variable_map_rules rules);
/* Whether a setting gives the factor to the model's units, so that the user answers for the scale. */
bool tl_is_vouched_for(const tl_field *field);
