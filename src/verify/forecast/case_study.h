/* case_study.h: what the report shows of one start: fields at the last lead, and members at some places. */
#pragma once
#include "verify/accumulator.h"

enum { TL_MOST_SHOWN = 8 };

typedef struct {
    const char *name;
    size_t point;
} tl_place_shown;

typedef struct {
    const tl_accumulator *accumulator;
    size_t start;
    int quantities[TL_MOST_SHOWN], count;
    tl_place_shown *places;
    int n_places;
    /* For each checkpoint, and then for the analysis: */
    float **fields; /* [shown, mean and spread, point] */
    float **series; /* [shown, place, lead, member] */
} tl_case_study;

/* `date` and `places` are as typed, or NULL; by default it is the middle start. Surface fields are shown
 * first, unless the quantities were `chosen`. */
tl_case_study *tl_case_study_new(tl_ctx *ctx, const tl_accumulator *accumulator, const char *date,
                                 const char *places, bool chosen);
/* Keeps what it shows of a complete case of a checkpoint. */
void tl_case_study_add(const tl_case_study *example, int system, size_t start, int lead, int quantity,
                       const tl_case *c);

/* Of a checkpoint or, with their number, of the analysis. */
float *tl_case_study_field(const tl_case_study *example, int system, int shown, bool spread);
/* [lead, member] */
float *tl_case_study_series(const tl_case_study *example, int system, int shown, int place);
