/* report.h: a verification as one HTML page, which needs no other file, no network and no script. */
#pragma once
#include "verify/differences.h"

enum { TL_MOST_SECTIONS = 4 };

typedef struct {
    const char *id, *title;
    void (*write)(tl_ctx *ctx, FILE *out, const void *payload);
} tl_report_section;

/* What is particular to one kind of verification. The texts are HTML. */
typedef struct {
    const char *forecasts; /* what was verified, in the plural: "forecasts" */
    const char *truth;     /* what they were verified against */
    const char *methods;   /* a few sentences on the weights and the baselines */
    /* They come between the scorecard and the curves. Unused ones have no title. */
    tl_report_section sections[TL_MOST_SECTIONS];

    const char *curves_title;
    int open_quantity; /* the one whose curves are unfolded at first */
    /* If this is not NULL, it adds charts to the curves of each area and quantity. */
    void (*write_more_curves)(tl_ctx *ctx, FILE *out, int area, int quantity, const void *payload);

    const void *payload; /* for all of these functions */
} tl_report_content;

/* `findings` are what tl_findings returns. */
void tl_report_write(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator,
                     const tl_differences *differences, const json_t *findings,
                     const tl_report_content *content);
