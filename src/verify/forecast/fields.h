/* fields.h: runs the checkpoints from every start and reads the files, and hands their forecasts over as the
 * quantities that are scored, at the points where they are scored and with all members together. */
#pragma once
#include "base/draft.h"
#include "verify/forecast/models.h"

/* Where forecasts are scored, such as the points of the analyses. */
typedef struct {
    tl_quantities quantities; /* the quantity of a case is one of these */
    size_t points;

    /* It is called once for each model. What it returns lasts as long as the current scope. */
    void *(*prepare)(tl_ctx *ctx, int system, const tl_verified_model *model, void *payload);
    /* Sets values: [point] from one member's parts: [point of the model], which are in the quantity's units
     * and cover its period. The second part is NULL, or else the two are the components of a speed. */
    void (*interpolate)(tl_ctx *ctx, void *prepared, int quantity, const float *const parts[2],
                        float *values);

    /* It is called before the quantities of each lead, in each pass over the starts. It may be NULL. */
    void (*begin_lead)(tl_ctx *ctx, size_t start, int lead, void *payload);
    /* values: [member, point]. They are NaN if the model lacks the quantity, and wherever any of the files
     * have a gap. What it allocates is released when it returns. */
    void (*take)(tl_ctx *ctx, tl_case_id id, const float *values, void *payload);
    /* It follows each case's models in the first pass, and may be NULL. The id has no system.
     * gaps: [point], or NULL if the files have none. */
    void (*take_baselines)(tl_ctx *ctx, tl_case_id id, const bool *gaps, void *payload);
    void *payload;
} tl_field_sink;

enum { TL_MOST_SINKS = 2 };

typedef struct {
    const tl_verify_request *request;
    const tl_accumulator *accumulator; /* it gives the starts, the leads and the systems */
    const tl_verified_models *models;
    const tl_draft *beside; /* an ensemble's members are put aside next to this file; NULL but on rank 0 */
    tl_field_sink sinks[TL_MOST_SINKS];
    int n_sinks;
} tl_field_run;

/* One pass reads the files of all models, and then each checkpoint has a pass of its own. All ranks call
 * this, and only on rank 0 do the sinks get any fields. */
void tl_fields_forecast(tl_ctx *ctx, const tl_field_run *run);

/* Whether the model's output can be made to cover the period. Files are asked case by case. */
bool tl_fields_suits_period(const tl_accumulator *accumulator, const tl_verified_model *model, int output,
                            int64_t period);

/* The rest is shared by the files fields*.c. */

/* One model's way to one sink. */
typedef struct {
    const tl_field_sink *sink;
    void *prepared;
    tl_model_outputs *outputs;       /* [quantity] */
    tl_conversion (*conversions)[2]; /* [quantity, part] */
} tl_field_route;

tl_field_route tl_fields_route(tl_ctx *ctx, const tl_field_run *run, int system, const tl_field_sink *sink);
/* Sets `count` values to NaN. */
void tl_fields_blank(float *values, size_t count);

typedef struct tl_gaps tl_gaps;
/* gaps: [sink]. The pass of the files fills them, and they are NULL for a verification without any. */
void tl_fields_of_files(tl_ctx *ctx, const tl_field_run *run, tl_gaps *const *gaps);
void tl_fields_of_checkpoint(tl_ctx *ctx, const tl_field_run *run, int system, tl_gaps *const *gaps);
