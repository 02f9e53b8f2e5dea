/* field.h: one variable of a dataset: what its values mean, and what they are like. */
#pragma once
#include "base/json.h"
#include "formats/short_names.h"
#include "formats/units.h"

#include <math.h>

typedef struct {
    double mean, stdev, minimum, maximum;
} tl_statistics;

/* The statistics of no values. */
#define TL_NO_STATISTICS ((tl_statistics){.mean = NAN, .stdev = NAN, .minimum = NAN, .maximum = NAN})
#define TL_SAME_UNITS ((tl_conversion){.scale = 1, .offset = 0})

/* What a variable's values mean. */
typedef struct {
    const char *units;      /* "" if unknown */
    int64_t period;         /* of an accumulation or other processing, in seconds; 0 if none or unknown */
    tl_process process;     /* what was done over that period: a sum, a mean or an extreme */
    const char *level_type; /* MARS's levtype, such as "pl", "ml" or "sfc"; NULL if it is not stated */
} tl_meaning;

/* Reads an entry of Anemoi's variables_metadata, which may be NULL. The result borrows its texts. */
tl_meaning tl_meaning_of(const json_t *metadata);
/* Whether the variable is an accumulation, or a mean or an extreme over a period. */
bool tl_meaning_has_period(const char *name, tl_meaning meaning);

/* What a field is like on most dates. The numbers are medians over a sample of dates, so that a few damaged
 * dates do not move them. */
typedef struct {
    size_t dates, points;                 /* in the sample. With no dates, the numbers are NaN */
    bool empty;                           /* the field has no value on any date of the sample */
    double mean, stdev, minimum, maximum; /* over the points of one date */
    double zeros;                         /* the share of a date's points at which the field is zero */
    double mean_spread;                   /* how much the mean varies from date to date */
    bool steady;                          /* the mean is the same on most dates, as that of the terrain is */
} tl_typical;

typedef struct {
    const char *name;
    tl_meaning meaning;
    tl_statistics statistics;
    tl_typical typical;         /* zeroed until checks/typical.h has measured it */
    const char *units_override; /* the units or the factor that a setting gives it, or NULL */
    bool forcing;               /* it is marked as computed, or as constant in time */
    bool period_unknown;        /* its period is unknown, and need not be the gap between dates */
    const json_t *aliases;      /* the names that its files had for it; may be NULL */
    const json_t *former_names; /* those that it has without the producers' tables; may be NULL */
    const char *former_units;   /* those that a table has corrected, or NULL */
    tl_saturation saturation;   /* of a relative humidity */
    const char *derivation;     /* the fields that it is computed from as it is read, in words; or NULL */
    bool rescaled;              /* a definition has rescaled it, so it is in the model's units already */
    bool in_use;                /* a model reads it in the present units, so they may not change again */
    bool converted;             /* the present units are not the stored ones */
    tl_conversion conversion;   /* from the stored units to the present ones */
} tl_field;

/* The field that the attributes of an Anemoi dataset describe under this name, without statistics. */
tl_field tl_field_named(const json_t *attributes, const char *name);
tl_statistics tl_field_convert_statistics(tl_statistics statistics, tl_conversion conversion);
/* Converts the field's statistics, and all values that are read of it from here on. */
void tl_field_rescale(tl_field *field, tl_conversion conversion);
/* The statistics that the field has once it covers `period` in place of `own_period`. For a sum, the standard
 * deviation is an upper bound. */
tl_statistics tl_field_statistics_over(const tl_field *field, int64_t own_period, int64_t period);
