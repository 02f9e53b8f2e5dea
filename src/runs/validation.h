/* validation.h: the result of one validation, and its form in checkpoints and summaries. */
#pragma once
#include "base/json.h"

/* The errors of one variable at one lead time, in the variable's physical units. */
typedef struct {
    const char *domain; /* "global" for a model without a region */
    const char *area;   /* the domain's name, or "outside" for the rest of the globe */
    const char *variable;
    double lead_hours;
    double rmse;        /* of the members' mean, if there are several */
    double persistence; /* the RMSE of repeating the start */
    bool of_ensemble;   /* the next two are set */
    double crps, spread;
    double base_rmse, base_crps; /* of the base on the same forecasts; NaN if it has not made them */
} tl_validation_score;

typedef struct {
    int64_t step;                /* -1 if there has been no validation */
    double loss;                 /* the mean over the domains */
    int64_t forecasts;           /* how many samples were scored */
    tl_validation_score *scores; /* NULL for a model that has only a loss */
    size_t n_scores;
} tl_validation;

/* A new reference; NULL if there has been no validation. */
json_t *tl_validation_json(const tl_validation *validation);
/* `stored` may be NULL. The names are borrowed from it. */
tl_validation tl_validation_load(tl_ctx *ctx, const json_t *stored);
/* A copy that borrows nothing. */
tl_validation tl_validation_copy(tl_ctx *ctx, const tl_validation *validation);
/* The geometric mean over the variables of their RMSE over the base's, in the domain, the area and at the
 * lead of one of the scores. NaN if the base has none there. */
double tl_validation_ratio(const tl_validation *validation, const tl_validation_score *like);
/* That ratio in the first area at the last lead, as the end of a line of the log; or "". */
const char *tl_validation_against_base(tl_ctx *ctx, const tl_validation *validation);
/* Prints the scores of the first and the last lead time as a table, or nothing if there are none. */
void tl_validation_print(FILE *out, const tl_validation *validation);
