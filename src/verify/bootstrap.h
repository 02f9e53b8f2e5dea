/* bootstrap.h: 95% intervals by the block bootstrap. The errors of consecutive starts are correlated, so
 * starts are resampled in blocks. */
#pragma once
#include "base/ctx.h"

enum { TL_RESAMPLES = 1000, TL_FEWEST_BLOCKS = 4, TL_MOST_BLOCKS = 64 };
/* The errors of forecasts are correlated over about two days. */
enum { TL_USUAL_BLOCK_SECONDS = 2 * 86400 };

typedef struct {
    int count;
    int *of_start;       /* [start]: its block */
    const char *content; /* what a block holds, for the report: "2 days" or "whole events" */
} tl_blocks;

/* Blocks of equal length in time: at least `least_seconds`, and more if there would be too many. A stretch of
 * time without a start gives no block. `starts` rise, and there is at least one. */
tl_blocks tl_bootstrap_blocks_by_time(tl_ctx *ctx, const int64_t *starts, size_t count, int64_t timestep,
                                      int64_t least_seconds);
/* A block for each weather event, or for each run of events if there would be too many. `events` is [start],
 * and the starts of an event follow each other. */
tl_blocks tl_bootstrap_blocks_by_event(tl_ctx *ctx, const size_t *events, size_t count);

typedef struct {
    int blocks;
    uint8_t draws[TL_RESAMPLES][TL_MOST_BLOCKS]; /* how often each resample has drawn each block */
} tl_bootstrap;

/* The draws are the same each time. */
tl_bootstrap *tl_bootstrap_new(tl_ctx *ctx, int blocks);
/* Sums the blocks that one resample has drawn. sums: [block, count]; out: [count]. */
void tl_bootstrap_resample(const tl_bootstrap *bootstrap, int resample, const double *sums, size_t count,
                           double *out);
/* Half the interval of the difference between two scores, each [resample]. With a month's few blocks,
 * percentiles would be too narrow, so this is Student's t times the resamples' standard deviation. It is NaN
 * if there are too few blocks, or if over a tenth of the resamples have no score. */
double tl_bootstrap_half_interval(const tl_bootstrap *bootstrap, const double *one, const double *other);
