/* bounds.h: Anemoi's boundings of outputs, as one table for import and export. */
#pragma once
#include "checkpoint/anemoi/import.h"

typedef enum {
    TL_ABOVE_ZERO,    /* in normalised units */
    TL_ABOVE_MINIMUM, /* each variable has its own min_val, in physical units */
    TL_IN_INTERVAL,   /* from min_val to max_val, in normalised units */
    TL_FRACTION,      /* the same, and then times the output total_var */
} tl_bounding_form;

typedef struct {
    const char *class; /* in anemoi.models.layers.bounding */
    tl_bounding_form form;
    bool leaky;
} tl_bounding;

/* NULL if tlkit does not know the class. */
const tl_bounding *tl_bounds_named(const char *class);
/* The bounding that does what the bound does, or NULL if Anemoi has none. */
const tl_bounding *tl_bounds_like(const tl_named_bound *bound);
/* All classes, parted by spaces. */
const char *tl_bounds_classes(tl_ctx *ctx);
/* Those of the config's model.bounding. */
tl_named_bounds tl_bounds_import(tl_ctx *ctx, const tl_import *import);
