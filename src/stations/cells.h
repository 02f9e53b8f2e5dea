/* cells.h: the rows of a CSV file, as cells. */
#pragma once
#include "stations/lines.h"

enum { TL_MOST_CELLS = 4096 };

typedef struct {
    char *items[TL_MOST_CELLS]; /* without quotes, and without the spaces around them */
    int count;
} tl_cells;

/* Splits the text in place. Cells beyond the limit are dropped. */
void tl_cells_split(char *text, char separator, tl_cells *cells);
/* Reads and splits the next row, which may have line ends within quotes. Returns false at the end. */
bool tl_cells_next(tl_ctx *ctx, tl_lines *lines, char separator, tl_line *line, tl_cells *cells);

/* "" if the row is shorter, or the column is -1. */
static inline const char *tl_cells_at(const tl_cells *cells, int column)
{
    return column >= 0 && column < cells->count ? cells->items[column] : "";
}
