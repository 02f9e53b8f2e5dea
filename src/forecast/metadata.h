/* metadata.h: what a forecast file may say of its variables, from the model and from the data that feeds it.
 */
#pragma once
#include "loader/source.h"

/* A copy of the source's variables whose meanings are as complete as is known. The period is 0 only for what
 * is not known to cover one, and the level type is NULL only if there is no level or its kind is unknown. */
const tl_variables *tl_forecast_metadata(tl_ctx *ctx, const tl_source *source);
/* Whether fields are usually kept at so many hPa. */
bool tl_is_usual_pressure(int level);
/* The variable's name in lower case, without its level and without an ending that repeats its process: "t"
 * of "T_850_maximum". `level` becomes 850, or -1 if the name has none. */
const char *tl_bare_name(tl_ctx *ctx, const char *name, tl_meaning meaning, int *level);
