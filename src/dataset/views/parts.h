/* parts.h: what the parts of a combination must have in common. */
#pragma once
#include "dataset/views/combine.h"

typedef enum {
    TL_SAME_DATES = 1,
    TL_SAME_VARIABLES = 2,
    TL_SAME_MEMBERS = 4,
    TL_SAME_POINTS = 8,
    TL_SAME_ALL = 15
} tl_sameness;

/* Refuses parts that differ in their frequency, or in what the flags name. Returns false after an error. */
bool tl_parts_agree(tl_ctx *ctx, const tl_combination *c, unsigned sameness);
