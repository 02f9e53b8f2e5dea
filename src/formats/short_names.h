/* short_names.h: ECMWF's short names, and what they say of a variable. */
#pragma once
#include "base/text.h"

/* A value over a period is made of at most TL_MAX_TERMS fields. */
enum { TL_MAX_VARIABLES = 4096, TL_MAX_TERMS = 288 };

typedef enum { TL_SUM, TL_MEAN, TL_MAXIMUM, TL_MINIMUM, TL_OTHER_PROCESS } tl_process;
/* Anemoi's names for these ways of making one value of a period. */
extern const char *const tl_process_names[TL_OTHER_PROCESS + 1];

/* What a relative humidity refers to below freezing. The mixed phase turns from water to ice between 0 and
 * -23 degrees Celsius. */
typedef enum { TL_UNSTATED_SATURATION, TL_OVER_WATER, TL_OVER_MIXED_PHASE, TL_OVER_ICE } tl_saturation;
extern const char *const tl_saturation_names[TL_OVER_ICE + 1];
/* The saturation with one of those names, and otherwise TL_UNSTATED_SATURATION. */
tl_saturation tl_saturation_named(const char *name);

typedef enum {
    TL_SINGLE_LEVEL,
    TL_PRESSURE_LEVEL,
    TL_HEIGHT_LEVEL,
    TL_MODEL_LEVEL,
    TL_OTHER_LEVEL
} tl_level_kind;

typedef struct {
    tl_level_kind kind;
    double value;      /* in hPa, in metres above ground, or a model level's number */
    const char *label; /* of another kind of level; of a single one "surface", "sea" or NULL */
} tl_level;

/* Names a parameter at a level: t is "2t" at 2 m, and "t_850" at 850 hPa. If other levels could give the same
 * name, `detail` becomes a word that tells them apart, such as "ml" or "80m"; otherwise it becomes "". */
const char *tl_short_name(tl_ctx *ctx, const char *parameter, tl_level level, const char **detail);
/* Returns the "t" of "t_850". `level`, which may be NULL, becomes 850, or -1 if the name has none. */
const char *tl_parameter_of(tl_ctx *ctx, const char *name, int *level);
/* Returns the length of the parameter in a name, which is 1 for "t_850". `level` becomes 850, or -1 if the
 * name has none. */
int tl_split_level(const char *name, int *level);
/* The name of the vector's other component, or NULL if it is no component. */
const char *tl_other_component(tl_ctx *ctx, const char *name, bool *northward);

/* Whether it is the short name of one of the common parameters. */
bool tl_is_parameter(const char *name);
/* Whether the parameter exists at any level, so that its name needs one. */
bool tl_is_upper_air(const char *parameter);
/* Whether the parameter is known to describe an instant, as a temperature or a wind does. */
bool tl_is_state(const char *parameter);
/* Whether it is an amount of water, as a depth or as a mass per area. */
bool tl_is_water(const char *name);
bool tl_is_precipitation(const char *name);
bool tl_is_accumulation(const char *name);
/* Whether it is a property of the ground, which does not change with time. */
bool tl_is_static(const char *name);
/* ECMWF's units for the parameter, or "". */
const char *tl_usual_units(const char *parameter);
