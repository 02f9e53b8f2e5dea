/* Tables of stations as text, with a row for each station and time. Declared in read.h. */
#include "stations/csv_layout.h"
#include "stations/numbers.h"
#include "stations/read.h"

/* Rows repeat their times, so each spelling is read once and then remembered. */
enum { REMEMBERED_TIMES = 1 << 15, LONGEST_TIME_KEY = 56 };

typedef struct {
    char key[LONGEST_TIME_KEY]; /* the cells that give the time */
    int64_t time;
} remembered_time;

typedef struct {
    tl_reports *reports;
    tl_csv_layout layout;
    const int *columns; /* those of variables */
    double metres;      /* of one unit of the elevation */
    tl_line line;
    tl_cells cells;

    int time_columns[TL_COLUMN_VARIABLE], n_time_columns;
    remembered_time *remembered;
    bool has_clocks; /* some row has a time of day */
} reader;

static const char *cell_of(const reader *r, tl_column_role role)
{
    return tl_cells_at(&r->cells, r->layout.of_role[role]);
}

static void refuse_cell(tl_ctx *ctx, const reader *r, int column, const char *complaint)
{
    tl_fail(ctx, "line %zu has '%.60s' in the column '%s', which %s", r->line.number,
            tl_lines_utf8(ctx, tl_cells_at(&r->cells, column)), r->layout.headings[column].text, complaint);
}

static double number_at(tl_ctx *ctx, const reader *r, int column)
{
    if (column < 0)
        return NAN;
    const char *text = tl_cells_at(&r->cells, column);
    double number;
    tl_cell_content content = tl_number_parse(text, r->layout.marks[column], &number);
    if (content == TL_CELL_AMBIGUOUS)
        refuse_cell(ctx, r, column, "may have a decimal mark or thousands; save the table without thousands");
    else if (content == TL_CELL_TEXT && tl_number_mark(text))
        refuse_cell(ctx, r, column, "has another decimal mark than the rows before it; use one throughout");
    else if (content == TL_CELL_TEXT)
        refuse_cell(ctx, r, column, "is no number; correct the cell, or empty it");
    return number;
}

static void refuse_date(tl_ctx *ctx, const reader *r, const char *date)
{
    const tl_heading *heading = &r->layout.headings[r->layout.date_column];
    const char *name = heading->role == TL_COLUMN_DATE ? "date" : "time";
    tl_date_order order = TL_ORDER_UNKNOWN;
    if (r->layout.order == TL_ORDER_UNKNOWN && tl_times_find_order(date, &order))
        refuse_cell(ctx, r, r->layout.date_column,
                    tl_format(ctx, "is ambiguous, since day or month may come first; give %s, or month first",
                              tl_heading_option(ctx, heading, tl_format(ctx, "%s (day first)", name))));
    else
        refuse_cell(ctx, r, r->layout.date_column,
                    "is no time in UTC or at a fixed offset; write it like 2024-03-01T06:00+01:00");
}

/* Adds the time of day that another column has, if one does. A whole time in it takes the date's place. */
static void add_clock(tl_ctx *ctx, const reader *r, tl_table_time *time)
{
    const int *of_role = r->layout.of_role;
    int column = of_role[TL_COLUMN_TIME] != r->layout.date_column ? of_role[TL_COLUMN_TIME] : -1;
    column = column >= 0 ? column : of_role[TL_COLUMN_HOUR];
    if (column < 0 || time->has_clock)
        return;

    const char *text = tl_cells_at(&r->cells, column), *minute = cell_of(r, TL_COLUMN_MINUTE);
    if (column == of_role[TL_COLUMN_HOUR] && *minute)
        text = tl_format(ctx, "%s:%s", text, minute);
    tl_table_time clock;
    if (tl_times_parse_clock(text, &clock))
        clock.seconds += time->seconds;
    else if (!tl_times_parse_date(text, r->layout.order, &clock))
        refuse_cell(ctx, r, column, "is no time of day; write it like 06:00");
    *time = clock;
}

static int offset_of(tl_ctx *ctx, const reader *r, tl_table_time time)
{
    int offset = time.has_zone ? time.offset : r->layout.stated.offset;
    if (time.has_zone || r->layout.stated.has_zone)
        return offset;

    const char *zone = cell_of(r, TL_COLUMN_ZONE);
    const tl_heading *heading = &r->layout.headings[r->layout.date_column];
    if (*zone && !tl_times_parse_zone(zone, &offset))
        refuse_cell(ctx, r, r->layout.of_role[TL_COLUMN_ZONE],
                    tl_format(ctx, "is no fixed offset from UTC; give that of the times, as with %s",
                              tl_heading_option(ctx, heading, "time (UTC+1)")));
    tl_check(ctx, *zone || !r->layout.mentions_local_time,
             "its title speaks of local time; give the offset of its times, as with %s",
             tl_heading_option(ctx, heading, "time (UTC+1)"));
    return offset;
}

static int64_t parse_time(tl_ctx *ctx, reader *r)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *date = tl_cells_at(&r->cells, r->layout.date_column);
    if (r->layout.date_column == r->layout.of_role[TL_COLUMN_YEAR])
        date = tl_format(ctx, "%s-%s-%s", date, cell_of(r, TL_COLUMN_MONTH), cell_of(r, TL_COLUMN_DAY));

    tl_table_time time;
    if (!tl_times_parse_date(date, r->layout.order, &time))
        refuse_date(ctx, r, date);
    add_clock(ctx, r, &time);
    r->has_clocks |= time.has_clock;
    if (!time.has_clock)
        time.seconds += r->layout.stated.seconds;

    time.seconds -= offset_of(ctx, r, time);
    tl_scope_close(ctx, scope);
    return time.seconds;
}

