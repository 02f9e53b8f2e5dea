/* csv_layout.h: how a CSV file of stations is written: its separator, header, decimal marks and dates. */
#pragma once
#include "stations/cells.h"
#include "stations/heading.h"

typedef struct {
    char separator;
    size_t header_line;   /* the last line of the header, which may have a row of units */
    tl_heading *headings; /* [count] */
    int count;
    int of_role[TL_COLUMN_VARIABLE]; /* the column, or -1 */
    char *marks;                     /* [count]: each column's decimal mark, or 0 if it is unknown */

    /* These are set only if the file has a variable that is wanted. */
    int date_column; /* the one that has the date or its year; otherwise -1 */
    tl_date_order order;
    tl_table_time stated;     /* what the headings say of the zone and the time of day */
    bool mentions_local_time; /* in a line above the header */
} tl_csv_layout;

/* Reads the start of the file, and on until a date shows whether its day or its month comes first. */
tl_csv_layout tl_csv_layout_find(tl_ctx *ctx, const char *path, const tl_heading_rules *rules);
/* Opens the file at the row after its header. */
tl_lines *tl_csv_layout_open(tl_ctx *ctx, const tl_csv_layout *layout, const char *path);
