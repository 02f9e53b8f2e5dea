/* parts.h: what the steps of a translation share. translate.c calls them in turn. They let the importer read
 * the config wherever it can, so that a config means the same in a file and in a checkpoint. */
#pragma once
#include "base/text.h"
#include "checkpoint/anemoi/rules.h"
#include "dataset/dataset.h"
#include "recipe/anemoi/config.h"
#include "recipe/anemoi/request.h"

typedef struct {
    tl_ctx *ctx;
    const tl_anemoi_config *source;
    tl_translate_options options;
    tl_import import; /* without a file; its recipe is the result */
    json_t *report;   /* the value of TL_FROM_CONFIG */
    bool has_region;
    const tl_dataset *globe, *region; /* NULL if there is none, or if the data cannot be opened */
} tl_translation;

/* Sets a key of the recipe to a new reference, unless that is NULL. */
void tl_translation_set(const tl_translation *t, const char *key, json_t *value);
/* Leaves the key alone if the number is NaN. */
void tl_translation_set_number(const tl_translation *t, const char *key, double number);
/* What the recipe has so far, or NaN. */
double tl_translation_number(const tl_translation *t, const char *key);
/* Whether the user has overridden the key, a group that holds it, or a key within it. */
bool tl_translation_is_given(const tl_translation *t, const char *key);
/* Whether the user has listed Anemoi's setting, or a section that holds it, under TL_IGNORE_KEY. */
bool tl_translation_is_ignored(const tl_translation *t, const char *setting);

typedef struct {
    const char *stops;
    const char *cause; /* it starts with "its", and then Anemoi's setting */
    const char *key;   /* a key of the recipe that lifts the obstacle if the user gives it; may be NULL */
} tl_config_obstacle;

void tl_translation_refuse(const tl_translation *t, tl_config_obstacle obstacle);
/* Takes over the obstacles that the importer has listed since the last call, and its error. `key` lifts them.
 */
void tl_translation_adopt(const tl_translation *t, const char *key);
void tl_translation_note(const tl_translation *t, const char *note);
/* Keeps a block of the config under "parts". */
void tl_translation_keep(const tl_translation *t, const char *setting, const json_t *block);
/* The value at a path of newer releases, else at that of older ones. */
const json_t *tl_translation_either(const tl_translation *t, const char *newer, const char *older);
/* A relative path starts from the working directory, as in Anemoi. If nothing is there but something is
 * beside the config, it starts from the config's folder. */
const char *tl_translation_locate(tl_ctx *ctx, const tl_anemoi_config *config, const char *path);

void tl_translate_model(tl_translation *t);
/* The noise and the truncation. Returns the settings of their matrices, which belong to the graph. */
json_t *tl_translate_matrices(const tl_translation *t);
/* Returns how the loss weighs the points. */
tl_point_weighting tl_translate_variables(tl_translation *t);
void tl_translate_graph(const tl_translation *t, tl_point_weighting weighting);
void tl_translate_training(const tl_translation *t);
/* What Anemoi counts in epochs: the length of the run, its rollouts, validations and checkpoints. */
void tl_translate_epochs(const tl_translation *t);
/* The machine, the output folder and MLflow. */
void tl_translate_system(const tl_translation *t);
