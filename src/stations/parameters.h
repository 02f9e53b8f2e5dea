/* parameters.h: what stations report: its names and units, and the values that it can have. */
#pragma once
#include "formats/short_names.h"

/* Values are in these units if the ninth decile of those that are not zero lies from `low` to `high`. */
typedef struct {
    const char *units;
    double low, high;
} tl_units_sign;

typedef enum { TL_UNCORRECTED, TL_BY_LAPSE_RATE, TL_BY_WEIGHT_OF_AIR } tl_height_correction;

typedef struct {
    const char *name, *units; /* ECMWF's. All numbers here are in these units */
    const char *aliases;      /* in lower case, beside those of formats/short_names.h */
    const char *vobs, *harp;  /* its names there, or NULL */
    const char *harp_units;   /* vobs files have the same */
    double lowest, highest;   /* of possible values */
    double gross;             /* a report nearer than this to a forecast is never a gross error; 0 for any */
    tl_units_sign signs[2];   /* without any, the values do not tell the units */
    bool has_period;
    tl_process process;
    tl_height_correction correction;
} tl_station_parameter;

/* These return NULL for a name that they do not know. */
const tl_station_parameter *tl_station_parameter_named(const char *name);
const tl_station_parameter *tl_station_parameter_of_alias(const char *alias);
const tl_station_parameter *tl_station_parameter_of_vobs(const char *name);
const tl_station_parameter *tl_station_parameter_of_harp(const char *name);

/* Whether the value can be weather. `period` is in seconds, and 0 if there is none or it is unknown. */
bool tl_station_parameter_allows(const tl_station_parameter *parameter, double value, int64_t period);
/* Whether the number is one that tables use for a missing value, such as -99 or 9999. */
bool tl_is_missing_code(float value);
