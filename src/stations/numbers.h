/* numbers.h: numbers as tables spell them. */
#pragma once
#include "base/ctx.h"

typedef enum {
    TL_CELL_NUMBER,
    TL_CELL_EMPTY,     /* or a word for a missing value, such as NA */
    TL_CELL_AMBIGUOUS, /* such as 1,013 where the decimal mark is not known */
    TL_CELL_TEXT
} tl_cell_content;

/* Reads a number with a decimal point or comma, and perhaps with thousands set apart. `mark` is the decimal
 * mark, or 0 if that is unknown. `value` is NaN unless the cell has a number. */
tl_cell_content tl_number_parse(const char *text, char mark, double *value);
/* The decimal mark that this text must have if it is a number, or 0 if it does not tell. */
char tl_number_mark(const char *text);
