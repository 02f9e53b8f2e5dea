/* scalers.h: what Anemoi's scalers make of the weights of one part of its loss. */
#pragma once
#include "checkpoint/anemoi/loss_parts.h"

/* The model's variables, in the order of the dataset. */
typedef struct {
    const json_t *metadata; /* by name */
    tl_variable *items;
    size_t count;
} tl_scaled_variables;

typedef struct {
    double *weights;         /* [variable] */
    double factor;           /* on the whole part */
    int tendency_power;      /* of stdev over the tendencies' stdev, which is not in the weights */
    bool is_general;         /* it has a scaler with a weight for each parameter */
    bool masks_imputed;      /* it leaves out what an imputer has filled in */
    const json_t *nodes;     /* the settings of the points' weights, or NULL if it has none */
    const char *node_scaler; /* the path of some scaler of the points, or NULL */
    tl_loss_points points;   /* to which a mask confines it */
} tl_scaling;

tl_scaling tl_scalers_read(tl_ctx *ctx, const tl_import *import, const tl_anemoi_part *part,
                           tl_scaled_variables variables);
/* Gives the graph the weights that these settings state; they may be NULL. */
void tl_scalers_weigh_points(tl_ctx *ctx, const tl_import *import, const json_t *nodes);
/* Gives the prognostic variables the ratios that the file has. Returns false if the file shows that its
 * dataset had no statistics of tendencies, so that Anemoi's scalers did nothing. */
bool tl_scalers_read_tendencies(tl_ctx *ctx, const tl_import *import, tl_scaled_variables variables);
