/* quantity.h: what is scored or summarised: a model's outputs, and the speeds of its winds near the ground.
 */
#pragma once
#include "base/lists.h"
#include "dataset/variable.h"

typedef struct {
    const char *name, *units;
    const tl_variable *parts[2];       /* one output, or the two components of a speed */
    double thresholds[TL_MAX_NUMBERS]; /* rising. An event is a value of at least that */
    int n_thresholds;
    double millimetre; /* in the units of precipitation; 0 for anything else */
    int level;         /* hPa, or -1 */
} tl_quantity;

typedef struct {
    tl_quantity *items;
    int count;
} tl_quantities;

/* `chosen` are names and `thresholds` are named numbers, as typed; NULL gives all, and the usual thresholds
 * of precipitation and wind. */
tl_quantities tl_quantities_new(tl_ctx *ctx, const tl_variables *variables, const char *chosen,
                                const char *thresholds);
/* The output that is the same as another model's variable, by their names or former names; or -1. */
int tl_same_output(const tl_variables *variables, const tl_variable *other);
