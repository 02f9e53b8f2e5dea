/* panels.h: one picture of a nowcast, with a row of frames for each of context, truth, members and mean. */
#pragma once
#include "nowcast/products/init_times.h"
#include "plot/picture.h"

enum { TL_MOST_PANEL_ROWS = 32 };

typedef struct {
    const char *name;
    const float *frames; /* [lead, rows, columns] */
} tl_panel_row;

typedef struct {
    tl_init_time start;
    const char *remark;   /* a line under the title */
    const float *context; /* [context, rows, columns] */
    int leads;
    tl_panel_row rows[TL_MOST_PANEL_ROWS]; /* those below the context */
    int n_rows;
} tl_panels;

/* Adds a row, unless all of it is masked. The frames are not copied. */
void tl_panels_add(tl_panels *panels, const char *name, const float *frames);
/* A border that is masked throughout the context is cut off. */
tl_picture tl_panels_draw(tl_ctx *ctx, const tl_panels *panels);
