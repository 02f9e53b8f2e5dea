#include "plot/sheet.h"

#include "base/draft.h"
#include "plot/chart.h"

#include <stdlib.h>

/* Pixels. */
enum { GAP = 12, LINE = 24, LEAST_WIDTH = 1000 };

struct tl_sheet {
    FILE *body; /* it writes to `text` */
    char *text;
    size_t size;
    int left, top; /* where the next figure goes */
    int row_height, width;
};

static void release(void *object)
{
    tl_sheet *sheet = object;
    if (sheet->body)
        fclose(sheet->body);
    free(sheet->text);
}

tl_sheet *tl_sheet_new(tl_ctx *ctx)
{
    tl_sheet *sheet = tl_own(ctx, TL_NEW(ctx, tl_sheet, 1), release);
    sheet->left = GAP;
    sheet->body = open_memstream(&sheet->text, &sheet->size);
    return tl_require(ctx, sheet->body, "cannot draw a picture: out of memory") ? sheet : NULL;
}

static void write_text(tl_ctx *ctx, const tl_sheet *sheet, const char *text, int size)
{
    fprintf(sheet->body, "<text x=\"%d\" y=\"%d\" style=\"font-size:%dpx;font-weight:600\">%s</text>\n",
            sheet->left, sheet->top + LINE - 6, size, tl_html(ctx, text));
}

void tl_sheet_add_heading(tl_ctx *ctx, tl_sheet *sheet, const char *text)
{
    tl_sheet_end_row(sheet);
    write_text(ctx, sheet, text, 17);
    sheet->top += LINE + GAP;
}

FILE *tl_sheet_begin_figure(tl_ctx *ctx, tl_sheet *sheet, const char *caption, int width, int height)
{
    write_text(ctx, sheet, caption, 14);
    fprintf(sheet->body, "<g transform=\"translate(%d %d)\">", sheet->left, sheet->top + LINE);
    sheet->left += width + GAP;
    sheet->width = TL_MAX(sheet->width, sheet->left);
    sheet->row_height = TL_MAX(sheet->row_height, LINE + height + GAP);
    return sheet->body;
}

void tl_sheet_end_figure(tl_sheet *sheet)
{
    fputs("</g>\n", sheet->body);
}

void tl_sheet_end_row(tl_sheet *sheet)
{
    sheet->top += sheet->row_height;
    sheet->left = GAP;
    sheet->row_height = 0;
}

void tl_sheet_publish(tl_ctx *ctx, tl_sheet *sheet, const char *path)
{
    if (!tl_ok(ctx) || sheet->width == 0)
        return;
    tl_sheet_end_row(sheet);
    tl_check(ctx, fflush(sheet->body) == 0 && !ferror(sheet->body), "cannot draw %s: out of memory", path);
    tl_draft *draft = tl_draft_open(ctx, path);
    if (!tl_ok(ctx))
        return;

    int width = TL_MAX(sheet->width, LEAST_WIDTH);
    fprintf(draft->stream,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
            "font-family=\"sans-serif\"><rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n",
            width, sheet->top, width, sheet->top, sheet->text);
    tl_draft_flush(ctx, draft);
    tl_draft_publish(ctx, draft);
}
