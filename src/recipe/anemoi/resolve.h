/* resolve.h: OmegaConf's interpolations, which saved configs still have. */
#pragma once
#include "base/json.h"

/* Whether ${oc.env:NAME} is resolved. */
typedef enum { TL_WITHIN_CONFIG, TL_WITH_ENVIRONMENT } tl_resolve_reach;

/* Returns a copy in which ${a.b}, ${..a}, ${oc.env:NAME,default} and ${oc.decode:text} are replaced. A string
 * that cannot be resolved stays as it is. Fails past 64 levels of nesting and reference, or 200,000 values.
 */
json_t *tl_resolve_config(tl_ctx *ctx, const json_t *config, tl_resolve_reach reach);
/* Whether the value is such a string, or Hydra's ??? for a missing value. */
bool tl_resolve_is_open(const json_t *value);
