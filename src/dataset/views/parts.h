/* parts.h: the datasets that a combination lists, and what they must have in common. */
#pragma once
#include "dataset/views/view.h"

typedef struct {
    const char *key;       /* what the definition calls the combination, for messages */
    const tl_view **parts; /* `adjust` replaces them */
    size_t count;
    const json_t *options;       /* the mapping that lists the parts */
    const json_t *compatibility; /* the innermost check_variables_compatibility, or NULL */
} tl_combination;

/* Cuts the parts to their common dates or variables, as the option `adjust` says. If one part is only
 * described, all become so. Call it before the parts are combined. */
void tl_parts_adjust(tl_ctx *ctx, tl_combination *c);

typedef enum {
    TL_SAME_DATES = 1,
    TL_SAME_VARIABLES = 2,
    TL_SAME_MEMBERS = 4,
    TL_SAME_POINTS = 8,
    TL_SAME_ALL = 15
} tl_sameness;

/* Refuses parts that differ in their frequency, or in what the flags name. Returns false after an error. */
bool tl_parts_agree(tl_ctx *ctx, const tl_combination *c, unsigned sameness);
