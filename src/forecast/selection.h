/* selection.h: the variables that a forecast file has. They are outputs of the model, speeds of its winds, or
 * fields of its terrain. */
#pragma once
#include "forecast/outputs.h"

typedef struct tl_selection tl_selection;

/* `variables` are the source's, from metadata.h. `chosen` is --variables as typed, or NULL for all outputs.
 */
const tl_selection *tl_selection_new(tl_ctx *ctx, const tl_source *source, const tl_variables *variables,
                                     const char *chosen);
/* Those that are chosen, as outputs. */
const tl_variables *tl_selection_variables(const tl_selection *selection);
/* fields: [chosen variable, point], as tl_outputs_fields gives them. */
void tl_selection_fields(tl_ctx *ctx, const tl_selection *selection, const tl_outputs *outputs,
                         float *fields);
