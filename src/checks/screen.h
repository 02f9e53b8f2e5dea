/* screen.h: whether a field of one date can be weather. docs/checks.md has the rules. */
#pragma once
#include "checks/field_summary.h"
#include "dataset/cutout.h"
#include "dataset/plausible.h"

/* The comments say what `value` and `expected` of a tl_damage hold. */
typedef enum {
    TL_NO_DAMAGE,
    TL_HAS_NAN,    /* an input has NaN, and nothing fills it in */
    TL_EMPTY,      /* the field is all NaN, where other dates have values */
    TL_IMPOSSIBLE, /* `value` is beyond the physical limit `expected` */
    TL_OUTLYING,   /* `value` is beyond the limit `expected`, which comes from statistics */
    TL_CONSTANT,   /* the field is `value` everywhere */
    TL_ZEROED,     /* it is zero at the share `value` of the points, and on other dates at `expected` */
    TL_ODD_MEAN,   /* its mean is `value`, and on other dates `expected` */
    TL_ODD_SPREAD, /* its standard deviation is `value`, and on other dates `expected` */
    TL_DISAGREES,  /* region and globe differ by `value`, and on other dates by up to `expected` */
} tl_damage_kind;

typedef struct {
    tl_damage_kind kind;
    int part, variable;
    int64_t time; /* of the field, which may be a term of a later state's sum */
    double value, expected;
} tl_damage;

/* What one variable of one dataset is held to. */
typedef struct {
    tl_plausible plausible; /* has the physical limits */
    double lowest, highest; /* the limits that come from statistics */
    double mean, stdev;     /* of the model */
    tl_typical typical;
    bool global;      /* the field covers the globe with enough points for its statistics to be steady */
    bool must_vary;   /* from place to place */
    bool refuses_nan; /* it is an input that nothing fills in */
    bool needs_value; /* it is an input whose gaps an imputer fills in, so it may not be all gaps */
} tl_limits;

/* Limits that only absurd values are beyond. */
tl_limits tl_screen_loose_limits(const tl_variable *variable);
/* Limits from what is plausible for the variable, the model's statistics and what is typical of the field.
 * `part` is TL_GLOBE for a field that is known to cover the globe, and else TL_REGION. */
tl_limits tl_screen_limits(tl_ctx *ctx, const tl_variable *variable, const tl_field *field, int part);

/* Screens field: [count], and sets the kind of damage and its numbers. A single bad value counts only at a
 * point of the part, or anywhere if `part` is NULL. */
tl_damage tl_screen_field(const tl_limits *limits, const tl_field_summary *summary, const float *field,
                          size_t count, const tl_part *part);
/* Screens only the single values at the points index: [count]. */
tl_damage tl_screen_points(const tl_limits *limits, const float *field, const int32_t *index, size_t count);
/* Says what the dataset has, such as "msl = 0 at 2024-03-01T06:00:00, which is impossible (the limit is
 * 80000)". */
const char *tl_screen_describe(tl_ctx *ctx, const tl_damage *damage, const char *variable);