static int64_t time_of(tl_ctx *ctx, reader *r)
{
    remembered_time own = {0};
    size_t length = 0;
    for (int c = 0; c < r->n_time_columns; c++) {
        const char *cell = tl_cells_at(&r->cells, r->time_columns[c]);
        size_t size = strlen(cell) + 1;
        if (length + size > sizeof own.key)
            return parse_time(ctx, r);
        memcpy(own.key + length, cell, size);
        length += size;
    }

    uint64_t hash = 0, word;
    for (size_t i = 0; i < length; i += sizeof word) {
        memcpy(&word, own.key + i, sizeof word);
        hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
    }
    remembered_time *known = &r->remembered[(hash >> 48) % REMEMBERED_TIMES];
    if (memcmp(known->key, own.key, sizeof own.key) != 0) {
        own.time = parse_time(ctx, r);
        *known = own;
    }
    return known->time;
}

static bool has_digit(const char *text)
{
    while (*text && (*text < '0' || *text > '9'))
        text++;
    return *text;
}

/* Empty rows, comments, totals and repeated headers have no time. In a list of places they have no latitude.
 */
static bool is_report(reader *r)
{
    const char *first = r->cells.items[0];
    bool has_place = has_digit(cell_of(r, TL_COLUMN_LATITUDE)) && has_digit(cell_of(r, TL_COLUMN_LONGITUDE));
    if (r->cells.count == 1 || (*first == '#' && !has_place))
        return false;
    if (r->layout.date_column < 0) {
        r->reports->unplaced += !has_place && *first && r->cells.count >= r->layout.count;
        return has_place;
    }

    bool has_time = has_digit(tl_cells_at(&r->cells, r->layout.date_column));
    r->reports->unplaced += has_place && !has_time;
    return has_time;
}

static void check_width(tl_ctx *ctx, const reader *r)
{
    int count = r->cells.count;
    while (count > r->layout.count && !*r->cells.items[count - 1])
        count--;
    tl_check(ctx, count <= r->layout.count,
             "line %zu has %d cells, but the header has %d; put quotes around cells with '%c' in them",
             r->line.number, count, r->layout.count, r->layout.separator);
    tl_check(ctx, count >= r->layout.count || r->line.is_closed,
             "it ends within line %zu; copy it again, or complete that line", r->line.number);
}

static void read_row(tl_ctx *ctx, reader *r)
{
    const int *of_role = r->layout.of_role;
    if (r->cells.count != r->layout.count)
        check_width(ctx, r);
    tl_station_site place = {.name = cell_of(r, TL_COLUMN_STATION),
                             .latitude = number_at(ctx, r, of_role[TL_COLUMN_LATITUDE]),
                             .longitude = number_at(ctx, r, of_role[TL_COLUMN_LONGITUDE]),
                             .elevation = number_at(ctx, r, of_role[TL_COLUMN_ELEVATION]) * r->metres};
    int64_t time = r->layout.date_column >= 0 ? time_of(ctx, r) : 0;
    if (!tl_ok(ctx))
        return;

    int32_t site = tl_sites_add(ctx, r->reports->sites, place);
    if (!tl_ok(ctx))
        tl_fail(ctx, "line %zu: %s", r->line.number, tl_recover(ctx));
    float *values = tl_reports_add_row(ctx, r->reports, site, time);
    for (int c = 0; r->columns[c] >= 0; c++)
        values[c] = tl_reports_number(number_at(ctx, r, r->columns[c]));
}

void tl_reports_read_csv(tl_ctx *ctx, tl_reports *reports, const char *path)
{
    reader *r = TL_NEW(ctx, reader, 1);
    r->reports = reports;
    r->layout = tl_csv_layout_find(ctx, path, &reports->rules);
    if (!tl_ok(ctx))
        return;

    const tl_csv_layout *layout = &r->layout;
    int elevation = layout->of_role[TL_COLUMN_ELEVATION];
    r->metres = elevation >= 0 ? tl_heading_metres(ctx, &layout->headings[elevation]) : 1;
    r->remembered = TL_NEW(ctx, remembered_time, REMEMBERED_TIMES);
    for (tl_column_role role = TL_COLUMN_TIME; role <= TL_COLUMN_ZONE; role++)
        if (layout->of_role[role] >= 0)
            r->time_columns[r->n_time_columns++] = layout->of_role[role];

    size_t earlier_rows = reports->rows;
    r->columns = tl_reports_begin_table(ctx, reports, layout->headings, layout->count);
    tl_lines *lines = tl_csv_layout_open(ctx, layout, path);
    while (tl_cells_next(ctx, lines, layout->separator, &r->line, &r->cells))
        if (is_report(r))
            read_row(ctx, r);

    tl_check(ctx, reports->rows == earlier_rows || r->has_clocks || layout->stated.has_clock,
             "its dates have no time of day, so the values may be daily means; if they are of one time, give "
             "it as with %s",
             tl_heading_option(ctx, &layout->headings[layout->date_column], "time (00:00)"));
    tl_reports_end_table(ctx, reports);
}
