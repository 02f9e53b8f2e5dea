/* Forecasts at places as CSV, with a row for each start, station, member and lead. Declared in table.h. */
#include "formats/csv.h"
#include "forecast/places/table.h"

#define HEAD "station,latitude,longitude,elevation,model_elevation,start,lead_hours,time"

/* The units and the period are in brackets, as stations/heading.h reads them. */
static const char *heading_of(tl_ctx *ctx, const tl_variable *variable)
{
    const char *units = variable->meaning.units;
    const char *heading = *units ? tl_format(ctx, "%s (%s)", variable->name, units) : variable->name;
    if (variable->meaning.period == 0)
        return heading;
    return tl_format(ctx, "%s (%s)", heading, tl_duration_label((double)variable->meaning.period).text);
}

static void begin(tl_ctx *ctx, tl_place_file *file)
{
    const tl_forecast_form *form = &file->table->form;
    file->draft = tl_draft_open(ctx, file->path);
    if (!tl_ok(ctx))
        return;

    FILE *out = file->draft->stream;
    fputs(form->members > 0 ? HEAD ",member" : HEAD, out);
    for (int v = 0; v < form->variables->count; v++) {
        fputc(',', out);
        tl_csv_write_text(out, heading_of(ctx, &form->variables->items[v]));
    }
    fputc('\n', out);
}

/* A missing value leaves its cell empty. */
static void write_cell(FILE *out, double value)
{
    fputc(',', out);
    if (!isnan(value))
        fprintf(out, "%.8g", value);
}

static void write_row(FILE *out, const tl_place_table *table, size_t site, int member, int lead)
{
    const tl_forecast_form *form = &table->form;
    const tl_station_site *place = &form->sites->items[site];
    int64_t seconds = lead * form->source->timestep;
    tl_csv_write_text(out, place->name);
    write_cell(out, place->latitude);
    write_cell(out, place->longitude);
    write_cell(out, place->elevation);
    write_cell(out, round(table->ground[site] * 10.0) / 10);
    fprintf(out, ",%sZ,%g,%sZ", tl_date_label(form->start).text, (double)seconds / 3600,
            tl_date_label(form->start + seconds).text);
    if (form->members > 0)
        fprintf(out, ",%d", member);

    for (int v = 0; v < form->variables->count; v++)
        write_cell(out, tl_place_table_values(table, lead, member, v)[site]);
    fputc('\n', out);
}

static void add(tl_ctx *ctx, tl_place_file *file)
{
    const tl_place_table *table = file->table;
    for (size_t site = 0; site < table->form.sites->count; site++)
        for (int member = 0; member < tl_place_table_members(table); member++)
            for (int lead = 1; lead <= table->form.steps; lead++)
                write_row(file->draft->stream, table, site, member, lead);
    tl_draft_flush(ctx, file->draft);
}

const tl_place_format tl_place_csv = {.endings = "csv", .head = HEAD, .begin = begin, .add = add};
