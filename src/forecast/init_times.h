/* init_times.h: the times from which forecasts start, as users ask for them. */
#pragma once
#include "loader/source.h"

enum { TL_MAX_STARTS = 100000 };

/* The options --date, --until and --every, as typed. */
typedef struct {
    const char *dates; /* with commas between them; "latest" is the last time that has its inputs */
    const char
        *until; /* or NULL. With it there is one date, and later starts that lack their inputs are left out */
    const char *every; /* or NULL for the model's step */
} tl_init_time_options;

/* Rising, and each once. */
tl_samples tl_init_times(tl_ctx *ctx, const tl_source *source, tl_init_time_options options);
/* The value of the option `name` in seconds, or `otherwise` if the text is NULL. */
int64_t tl_duration_option(tl_ctx *ctx, const char *name, const char *text, int64_t otherwise);
/* The year, month, day or time that the option `name` gives. */
tl_period tl_date_option(tl_ctx *ctx, const char *name, const char *text);
/* Whether all datasets have the states that a forecast from this time starts from. */
bool tl_has_inputs(const tl_source *source, int64_t time);
