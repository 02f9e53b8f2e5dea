/* plausible.h: what is known of a variable by its name: the values that it can have, and how closely two
 * correct analyses of the same weather agree on it. */
#pragma once
#include "dataset/variable.h"

/* No quantity of the weather is this large, and most markers of missing values are. */
#define TL_ABSURD 1e15

/* How a variable behaves in space. */
typedef enum {
    TL_UNKNOWN_BEHAVIOUR,
    TL_SYNOPTIC,        /* analyses agree on it in detail, as on pressure */
    TL_CONTINUOUS,      /* it varies everywhere, also at scales that only a fine grid has */
    TL_INTERMITTENT,    /* it may be zero all over a region, and huge at one point */
    TL_MODEL_DEPENDENT, /* its size depends on the grid or the model, as that of convective rain does */
} tl_behaviour;

typedef struct {
    tl_behaviour behaviour;
    double factor; /* two analyses differ in its size by less than this factor */
    /* The rest is in the model's units. If the model's statistics do not tell those, `units` is "" and the
     * numbers are infinite. */
    const char *units;
    double lowest, highest; /* the limits of possible values */
    double bias;            /* two analyses differ in their mean by less than this */
} tl_plausible;

tl_plausible tl_plausible_for(tl_ctx *ctx, const tl_variable *variable);

static inline bool tl_plausible_varies_everywhere(const tl_plausible *plausible)
{
    return plausible->behaviour == TL_SYNOPTIC || plausible->behaviour == TL_CONTINUOUS;
}
