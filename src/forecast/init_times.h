/* init_times.h: the times from which forecasts start, as users ask for them. */
#pragma once
#include "loader/source.h"

enum { TL_MAX_STARTS = 100000 };

/* As typed; the last two may be NULL. `dates` is a list with commas, in which "latest" is the last time that
 * has its inputs. With `until` it is one date, and those after it that lack their inputs are left out. */
typedef struct {
    const char *dates, *until, *every;
} tl_init_time_options;

/* Rising, and each once. */
tl_samples tl_init_times(tl_ctx *ctx, const tl_source *source, tl_init_time_options words);
/* Seconds; `otherwise` if the text is NULL. */
int64_t tl_duration_option(tl_ctx *ctx, const char *name, const char *text, int64_t otherwise);
/* A year, month, day or time. */
tl_period tl_date_option(tl_ctx *ctx, const char *name, const char *text);
bool tl_has_inputs(const tl_source *source, int64_t time);
