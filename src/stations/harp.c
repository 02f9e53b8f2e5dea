/* harp's OBSTABLE files: the table SYNOP, with its units in SYNOP_params. Declared in read.h. */
#include "base/path.h"
#include "formats/sqlite.h"
#include "stations/lines.h"
#include "stations/read.h"

#include <stdlib.h>

static const char *text_at(sqlite3_stmt *row, int column)
{
    const char *text = column >= 0 ? (const char *)sqlite3_column_text(row, column) : NULL;
    return text ? text : "";
}

static double number_at(tl_ctx *ctx, sqlite3_stmt *row, int column)
{
    sqlite3_value *value = column >= 0 ? sqlite3_column_value(row, column) : NULL;
    int type = value ? sqlite3_value_numeric_type(value) : SQLITE_NULL;
    if (type == SQLITE_FLOAT || type == SQLITE_INTEGER)
        return sqlite3_value_double(value);
    tl_check(ctx, type == SQLITE_NULL, "the column %s of SYNOP has a value that is no number",
             sqlite3_column_name(row, column));
    return NAN;
}

/* A view does not count, since reading it may never end. */
static bool has_table(tl_ctx *ctx, sqlite3 *database, const char *name)
{
    const char *query = tl_format(
        ctx, "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = '%s' COLLATE NOCASE", name);
    return tl_sqlite_step(ctx, tl_sqlite_prepare(ctx, database, query));
}

/* From each parameter's name to its units and its hours. */
static const json_t *read_parameters(tl_ctx *ctx, sqlite3 *database)
{
    json_t *parameters = tl_json_own(ctx, json_object());
    if (!has_table(ctx, database, "SYNOP_params"))
        return parameters;

    sqlite3_stmt *row =
        tl_sqlite_prepare(ctx, database, "SELECT parameter, units, accum_hours FROM SYNOP_params");
    while (tl_sqlite_step(ctx, row))
        json_object_set_new(
            parameters, text_at(row, 0),
            json_pack("{ss si}", "units", text_at(row, 1), "hours", sqlite3_column_int(row, 2)));
    return parameters;
}

/* The column's name and what is known of it, as a heading. */
static const char *meaning_of(tl_ctx *ctx, const char *name, const json_t *stated)
{
    const tl_station_parameter *parameter = tl_station_parameter_of_harp(name);
    const char *units = tl_json_string(stated, "units", "unknown");
    int hours = tl_json_int(stated, "hours", 0);
    if (tl_after(name, "AccPcp") && !tl_after(name, "AccPcpOther"))
        return tl_format(ctx, "%s (%s)", name, tl_equal(units, "unknown") ? "mm" : units);
    if (!parameter)
        return tl_equal(units, "unknown") ? name : tl_format(ctx, "%s (%s)", name, units);

    /* Without the table of parameters, the values tell the units where they can. */
    if (tl_equal(units, "unknown"))
        units = parameter->gross > 0 && parameter->signs[0].units ? "" : parameter->harp_units;
    if (!parameter->has_period)
        return tl_format(ctx, "%s (%s)", parameter->name, units);
    return hours > 0 ? tl_format(ctx, "%s (%s, %dh)", parameter->name, units, hours) : "";
}

void tl_reports_read_harp(tl_ctx *ctx, tl_reports *reports, const char *path)
{
    sqlite3 *database = tl_sqlite_open(ctx, path, SQLITE_OPEN_READONLY);
    tl_check(ctx, has_table(ctx, database, "SYNOP"),
             "it has no table SYNOP; give one of harp's OBSTABLE files");
    const json_t *parameters = read_parameters(ctx, database);
    sqlite3_stmt *row = tl_sqlite_prepare(ctx, database, "SELECT * FROM SYNOP");
    if (!tl_ok(ctx))
        return;

    int count = sqlite3_column_count(row), of_role[TL_COLUMN_VARIABLE];
    tl_heading *headings = TL_NEW(ctx, tl_heading, (size_t)count);
    for (int c = 0; c < count; c++) {
        const char *name = tl_format(ctx, "%s", tl_lines_utf8(ctx, sqlite3_column_name(row, c)));
        headings[c] = tl_heading_read(ctx, &reports->rules, name,
                                      meaning_of(ctx, name, json_object_get(parameters, name)));
    }
    tl_heading_choose(ctx, headings, count, of_role);
    tl_check(ctx,
             of_role[TL_COLUMN_LATITUDE] >= 0 && of_role[TL_COLUMN_LONGITUDE] >= 0 &&
                 of_role[TL_COLUMN_TIME] >= 0,
             "its table SYNOP lacks lat, lon or valid_dttm");

    const int *columns = tl_reports_begin_table(ctx, reports, headings, count);
    while (tl_sqlite_step(ctx, row)) {
        tl_station_site site = {.latitude = number_at(ctx, row, of_role[TL_COLUMN_LATITUDE]),
                                .longitude = number_at(ctx, row, of_role[TL_COLUMN_LONGITUDE]),
                                .elevation = number_at(ctx, row, of_role[TL_COLUMN_ELEVATION])};
        double time = number_at(ctx, row, of_role[TL_COLUMN_TIME]);
        bool has_time = fabs(time) < 1e11;
        site.name = text_at(row, of_role[TL_COLUMN_STATION]);

        float *values =
            tl_reports_add_row(ctx, reports, has_time ? tl_sites_add(ctx, reports->sites, site) : -1,
                               has_time ? llround(time) : 0);
        for (int c = 0; columns[c] >= 0; c++)
            values[c] = tl_reports_number(number_at(ctx, row, columns[c]));
    }
    tl_reports_end_table(ctx, reports);
}
