/* HARMONIE's vobs files, of versions 2 to 4. Only their surface reports are read. Declared in read.h. */
#include "base/file.h"
#include "stations/lines.h"
#include "stations/numbers.h"
#include "stations/read.h"

#include <stdlib.h>

enum { MOST_PARAMETERS = 1000, LEADING_FIELDS = 4 };

typedef struct {
    tl_lines *lines;
    tl_line line;
    char *fields[LEADING_FIELDS + MOST_PARAMETERS + 1]; /* of that line */
    int n_fields;
} reader;

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static void split_fields(reader *r)
{
    char *c = r->line.text;
    while (r->n_fields < (int)TL_COUNT(r->fields)) {
        while (is_blank(*c))
            *c++ = '\0';
        if (!*c)
            return;
        r->fields[r->n_fields++] = c;
        while (*c && !is_blank(*c))
            c++;
    }
}

static bool read_fields(tl_ctx *ctx, reader *r)
{
    r->n_fields = 0;
    while (r->n_fields == 0) {
        if (!tl_require(ctx, tl_lines_next(ctx, r->lines, &r->line),
                        "it ends after line %zu, before its last station; copy it again", r->line.number))
            return false;
        split_fields(r);
    }
    return true;
}

/* Fortran fills a field that is too narrow with asterisks, which count as a missing value. */
static double number_at(tl_ctx *ctx, const reader *r, int field)
{
    double number = NAN;
    if (field >= 0 && field < TL_MIN(r->n_fields, (int)TL_COUNT(r->fields)))
        tl_check(ctx, tl_number_parse(r->fields[field], '.', &number) != TL_CELL_TEXT,
                 "line %zu has '%.40s', which is no number", r->line.number, r->fields[field]);
    return number;
}

static int count_at(tl_ctx *ctx, const reader *r, int field, int most)
{
    double count = number_at(ctx, r, field);
    bool is_count =
        tl_require(ctx, count >= 0 && count <= most && count == floor(count),
                   "line %zu lacks a count from 0 to %d; is this a vobs file?", r->line.number, most);
    return is_count ? (int)count : 0;
}

static int64_t time_of_name(tl_ctx *ctx, const char *path)
{
    const char *name = tl_path_name(ctx, path);
    for (const char *c = name; *c; c += TL_MAX(strspn(c, "0123456789"), 1)) {
        int digits = (int)strspn(c, "0123456789");
        tl_period time;
        if (digits >= (int)strlen("YYYYMMDDhh") && tl_date_parse(tl_format(ctx, "%.*s", digits, c), &time))
            return time.first;
    }
    tl_fail(ctx, "a vobs file has its time only in its name; name it like vobs2024030106");
    return 0;
}

/* `hours` are those that the file gives the parameter. */
static tl_heading heading_of(tl_ctx *ctx, const tl_reports *reports, const char *name, int hours)
{
    /* PE alone is the precipitation of 12 hours, and PE3 that of 3. */
    const char *stem = name, *ending = tl_after(name, "PE");
    if (ending && strlen(ending) <= 2 && !ending[strspn(ending, "0123456789")]) {
        stem = "PE";
        int named = *ending ? (int)strtol(ending, NULL, 10) : 12;
        hours = hours > 0 && !*ending ? hours : named;
    }

    const tl_station_parameter *parameter = tl_station_parameter_of_vobs(stem);
    const char *meaning = "";
    if (parameter && !parameter->has_period)
        meaning = tl_format(ctx, "%s (%s)", parameter->name, parameter->harp_units);
    else if (parameter && hours > 0)
        meaning = tl_format(ctx, "%s (%s, %dh)", parameter->name, parameter->harp_units, hours);
    return tl_heading_read(ctx, &reports->rules, tl_format(ctx, "%s", tl_lines_utf8(ctx, name)), meaning);
}

/* Returns how many there are. */
static int read_headings(tl_ctx *ctx, reader *r, const tl_reports *reports, int version, tl_heading *headings)
{
    read_fields(ctx, r);
    if (version < 4) {
        tl_words names = tl_split(ctx, "NN DD FF TT RH PS PE QQ VI TD TX TN GW GX WX", " ");
        for (size_t p = 0; p < names.count; p++)
            headings[p] = heading_of(ctx, reports, names.items[p], 0);
        return (int)names.count;
    }

    int count = count_at(ctx, r, 0, MOST_PARAMETERS);
    for (int p = 0; p < count && read_fields(ctx, r); p++) {
        headings[p] = heading_of(ctx, reports, r->fields[0], count_at(ctx, r, 1, 10000));
        /* Some files have both PE and PE12. The first of them serves. */
        for (int earlier = 0; earlier < p; earlier++)
            if (headings[earlier].variable == headings[p].variable &&
                headings[earlier].period == headings[p].period)
                headings[p].role = TL_COLUMN_UNUSED;
    }
    return tl_ok(ctx) ? count : 0;
}

void tl_reports_read_vobs(tl_ctx *ctx, tl_reports *reports, const char *path)
{
    int64_t time = time_of_name(ctx, path);
    reader *r = TL_NEW(ctx, reader, 1);
    r->lines = tl_lines_open(ctx, path);
    if (!read_fields(ctx, r))
        return;
    int stations = count_at(ctx, r, 0, 10000000), version = count_at(ctx, r, r->n_fields - 1, 100);
    tl_check(ctx, version >= 2 && version <= 4, "it is a vobs file of version %d, but only 2 to 4 are known",
             version);
    if (stations == 0 || !tl_ok(ctx))
        return;

    tl_heading *headings = TL_NEW(ctx, tl_heading, MOST_PARAMETERS);
    int count = read_headings(ctx, r, reports, version, headings);
    const int *columns = tl_reports_begin_table(ctx, reports, headings, count);
    for (int s = 0; s < stations && read_fields(ctx, r); s++) {
        /* The rows of early versions may end before the parameters that were added later. */
        bool is_short = version < 4 && r->n_fields > LEADING_FIELDS && r->n_fields < LEADING_FIELDS + count;
        tl_check(ctx, is_short || r->n_fields == LEADING_FIELDS + count,
                 "line %zu has %d numbers, where a station has %d; is this a vobs file, and whole?",
                 r->line.number, r->n_fields, LEADING_FIELDS + count);

        tl_station_site site = {.name = r->fields[0] +
                                        TL_MIN(strspn(r->fields[0], "0"), strlen(r->fields[0]) - 1),
                                .latitude = number_at(ctx, r, 1),
                                .longitude = number_at(ctx, r, 2),
                                .elevation = number_at(ctx, r, 3)};
        float *values = tl_reports_add_row(ctx, reports, tl_sites_add(ctx, reports->sites, site), time);
        for (int c = 0; columns[c] >= 0; c++) {
            double number = number_at(ctx, r, LEADING_FIELDS + columns[c]);
            values[c] = number == -99 ? NAN : tl_reports_number(number);
        }
    }
    tl_reports_end_table(ctx, reports);
}
