/* reader.h: a view as a dataset that can be read. */
#pragma once
#include "dataset/views/view.h"

/* Gives the view its attributes and a backend. `definition` is what it was made from. */
tl_dataset *tl_view_dataset(tl_ctx *ctx, const tl_view *view, const json_t *definition);
/* The view of a dataset that tl_view_dataset has made. */
const tl_view *tl_view_behind(const tl_dataset *dataset);
