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
} tl_panels;

/* Unless all of it is masked. The frames are not copied. */
void tl_panels_add(tl_panels *sheet, const char *name, const float *frames);
/* As PNG. A masked border is cut off. */
void tl_panels_write(tl_ctx *ctx, FILE *out, const tl_panels *sheet);
