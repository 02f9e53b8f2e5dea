/* sheet.h: figures with captions, row by row, as one SVG file. */
#pragma once
#include "base/ctx.h"

typedef struct tl_sheet tl_sheet;

tl_sheet *tl_sheet_new(tl_ctx *ctx);
/* Adds a line of text above what follows. */
void tl_sheet_add_heading(tl_ctx *ctx, tl_sheet *sheet, const char *text);
/* Makes room for a figure of so many pixels to the right of the last. The caller writes it to the stream as
 * an svg element, and then ends it. */
FILE *tl_sheet_begin_figure(tl_ctx *ctx, tl_sheet *sheet, const char *caption, int width, int height);
void tl_sheet_end_figure(tl_sheet *sheet);
void tl_sheet_end_row(tl_sheet *sheet);
/* Writes no file if the sheet has no figure. */
void tl_sheet_publish(tl_ctx *ctx, tl_sheet *sheet, const char *path);
