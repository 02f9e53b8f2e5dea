/* Forecasts at places as one of harp's FCTABLE files, in its names and units. Declared in table.h. */
#include "forecast/places/table.h"
#include "formats/sqlite.h"

/* The columns before those of the members. SQLite counts a statement's parameters from 1. */
enum { START = 1, LEAD, VALID, STATION, LATITUDE, LONGITUDE, GROUND, PARAMETER, UNITS, FIRST_MEMBER };

typedef struct {
    sqlite3 *database;
    sqlite3_stmt *insert;
    tl_conversion to_harp;
    bool is_accumulated; /* harp has precipitation as the sum since the start */
} writer;

/* NULL if harp has no name for the variable as the model has it. */
static const tl_station_parameter *parameter_of(const tl_place_table *table, int variable)
{
    const tl_variable *own = &table->observed.variables->items[table->chosen[variable]];
    const tl_station_parameter *parameter = tl_station_parameter_named(own->name);
    bool has_gaps = tl_equal(own->name, "tp") && own->meaning.period != table->form.source->timestep;
    return has_gaps ? NULL : parameter;
}

static const char *name_of(const tl_place_table *table, int variable)
{
    const tl_station_parameter *parameter = parameter_of(table, variable);
    return parameter ? parameter->harp : table->form.variables->items[variable].name;
}

static void create_table(tl_ctx *ctx, writer *w, const tl_forecast_form *form)
{
    const char *members = form->members > 0 ? "" : ", tlkit_det REAL",
               *marks = form->members > 0 ? "" : ", ?";
    for (int member = 0; member < form->members; member++) {
        members = tl_format(ctx, "%s, tlkit_mbr%03d REAL", members, member);
        marks = tl_format(ctx, "%s, ?", marks);
    }

    /* A column of integers turns a name of digits into a number, so all names must be such. */
    bool are_numbers = true;
    for (const tl_station_site *site = form->sites->items; site < form->sites->items + form->sites->count;
         site++)
        are_numbers &= !site->name[strspn(site->name, "0123456789")] && strlen(site->name) <= 15;

    tl_sqlite_run(
        ctx, w->database,
        tl_format(
            ctx,
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
            "CREATE TABLE FC(fcst_dttm INTEGER, lead_time INTEGER, valid_dttm INTEGER, SID %s, lat REAL, "
            "lon REAL, model_elevation REAL, parameter TEXT, units TEXT%s);"
            "CREATE UNIQUE INDEX index_fcst_dttm_lead_time_SID ON FC(fcst_dttm, lead_time, SID)",
            are_numbers ? "INTEGER" : "TEXT", members));
    /* harp knows a station only by its SID, so of one that has moved, the last place serves. */
    w->insert = tl_sqlite_prepare(
        ctx, w->database,
        tl_format(ctx, "INSERT OR REPLACE INTO FC VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?%s)", marks));
}

static void begin(tl_ctx *ctx, tl_place_file *file)
{
    const tl_forecast_form *form = &file->table->form;
    const tl_station_parameter *parameter = parameter_of(file->table, file->variable);
    const char *units = form->variables->items[file->variable].meaning.units;
    writer *w = file->state = TL_NEW(ctx, writer, 1);
    w->to_harp = TL_SAME_UNITS;
    if (parameter) {
        bool is_cloud = tl_equal(parameter->harp_units, "oktas");
        if (tl_units_convert(ctx, units, is_cloud ? "0.125" : parameter->harp_units, parameter->name,
                             &w->to_harp))
            units = parameter->harp_units;
        w->is_accumulated = tl_equal(parameter->name, "tp");
    }

    file->draft = tl_draft_name(ctx, file->path);
    w->database = tl_sqlite_open(ctx, file->draft->temporary, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
    create_table(ctx, w, form);
    if (!tl_ok(ctx))
        return;
    sqlite3_bind_text(w->insert, PARAMETER, name_of(file->table, file->variable), -1, SQLITE_STATIC);
    sqlite3_bind_text(w->insert, UNITS, units, -1, SQLITE_STATIC);
}

/* totals: [member], the sums of the site's earlier leads. SQLite stores NaN as NULL. */
static void add_row(tl_ctx *ctx, const tl_place_file *file, size_t site, int lead, double *totals)
{
    const writer *w = file->state;
    const tl_place_table *table = file->table;
    const tl_station_site *place = &table->form.sites->items[site];
    int64_t seconds = lead * table->form.source->timestep;
    sqlite3_bind_int64(w->insert, START, table->form.start);
    sqlite3_bind_double(w->insert, LEAD, (double)seconds / 3600);
    sqlite3_bind_int64(w->insert, VALID, table->form.start + seconds);
    sqlite3_bind_text(w->insert, STATION, place->name, -1, SQLITE_STATIC);
    sqlite3_bind_double(w->insert, LATITUDE, place->latitude);
    sqlite3_bind_double(w->insert, LONGITUDE, place->longitude);
    sqlite3_bind_double(w->insert, GROUND, table->ground[site]);

    for (int member = 0; member < tl_place_table_members(table); member++) {
        double value = tl_place_table_values(table, lead, member, file->variable)[site] * w->to_harp.scale +
                       w->to_harp.offset;
        totals[member] = w->is_accumulated && lead > 1 ? totals[member] + value : value;
        sqlite3_bind_double(w->insert, FIRST_MEMBER + member, totals[member]);
    }
    tl_sqlite_step(ctx, w->insert);
}

static void add(tl_ctx *ctx, tl_place_file *file)
{
    const tl_forecast_form *form = &file->table->form;
    size_t members = (size_t)tl_place_table_members(file->table);
    double *totals = TL_NEW(ctx, double, form->sites->count * members);
    for (int lead = 1; lead <= form->steps; lead++)
        for (size_t site = 0; tl_ok(ctx) && site < form->sites->count; site++)
            add_row(ctx, file, site, lead, totals + site * members);
}

static void end(tl_ctx *ctx, tl_place_file *file)
{
    const writer *w = file->state;
    tl_sqlite_run(ctx, w->database, "COMMIT");
}

const tl_place_format tl_place_harp = {.endings = "sqlite",
                                       .has_one_variable = true,
                                       .name_of = name_of,
                                       .begin = begin,
                                       .add = add,
                                       .end = end,
                                       .head = "SQLite format 3"};
