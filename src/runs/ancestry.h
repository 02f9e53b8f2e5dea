/* ancestry.h: the dates that a checkpoint's weights were trained on, by its own run and by all before it.
 * They come as the rows of checkpoint/training_dates.h. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "checkpoint/training_dates.h"
#include "recipe/recipe.h"

/* Some checkpoints do not list the dates of their run, and have only its recipe and the time of its first and
 * last sample in each domain. Which dates those samples cover depends on the kind of model. */
typedef struct {
    const json_t *description;
    const tl_recipe *recipe;
    size_t domain;
    double first, last; /* seconds since 1970; NaN if they are not stored */
} tl_sample_span;

/* Appends the rows of those dates. */
typedef void tl_span_reader(const tl_sample_span *span, json_t *rows);
/* The one for forecast models. */
void tl_ancestry_forecast_span(const tl_sample_span *span, json_t *rows);
/* The span with so many seconds added at each end; an empty period if its times make no sense. */
tl_period tl_ancestry_widen(const tl_sample_span *span, double before, double after);

/* Where a checkpoint does not list the dates of its ancestors, they come from those ancestors' files. An
 * ancestor that cannot be found gives a row without dates. */
json_t *tl_ancestry_all_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint, tl_span_reader *read_span);
/* The same without the dates of the checkpoint's own run. */
json_t *tl_ancestry_base_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint, tl_span_reader *read_span);
/* tl_ancestry_all_dates of a forecast model. */
json_t *tl_ancestry_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint);
