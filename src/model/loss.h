/* loss.h: a loss as a weighted sum of parts, and what each part needs on a model's device. */
#pragma once
#include "dataset/variable.h"
#include "graph/shard.h"
#include "model/kinds.h"

enum { TL_MAX_LOSS_PARTS = 16 };
#define TL_MAX_LOSS_WEIGHT 1e15

/* Which points a part weighs. The first three keep the graph's weights, and the last makes all equal. */
typedef enum {
    TL_ALL_POINTS,
    TL_REGION_POINTS,
    TL_OUTSIDE_POINTS,
    TL_EQUAL_POINTS,
    TL_POINT_CHOICES
} tl_loss_points;
extern const char *const tl_loss_points_names[TL_POINT_CHOICES];

/* What a part makes of a missing target that has an imputer. */
typedef enum {
    TL_SKIP_MISSING,
    TL_IMPUTE_MISSING,
    /* As Anemoi's NaNMaskScaler: it takes the imputer's value, and leaves out the points at which the
     * sample's earliest input is missing. */
    TL_SKIP_INPUT_GAPS,
    TL_MISSING_CHOICES
} tl_loss_missing;
extern const char *const tl_loss_missing_names[TL_MISSING_CHOICES];

/* A part's value is its weight times the mean over the chosen outputs of their weighted losses. */
typedef struct {
    const char *name; /* in logs */
    const char *key;  /* what its keys start with in a recipe, such as "loss.parts.fft." */
    const tl_loss_kind *kind;
    double parameter, weight;
    double *weights; /* [output], of those that are not chosen too */
    bool *chosen;    /* [output] */
    int n_chosen;
    /* [output]: what it is compared with, among the outputs and then the loss's own targets. NULL if each is
     * compared with itself. */
    int32_t *targets;
    tl_loss_points points;
    const char *tendency; /* how its weights have been scaled, as loss.tendency says it */
    tl_loss_missing missing;

    /* These are for a loss on spectra. */
    const char *transform; /* one of tl_transform_names, or "auto" */
    int truncation;        /* -1 for the usual one */
    int64_t rows, columns; /* of the plane, or 0 if they are not stated */
    bool lowpass, magnitude;
} tl_loss_part;

/* The loss that training minimises and validation reports. A checkpoint's model has only the kind and the
 * targets, and its recipe has the rest. */
typedef struct {
    const tl_loss_kind *kind; /* what loss.function stands for */
    tl_variables targets;     /* the variables that only the loss sees; they count as diagnostic ones */
    tl_loss_part *parts;
    int n_parts;
    bool is_elaborate; /* the kind and the variables' weights do not say all of it */
} tl_loss_config;

/* The factor on the loss of one output; 0 unless it is chosen. */
static inline double tl_loss_part_factor(const tl_loss_part *part, int output)
{
    return part->chosen[output] ? part->weight * part->weights[output] / part->n_chosen : 0;
}

/* The factor on an output's loss in a region where its errors are divided by `error_scale`. */
static inline double tl_loss_regional_factor(const tl_loss_kind *kind, double error_scale)
{
    return pow(error_scale, kind->degree > 0 ? -kind->degree : -2);
}

/* A part on one shard of a graph. */
typedef struct {
    const tl_loss_part *part;
    tl_transform transform; /* if it is on spectra */
    /* [own point, 1]. Of a part on spectra, they are 1 wherever the model forecasts. */
    tl_matrix point_weights;
    /* [1, output]. With error scales, a part on points has a second row, which holds in the region. */
    tl_matrix output_weights;
    int64_t regional_points; /* so many of the first own points take that second row */
    tl_matrix fill;          /* [1, output]: what takes the place of a missing target; may be missing */
    const int32_t *targets;  /* the part's, on the device */
} tl_loss_term;

/* rollout/teacher.h explains it, and the optimiser sets it. */
typedef struct {
    double share; /* of its forecast in a target; 0 if there is no teacher */
    /* Two blocks of the device's memory with the layout of the network's values. NULL until those are placed.
     */
    char *weights, *trained_weights;
} tl_teacher;

typedef struct {
    tl_loss_term *terms; /* a job that trains makes them, with their parts and their transforms' shapes */
    int count;
    double lead_power;          /* in training, step k of a rollout has a weight of 1 / k to this power */
    const double *error_scales; /* [output]: the errors in the region are divided by these; NULL for 1 */
    /* [1, prognostic]: the value that stands for a gap in an input, or NaN. It is missing unless a part skips
     * such gaps. */
    tl_matrix gap_marks;
    tl_teacher teacher; /* only training heeds it */
} tl_loss;

bool tl_loss_skips_input_gaps(const tl_loss_config *loss);
/* A shard's own points are in the graph's order, so this many of the first are the regional ones. */
int64_t tl_loss_own_regional_points(const tl_graph *graph, const tl_shard *shard);
/* Sets the terms' weights for this shard, on the host. */
void tl_loss_prepare(tl_ctx *ctx, tl_loss *loss, const tl_variables *variables, const tl_variables *targets,
                     const tl_graph *graph, const tl_shard *shard);
int64_t tl_loss_bytes(tl_loss loss);
/* Moves the weights to the device, and makes the transforms' tables there. */
void tl_loss_upload(tl_ctx *ctx, tl_loss *loss, tl_placement on);
/* Gives a loss that has been uploaded other error scales, and the weights that its parts have now. */
void tl_loss_rescale(tl_ctx *ctx, tl_loss *loss, const double *error_scales, const tl_graph *graph,
                     const tl_shard *shard, tl_placement on);
