/* description.h: a model's config as the JSON that a checkpoint stores. docs/formats.md lists the fields. */
#pragma once
#include "base/json.h"
#include "model/config.h"

/* Checks everything, and refuses by name any field or kind that this release does not know. Borrows the
 * JSON's texts. */
tl_model_config *tl_model_description_parse(tl_ctx *ctx, const json_t *description);
json_t *tl_model_description_new(tl_ctx *ctx, const tl_model_config *config);
/* Whether readers of format 1 understand all of it. They pass over fields that they do not know, and so would
 * run another model. */
bool tl_model_description_fits_format_1(const json_t *description);
