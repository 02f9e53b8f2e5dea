/* domains.h: the domains that flat settings name, as in "domains.NAME.dataset". Any settings may be NULL. */
#pragma once
#include "base/json.h"

/* A list of the domains that have keys in the settings, in order. */
json_t *tl_domain_names(tl_ctx *ctx, const json_t *settings);
/* A copy without the keys of other domains; with all, if the name is NULL. */
json_t *tl_domain_settings(tl_ctx *ctx, const json_t *settings, const char *name);
/* Settings that leave only the named one of the stored domains. */
json_t *tl_domain_choose(tl_ctx *ctx, const json_t *settings, const json_t *stored, const char *name);
/* "domains.NAME.dataset" */
const char *tl_domain_dataset_key(tl_ctx *ctx, const char *name);
