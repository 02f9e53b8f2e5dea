/* parts.h: shared by the parts of the exporter. */
#pragma once
#include "checkpoint/transfer.h"
#include "dataset/record.h"
#include "export/hetero.h"
#include "export/module.h"
#include "formats/torch_write.h"
#include "job/job.h"

/* The one dataset of a model, whose name is also that of its nodes. */
#define TL_DATA "data"

typedef struct {
    const tl_job *job;
    const tl_domain *domain;
    const tl_model_config *config;
    const tl_recipe *recipe; /* with the run's settings for training */
    bool training;           /* the export is for anemoi-training, and not for anemoi-inference */
    const char *stem;    /* the output's absolute path without its extension, which other files start with */
    tl_loss_config loss; /* it has no parts if an export for inference cannot state it */
    tl_loss loss_terms;
    const char
        *cannot_train; /* what tlkit lacks of the base's loss, unless the recipe replaces that; or NULL */
    const tl_variable **variables; /* in Anemoi's order, which is that of the weights */
    size_t count;
    const tl_data_record *record;          /* of the datasets, which are stand-ins if they have no backend */
    const bool *kept[TL_MAX_SOURCE_GRIDS]; /* [grid][point]: whether the graph has it; all NULL if unknown */
    const tl_hetero *hetero;
    const tl_transfer_source *weights;

    json_t *variables_metadata; /* by name */
    json_t *dataset;            /* the arguments of open_dataset */
    const char *cutout_file;    /* where these expect the cutout's masks, or NULL */
    json_t *anemoi_config;
} tl_exporter;

/* The role of a variable that only the loss sees. An export for training lists those after all others, since
 * Anemoi would misplace the loss weights of outputs that follow one. */
#define TL_LOSS_TARGET TL_ROLES

/* The vectors that Anemoi's indices count in. All have the order of the weights. */
typedef enum {
    TL_DATASET_VECTOR,
    TL_INPUT_VECTOR,
    TL_OUTPUT_VECTOR,
    TL_TARGET_VECTOR /* the outputs, and what only the loss sees */
} tl_export_vector;

static inline bool tl_export_vector_has(tl_export_vector vector, tl_role role)
{
    if (vector == TL_DATASET_VECTOR)
        return true;
    if (role == TL_LOSS_TARGET)
        return vector == TL_TARGET_VECTOR;
    return role != (vector == TL_INPUT_VECTOR ? TL_DIAGNOSTIC : TL_FORCING);
}

/* These fill the rest of the exporter, and are called in this order. */
void tl_export_variables(tl_ctx *ctx, tl_exporter *e);
void tl_export_dataset(tl_ctx *ctx, tl_exporter *e);
void tl_export_config(tl_ctx *ctx, tl_exporter *e);

/* variables.c */

/* The variable's field in the region's dataset, else in the globe's, else NULL. */
const tl_field *tl_export_field(const tl_exporter *e, const tl_variable *variable);
/* Whether the data lacks the variable in the region, or outside it. */
bool tl_export_masked(const tl_exporter *e, const tl_variable *variable);
/* The names of the variables with this role. */
json_t *tl_export_names(tl_ctx *ctx, const tl_exporter *e, tl_role role);
/* From the name of each variable of the vector to its place there. */
json_t *tl_export_places(tl_ctx *ctx, const tl_exporter *e, tl_export_vector vector);

/* dataset.c */

/* The longest `frequency` in the definitions of the data, or 0. The exported ones leave it to the config. */
int64_t tl_export_defined_frequency(tl_ctx *ctx, const tl_exporter *e);
/* Adds coordinates and masks to an inference checkpoint. Returns where they are, for its metadata. */
json_t *tl_export_arrays(tl_ctx *ctx, const tl_exporter *e, tl_torch_writer *archive);
/* Writes e->cutout_file. */
tl_draft *tl_export_cutout(tl_ctx *ctx, const tl_exporter *e);

/* config.c, training.c and loss.c */

/* Appends a name to the list under a key, which is made if it is missing. */
void tl_export_list_under(json_t *object, const char *key, const char *name);
/* The dotted path of a stage's block in the config. */
const char *tl_export_stage_path(tl_set stage);
/* The class of an ensemble model's noise_injector, with its module. */
const char *tl_export_injector_class(const tl_model_config *config);
/* Adds the sections that only anemoi-training needs. */
void tl_export_training_config(tl_ctx *ctx, const tl_exporter *e);
/* Adds the loss to the section "training". */
void tl_export_loss(tl_ctx *ctx, const tl_exporter *e, json_t *training);
/* Anemoi has no weights by point and variable at once. So a part of the loss becomes one for the region,
 * whose weights take in the domain's error scales, and one for the points outside it. */
void tl_export_error_scales(tl_ctx *ctx, const tl_exporter *e, tl_loss_config *loss);
/* The config for Hydra. */
const char *tl_export_yaml(tl_ctx *ctx, const tl_exporter *e);

/* processors.c */

/* What the names start with of imputers that leave no holes in a forecast, such as the one that stands for
 * data.missing_inputs=mean. */
#define TL_GAPS "gaps"
/* The block data.processors. */
json_t *tl_export_processors(tl_ctx *ctx, const tl_exporter *e);

/* metadata.c */

json_t *tl_export_metadata(tl_ctx *ctx, const tl_exporter *e);
/* The places in a vector of the variables that have a role, and of those that are inputs or outputs. */
json_t *tl_export_indices_of_role(tl_ctx *ctx, const tl_exporter *e, tl_export_vector vector, tl_role role);
json_t *tl_export_indices_of_part(tl_ctx *ctx, const tl_exporter *e, tl_export_vector vector,
                                  tl_export_vector part);

/* reference.c */

/* Whether the export gives Anemoi's model the truncated reference field as one more state. */
bool tl_export_has_truncated_state(const tl_model_config *config);
/* The pre-processor that adds that state. */
tl_object *tl_export_truncated_state(tl_ctx *ctx, const tl_exporter *e);
/* The columns that a parameter has in Anemoi's model, and its weights or a moment in those columns. */
int64_t tl_export_columns(const tl_model_config *config, const tl_parameter *parameter);
const float *tl_export_move_reference(tl_ctx *ctx, const tl_model_config *config,
                                      const tl_parameter *parameter, int which, const float *values);

/* blocks.c, model.c and interface.c */

/* AnemoiModelEncProcDec, without what it shares with the interface. */
tl_object *tl_export_model(tl_ctx *ctx, const tl_exporter *e);
/* A moment of a tensor of Module.parameters(), or NULL if the checkpoint has none. */
tl_object *tl_export_moment(tl_ctx *ctx, const tl_object *tensor, int moment);
/* An int32 vector. */
tl_object *tl_export_index_list(tl_ctx *ctx, const json_t *list);
/* AnemoiModelInterface. */
tl_object *tl_export_interface(tl_ctx *ctx, const tl_exporter *e);
/* Lightning's dictionary. */
tl_object *tl_export_lightning(tl_ctx *ctx, const tl_exporter *e, tl_object *interface);
