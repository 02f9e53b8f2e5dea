/* verdicts.h: whether a model is better or worse than the one that it is measured against. */
#pragma once
#include "verify/differences.h"

typedef enum { TL_BETTER, TL_WORSE, TL_UNDECIDED, TL_NO_VERDICT } tl_verdict;
/* "better", "worse", "undecided" and NULL. */
extern const char *const tl_verdict_names[TL_NO_VERDICT + 1];

/* `other` is the score that the difference is from. */
tl_verdict tl_verdict_of(tl_metric metric, tl_difference difference, double other);

/* The headline score of a model in one cell, beside that of the reference. */
typedef struct {
    double score, other;
    double percent; /* the change; NaN where it is undefined */
    tl_difference difference;
    tl_verdict verdict;
} tl_judgement;

/* Models are measured against the first, and a single model against persistence. */
int tl_verdicts_reference(const tl_systems *systems);
tl_judgement tl_verdicts_judge(const tl_accumulator *accumulator, const tl_differences *differences,
                               int model, tl_cell cell);

/* The verdicts on one variable. */
typedef struct {
    const char *name;
    const tl_verdict *verdicts; /* [count] */
    const double *leads;        /* [count] */
    size_t count;
    const char *unit; /* of the leads: "h" */
} tl_verdict_row;

/* The variable with the leads that have this verdict, as in "msl (+6 h, +18 to +24 h)". It is only the name
 * if all have it, and NULL if none has. */
const char *tl_verdicts_leads_with(tl_ctx *ctx, const tl_verdict_row *row, tl_verdict wanted);

/* The lead, counted from 0, that a table shows in one of its columns. They are spread evenly, and include the
 * first and the last. */
int tl_verdicts_shown_lead(int column, int columns, int leads);

/* A new reference to the JSON's field "scorecards". */
json_t *tl_verdicts_json(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences);
