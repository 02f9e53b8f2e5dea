/* places.h: a model's forecasts at the places of a file, taken there as tl-verify takes them to stations. */
#pragma once
#include "forecast/places/table.h"
#include "stations/modelled.h"

typedef struct {
    const char *path;                   /* of the places */
    const char *variables, *thresholds; /* as typed, or NULL */
    tl_station_options options;
    bool with_reports; /* any that the file has are read too */
} tl_place_request;

typedef struct {
    tl_place_table table;

    /* These are private. */
    tl_modelled model;
    const bool *is_needed; /* [output] */
    float *field;          /* [point] */
    float **outputs;       /* [output][site], of those that are needed */
} tl_place_forecast;

/* `form` has all outputs of the model. Returns NULL after an error. */
tl_place_forecast *tl_place_forecast_new(tl_ctx *ctx, tl_forecast_form form, tl_place_request request);
/* Puts one lead of one member into the table. It suits tl_inference, with the forecast as its payload. */
void tl_place_forecast_take(tl_ctx *ctx, const tl_outputs *outputs, void *forecast);
