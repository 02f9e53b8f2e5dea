/* multi_domain.h: the checkpoints of DestinE's fork of Anemoi, whose one network runs on a graph for each
 * domain. On any one of them it is an ordinary graph transformer without learned tensors, so each domain is
 * imported as such a model. */
#pragma once
#include "checkpoint/anemoi/import.h"

bool tl_multi_domain_is(const json_t *config);
/* The name of the ordinary class for one of the fork's, and any other name unchanged. */
const char *tl_multi_domain_ordinary_class(const char *name);

/* The names of the domains that have a region, in the order of `graphs`, the pickled dictionary of them. */
json_t *tl_multi_domain_names(tl_ctx *ctx, const tl_import *import, const tl_py *graphs);
/* An import of that domain alone, with a checkpoint and a recipe of its own. Its obstacles are the whole's.
 */
tl_import tl_multi_domain_part(tl_ctx *ctx, const tl_import *whole, const tl_py *graphs, const char *name);
/* Makes `whole` the model of the first part, on the graphs of all. `parts` has one for each of the names. */
void tl_multi_domain_join(tl_ctx *ctx, tl_import *whole, const tl_import *parts, const json_t *names);
