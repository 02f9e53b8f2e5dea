/* data.h: describes a dataset, or weather files, for tl-inspect. */
#pragma once
#include "dataset/dataset.h"

/* The report of a dataset. Files that form no dataset as they stand are listed, with the reason. */
json_t *tl_inspect_data(tl_ctx *ctx, const char *path);
/* The typical distance between neighbouring points, to 0.1 km. It is NaN for very few points. */
double tl_inspect_spacing_km(tl_ctx *ctx, const tl_dataset *dataset);
/* A new reference to a date's text, or to null for a field without a date. */
json_t *tl_inspect_date_json(int64_t time);
