/* case_study.h: what the report shows of one start: fields at the last lead, and members at some places. */
#pragma once
#include "verify/accumulator.h"

enum { TL_MOST_SHOWN = 8 };

typedef struct {
    const char *name;
    size_t point;
} tl_place_shown;

typedef struct {
    const tl_tally *tally;
    size_t start;
    int quantities[TL_MOST_SHOWN], count;
    tl_place_shown *places;
    int n_places;
    /* For each checkpoint, and then for the analysis: */
    float **fields; /* [shown, mean and spread, point] */
    float **series; /* [shown, place, lead, member] */
} tl_example;

/* `date` and `places` are as typed, or NULL; by default it is the middle start. Surface fields are shown
 * first, unless the quantities were `chosen`. */
tl_example *tl_example_new(tl_ctx *ctx, const tl_tally *tally, const char *date, const char *places,
                           bool chosen);
/* Keeps what it shows of a complete case of a checkpoint. */
void tl_example_add(const tl_example *example, int system, size_t start, int lead, int quantity,
                    const tl_case *c);

/* Of a checkpoint or, with their number, of the analysis. */
float *tl_example_field(const tl_example *example, int system, int shown, bool spread);
/* [lead, member] */
float *tl_example_series(const tl_example *example, int system, int shown, int place);
