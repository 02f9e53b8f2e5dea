/* curves.h: the report's charts of scores over the leads. */
#pragma once
#include "verify/differences.h"

typedef struct {
    const tl_accumulator *accumulator;
    const tl_differences *differences;
    int open_quantity; /* the one whose charts are unfolded at first */
    /* If this is not NULL, it adds charts to the row of each area and quantity. */
    void (*write_more)(tl_ctx *ctx, FILE *out, int area, int quantity, const void *payload);
    const void *payload;
} tl_curves;

void tl_curves_write(tl_ctx *ctx, FILE *out, const tl_curves *curves);
