/* outline.h: a checkpoint in Anemoi's own terms. This needs nothing of the model to be known to tlkit. */
#pragma once
#include "checkpoint/anemoi/import.h"

/* Returns a new object with the "releases", "model", "graph", "datasets" and "training". The import needs
 * only its metadata and config. `graph_data` is the pickled graph, or dictionary of graphs. */
json_t *tl_outline_new(tl_ctx *ctx, const tl_import *import, const tl_py *graph_data);
