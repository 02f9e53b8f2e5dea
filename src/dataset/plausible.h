/* plausible.h: what is known of a variable by its name: the values that it can have, and how closely two
 * sound analyses of the same weather agree on it. */
#pragma once
#include "dataset/variable.h"

/* No quantity of the weather is this large, and most markers of missing values are. */
#define TL_ABSURD 1e15

typedef enum {
    TL_UNKNOWN_TEXTURE,
    TL_SYNOPTIC,     /* analyses agree on it in detail, as on pressure */
    TL_CONTINUOUS,   /* varies everywhere, also at scales that only a fine grid has */
    TL_INTERMITTENT, /* may be zero all over a region, and huge at one point */
    TL_MODEL_BOUND,  /* its size depends on the grid or the model, as that of convective rain does */
} tl_texture;

typedef struct {
    tl_texture texture;
    double factor; /* two analyses differ in its size by less than this */
    /* The rest is in the model's units. If the model's statistics do not tell those, `units` is "" and the
     * numbers are infinite. */
    const char *units;
    double lowest, highest;
    double bias; /* two analyses differ in their mean by less than this */
} tl_plausible;

tl_plausible tl_plausible_for(tl_ctx *ctx, const tl_variable *variable);

static inline bool tl_varies_everywhere(const tl_plausible *nature)
{
    return nature->texture == TL_SYNOPTIC || nature->texture == TL_CONTINUOUS;
}
