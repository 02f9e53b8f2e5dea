#include "stations/csv_layout.h"

#include "stations/numbers.h"

enum { MOST_TITLE_LINES = 500, SAMPLED_ROWS = 2000 };

static const char *cell_text(tl_ctx *ctx, const tl_cells *cells, int column)
{
    return tl_format(ctx, "%s", tl_lines_utf8(ctx, tl_cells_at(cells, column)));
}

/* Takes the line for the header if it has a latitude and a longitude, when it is split by this separator. */
static bool take_header(tl_ctx *ctx, tl_csv_layout *layout, const tl_heading_rules *rules, const char *line,
                        tl_cells *cells)
{
    if (!strchr(line, layout->separator))
        return false;
    tl_scope scope = tl_scope_open(ctx);
    tl_cells_split(tl_format(ctx, "%s", line + strspn(line, "#")), layout->separator, cells);

    tl_heading *headings = TL_NEW(ctx, tl_heading, (size_t)cells->count);
    bool has_latitude = false, has_longitude = false;
    for (int c = 0; c < cells->count; c++) {
        const char *text = cell_text(ctx, cells, c);
        headings[c] = tl_heading_read(ctx, rules, text, text);
        has_latitude |= headings[c].role == TL_COLUMN_LATITUDE;
        has_longitude |= headings[c].role == TL_COLUMN_LONGITUDE;
    }
    if (!has_latitude || !has_longitude) {
        tl_scope_close(ctx, scope);
        return false;
    }

    layout->headings = headings;
    layout->count = cells->count;
    tl_scope_merge(ctx, scope);
    return true;
}

static bool find_header(tl_ctx *ctx, tl_csv_layout *layout, const tl_heading_rules *rules, tl_lines *lines,
                        tl_cells *cells)
{
    tl_line line;
    while (tl_lines_next(ctx, lines, &line) && line.number <= MOST_TITLE_LINES) {
        layout->header_line = line.number;
        for (const char *separator = ",;\t|"; *separator; separator++) {
            layout->separator = *separator;
            if (take_header(ctx, layout, rules, line.text, cells))
                return true;
        }
        layout->mentions_local_time |= strcasestr(line.text, "local time") != NULL;
    }
    tl_fail(ctx,
            "none of its first %d lines is a header with latitude and longitude; head the columns like "
            "station,latitude,longitude,time,2t, or rename them as with --columns Y=latitude,X=longitude",
            MOST_TITLE_LINES);
    return false;
}

/* If the row after the header has no number, but text below a measure, it gives the columns' units. */
static void take_units(tl_ctx *ctx, tl_csv_layout *layout, const tl_heading_rules *rules, tl_lines *lines,
                       tl_cells *cells)
{
    tl_line line;
    if (!tl_cells_next(ctx, lines, layout->separator, &line, cells))
        return;
    bool has_text = false;
    for (int c = 0; c < layout->count; c++) {
        tl_column_role role = layout->headings[c].role;
        double number;
        const char *cell = tl_cells_at(cells, c);
        bool is_time = role == TL_COLUMN_TIME || role == TL_COLUMN_DATE;
        if ((role == TL_COLUMN_LATITUDE && strpbrk(cell, "0123456789")) ||
            (is_time && tl_times_parse_date(cell, TL_DAY_FIRST, &(tl_table_time){0})))
            return;
        if (role != TL_COLUMN_STATION && !is_time)
            has_text |= role != TL_COLUMN_UNUSED && tl_number_parse(cell, 0, &number) == TL_CELL_TEXT;
    }
    if (!has_text)
        return;

    layout->header_line = line.number;
    for (int c = 0; c < layout->count; c++) {
        const char *text = layout->headings[c].text, *units = cell_text(ctx, cells, c);
        if (units[strspn(units, "-[]()")])
            layout->headings[c] = tl_heading_read(ctx, rules, text, tl_format(ctx, "%s (%s)", text, units));
    }
}

tl_lines *tl_csv_layout_open(tl_ctx *ctx, const tl_csv_layout *layout, const char *path)
{
    tl_lines *lines = tl_lines_open(ctx, path);
    tl_line line = {0};
    while (line.number < layout->header_line && tl_lines_next(ctx, lines, &line))
        continue;
    return lines;
}

