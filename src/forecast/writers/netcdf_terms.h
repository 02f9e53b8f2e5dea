/* netcdf_terms.h: a variable in the words of the CF conventions. */
#pragma once
#include "dataset/variable.h"

typedef struct {
    const char *standard_name; /* "" unless both the parameter and fitting units are known */
    const char *long_name;
    const char *units;  /* as UDUNITS-2 spells them; "" if they are unknown, to it or at all */
    const char *method; /* over time, such as "mean" or "point"; "" if it is unknown */
    tl_level level;     /* TL_SINGLE_LEVEL if it has none, or one of an unknown kind */
} tl_cf_terms;

/* The variable comes from metadata.h. */
tl_cf_terms tl_cf_terms_of(tl_ctx *ctx, const tl_variable *variable);
