/* request.h: what a user asks of tl-verify. */
#pragma once
#include "base/json.h"
#include "formats/overwrite.h"
#include "stations/options.h"

/* It counts the models in files too. */
enum { TL_MOST_CHECKPOINTS = 8 };

/* The forecasts of one model, as --forecasts names them. */
typedef struct {
    const char *name;
    const char **paths; /* files, folders or patterns, in which {date} stands for the start */
    int count;
    int64_t accumulated_over; /* the setting that catalog/series.h describes */
} tl_requested_files;

/* The texts are the options as they were typed, and NULL where they were not given. */
typedef struct {
    const char *const *paths; /* [count]: the checkpoints */
    int count;
    const json_t *settings;
    int members; /* of each ensemble */
    const char *output, *names, *domain, *every, *thresholds;
    const char *shown_start; /* --case */
    tl_overwrite *overwrite;

    /* Only forecasts on graphs use these. */
    int steps; /* 0 if it is not given */
    const tl_requested_files *forecasts;
    int n_forecasts, most_stored_members;
    const char *const *observations;
    int n_observations;
    tl_station_options stations;
    const char *lead_every;
    const char *variables, *areas, *climate, *block, *places, *perturbations, *boundary;
} tl_verify_request;

/* Sets the request's forecasts from --forecasts and --accumulated-over as they were typed. Either may be
 * NULL. */
void tl_request_set_forecasts(tl_ctx *ctx, tl_verify_request *request, const char *forecasts,
                              const char *periods);
/* Which of the starts the report shows: the first within --case, or by default the middle one. */
size_t tl_request_shown_start(tl_ctx *ctx, const tl_verify_request *request, const int64_t *starts,
                              size_t count);