static void find_time_columns(tl_ctx *ctx, tl_csv_layout *layout)
{
    const int *of_role = layout->of_role;
    bool has_parts =
        of_role[TL_COLUMN_YEAR] >= 0 && of_role[TL_COLUMN_MONTH] >= 0 && of_role[TL_COLUMN_DAY] >= 0;
    layout->date_column = of_role[TL_COLUMN_DATE];
    if (layout->date_column < 0)
        layout->date_column = has_parts ? of_role[TL_COLUMN_YEAR] : of_role[TL_COLUMN_TIME];
    tl_check(ctx, layout->date_column >= 0,
             "it has no column of times; head one 'time', or name it as with --columns WHEN=time");

    for (tl_column_role role = TL_COLUMN_TIME; role < TL_COLUMN_ZONE; role++) {
        if (of_role[role] < 0)
            continue;
        const tl_heading *heading = &layout->headings[of_role[role]];
        if (heading->order != TL_ORDER_UNKNOWN)
            layout->order = heading->order;
        if (heading->stated.has_zone || heading->stated.has_clock)
            layout->stated = heading->stated;
    }
}

/* A column has its own decimal mark, or else the one that all other columns agree on. */
static void share_marks(tl_csv_layout *layout)
{
    bool has_points = memchr(layout->marks, '.', (size_t)layout->count);
    bool has_commas = memchr(layout->marks, ',', (size_t)layout->count);
    char shared = 0;
    if (has_commas != has_points || layout->separator == ',')
        shared = has_commas && !has_points ? ',' : '.';
    for (int c = 0; c < layout->count; c++)
        if (!layout->marks[c])
            layout->marks[c] = shared;
}

static void note_marks(tl_csv_layout *layout, const tl_cells *cells)
{
    for (int c = 0; c < TL_MIN(layout->count, cells->count); c++) {
        tl_column_role role = layout->headings[c].role;
        bool is_angle = role == TL_COLUMN_LATITUDE || role == TL_COLUMN_LONGITUDE;
        const char *mark = strpbrk(cells->items[c], ".,");
        if (layout->marks[c] || !mark ||
            (!is_angle && role != TL_COLUMN_VARIABLE && role != TL_COLUMN_ELEVATION))
            continue;

        /* No angle has thousands. */
        double number;
        bool is_decimal = is_angle && tl_number_parse(cells->items[c], *mark, &number) == TL_CELL_NUMBER;
        layout->marks[c] = is_decimal ? *mark : tl_number_mark(cells->items[c]);
    }
}

static void study_rows(tl_ctx *ctx, tl_csv_layout *layout, const char *path, tl_cells *cells)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_lines *lines = tl_csv_layout_open(ctx, layout, path);
    tl_line line;
    bool has_year_last = false;
    for (size_t row = 0; row < SAMPLED_ROWS || (has_year_last && layout->order == TL_ORDER_UNKNOWN); row++) {
        if (!tl_cells_next(ctx, lines, layout->separator, &line, cells))
            break;
        note_marks(layout, cells);
        if (layout->order == TL_ORDER_UNKNOWN)
            has_year_last |= tl_times_find_order(tl_cells_at(cells, layout->date_column), &layout->order);
    }
    share_marks(layout);
    tl_scope_close(ctx, scope);
}

tl_csv_layout tl_csv_layout_find(tl_ctx *ctx, const char *path, const tl_heading_rules *rules)
{
    tl_csv_layout layout = {.date_column = -1};
    tl_cells *cells = TL_NEW(ctx, tl_cells, 1);
    tl_lines *lines = tl_lines_open(ctx, path);
    if (!find_header(ctx, &layout, rules, lines, cells))
        return layout;
    tl_check(ctx, layout.count < TL_MOST_CELLS, "it has %d columns or more", TL_MOST_CELLS);
    take_units(ctx, &layout, rules, lines, cells);

    bool has_variables = false;
    for (int c = 0; c < layout.count; c++)
        has_variables |= layout.headings[c].role == TL_COLUMN_VARIABLE;
    for (int c = 0; !has_variables && c < layout.count; c++)
        if (layout.headings[c].role >= TL_COLUMN_TIME)
            layout.headings[c].role = TL_COLUMN_UNUSED;
    tl_heading_choose(ctx, layout.headings, layout.count, layout.of_role);
    if (has_variables)
        find_time_columns(ctx, &layout);

    layout.marks = TL_NEW(ctx, char, (size_t)layout.count);
    study_rows(ctx, &layout, path, cells);
    return layout;
}
