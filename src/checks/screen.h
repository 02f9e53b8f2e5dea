/* screen.h: whether a field of one date can be weather. docs/checks.md has the rules. */
#pragma once
#include "checks/typical.h"
#include "dataset/cutout.h"
#include "dataset/plausible.h"

typedef enum {
    TL_SOUND,
    TL_HAS_NAN,
    TL_EMPTY,      /* all NaN, where other dates have values */
    TL_IMPOSSIBLE, /* `value` is beyond the limit `expected` */
    TL_OUTLYING,   /* the same, where the limit comes from statistics */
    TL_CONSTANT,   /* it is `value` everywhere */
    TL_ZEROED,     /* at the share `value` of the points, where other dates have the share `expected` */
    TL_ODD_MEAN,   /* `value`, where other dates have `expected` */
    TL_ODD_SPREAD, /* the same of the deviation */
    TL_DISAGREES,  /* region and globe differ by `value`, and on other dates by `expected` */
} tl_flaw;

typedef struct {
    tl_flaw flaw;
    int part, variable;
    int64_t time; /* of the field, which may be a term of a later state's sum */
    double value, expected;
} tl_damage;

/* What one variable of one dataset is held to. */
typedef struct {
    tl_plausible nature;
    double lowest, highest; /* by statistics */
    double mean, stdev;     /* of the model */
    tl_typical typical;
    bool global;      /* the field covers the globe with enough points for its statistics to be steady */
    bool must_vary;   /* from place to place */
    bool refuses_nan; /* it is an input that nothing fills in */
    bool needs_value; /* it is an input whose gaps an imputer fills in */
} tl_limits;

/* By the variable's nature, the model's statistics and what is typical of the field. Without `weather`, only
 * absurd values are beyond the limits. */
tl_limits tl_limits_of(tl_ctx *ctx, const tl_variable *variable, const tl_field *field, bool global,
                       bool weather);
/* Sets the flaw and its numbers. A single value counts only at a point of the part, or anywhere if that is
 * NULL.
 */
tl_damage tl_screen_field(const tl_limits *limits, const tl_digest *digest, const float *field, size_t count,
                          const tl_part *part);
/* The same for the single values at these points, and for nothing else. */
tl_damage tl_screen_points(const tl_limits *limits, const float *field, const int32_t *index, size_t count);
/* What the dataset has, such as "msl = 0 at 2024-03-01T06:00:00, below the possible 80000". */
const char *tl_damage_words(tl_ctx *ctx, const tl_damage *damage, const char *variable);
