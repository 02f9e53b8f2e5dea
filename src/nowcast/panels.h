/* panels.h: one picture of a nowcast, with a row of frames for each of context, truth, members and mean. */
#pragma once
#include "nowcast/init_times.h"

enum { TL_MOST_STRIPS = 32 };

typedef struct {
    const char *name;
    const float *frames; /* [lead, rows, columns] */
} tl_strip;

typedef struct {
    tl_origin origin;
    const char *remark; /* under the title */
    const float *context;
    int leads;
    tl_strip strips[TL_MOST_STRIPS];
    int n_strips;
} tl_sheet;

/* Unless all of it is masked. The frames are not copied. */
void tl_sheet_add(tl_sheet *sheet, const char *name, const float *frames);
/* As PNG. A masked border is cut off. */
void tl_sheet_write(tl_ctx *ctx, FILE *out, const tl_sheet *sheet);
