/* choices.h: --variables and --thresholds, which may name what only stations are scored on, such as 2r or
 * tp_24h. */
#pragma once
#include "forecast/quantity.h"
#include "verify/request.h"

/* The quantities of the variables that the request chooses, without those that only stations have. */
tl_quantities tl_station_choices_of_grid(tl_ctx *ctx, const tl_verify_request *request,
                                         const tl_variables *variables);
/* Whether --variables names it. */
bool tl_station_choices_name(tl_ctx *ctx, const tl_verify_request *request, const char *name);
/* A quantity that only stations have, with the thresholds that the request gives it or else the usual ones.
 * It is the variable under another name if it is a longer sum. */
tl_quantity tl_station_choices_quantity(tl_ctx *ctx, const tl_verify_request *request,
                                        const tl_variable *variable, const char *name);
