/* request.h: what a translation is given beside the config, and the names under which it reports. */
#pragma once
#include "base/json.h"
#include "model/options.h"

/* The key under which settings that came from a config keep what only a job can check. Its value has:
 *   "path";
 *   "obstacles", each with what it "stops", its "cause" and a "remedy";
 *   "notes", on what is not quite as in Anemoi;
 *   "options", by the path of a slot of model/options.h: Anemoi's "setting" and its "value";
 *   "parts", by Anemoi's setting: blocks of the config, in a form that can be compared. */
#define TL_FROM_CONFIG "anemoi"
/* The override that lists the settings of a config which the user accepts to do without. */
#define TL_IGNORE_KEY "anemoi.ignore"

/* What an obstacle of a config stops. */
#define TL_ALL_TRAINING "training"
#define TL_FINE_TUNING "fine-tuning"
#define TL_NEW_MODELS "training from scratch"
#define TL_NEW_GRAPHS "new graphs"

typedef struct {
    const json_t *given;   /* the user's overrides as flat settings; may be NULL */
    const json_t *ignored; /* the list under TL_IGNORE_KEY; may be NULL */
    /* The result of tl_translate_datasets under those overrides. If this is NULL, no dataset is opened. */
    const json_t *datasets;
} tl_translate_options;

/* A value of a model, as "options" has it. Defined in model.c. */
const char *tl_translate_slot_text(tl_ctx *ctx, const tl_model_config *model, tl_model_slot slot);
