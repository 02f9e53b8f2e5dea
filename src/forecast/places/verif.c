/* Forecasts at places in the text format of verif, beside any reports. Declared in table.h. */
#include "forecast/places/table.h"

#define HEAD "# variable: "

/* verif knows a station by a number. Returns [site]: the names if all are different numbers, or else 1 to N.
 */
static const char **numbers_of(tl_ctx *ctx, const tl_sites *sites)
{
    enum { EXACT_DIGITS = 15 };
    json_t *seen = tl_json_own(ctx, json_object());
    for (const tl_station_site *site = sites->items; site < sites->items + sites->count; site++)
        if (!site->name[strspn(site->name, "0123456789")] && strlen(site->name) <= EXACT_DIGITS)
            json_object_set(seen, site->name + strspn(site->name, "0"), json_true());

    const char **numbers = TL_NEW(ctx, const char *, sites->count);
    for (size_t s = 0; s < sites->count; s++)
        numbers[s] =
            json_object_size(seen) == sites->count ? sites->items[s].name : tl_format(ctx, "%zu", s + 1);
    return numbers;
}

static bool has_reports(const tl_place_file *file)
{
    return tl_observed_gives(&file->table->observed, file->table->chosen[file->variable]);
}

static void begin(tl_ctx *ctx, tl_place_file *file)
{
    const tl_forecast_form *form = &file->table->form;
    const tl_variable *variable = &form->variables->items[file->variable];
    file->state = (void *)numbers_of(ctx, form->sites);
    file->draft = tl_draft_open(ctx, file->path);
    if (!tl_ok(ctx))
        return;

    FILE *out = file->draft->stream;
    fprintf(out, HEAD "%s\n", tl_printable(ctx, variable->name));
    if (*variable->meaning.units)
        fprintf(out, "# units: %s\n", tl_printable(ctx, variable->meaning.units));
    fprintf(out, "unixtime leadtime location lat lon altitude%s fcst", has_reports(file) ? " obs" : "");
    for (int member = 0; form->members > 1 && member < form->members; member++)
        fprintf(out, " e%d", member);
    fputc('\n', out);
}

static void write_number(FILE *out, double value)
{
    if (isnan(value))
        fputs(" nan", out);
    else
        fprintf(out, " %.9g", value);
}

/* The members' mean. Directions have no plain mean, so the control stands for them. */
static double single_forecast(const tl_place_file *file, int lead, size_t site)
{
    const tl_place_table *table = file->table;
    bool is_direction = tl_equal(table->form.variables->items[file->variable].name, "10wdir");
    int members = is_direction ? 1 : tl_place_table_members(table);
    double sum = 0;
    for (int member = 0; member < members; member++)
        sum += tl_place_table_values(table, lead, member, file->variable)[site];
    return sum / members;
}

static void add_lead(tl_ctx *ctx, const tl_place_file *file, int lead)
{
    const tl_place_table *table = file->table;
    const tl_forecast_form *form = &table->form;
    const char *const *numbers = file->state;
    FILE *out = file->draft->stream;
    int64_t seconds = lead * form->source->timestep;
    tl_observed_query query = {.variable = table->chosen[file->variable],
                               .time = form->start + seconds,
                               .period = form->variables->items[file->variable].meaning.period};
    const float *reports =
        has_reports(file) ? tl_observed_values(ctx, &table->observed, query, &(tl_report_faults){0}) : NULL;

    for (size_t s = 0; s < form->sites->count; s++) {
        const tl_station_site *site = &form->sites->items[s];
        fprintf(out, "%lld %g %s", (long long)form->start, (double)seconds / 3600, numbers[s]);
        write_number(out, site->latitude);
        write_number(out, site->longitude);
        write_number(out, site->elevation);
        if (reports)
            write_number(out, reports[table->reported_site[s]]);
        write_number(out, single_forecast(file, lead, s));
        for (int member = 0; form->members > 1 && member < form->members; member++)
            write_number(out, tl_place_table_values(table, lead, member, file->variable)[s]);
        fputc('\n', out);
    }
}

static void add(tl_ctx *ctx, tl_place_file *file)
{
    for (int lead = 1; lead <= file->table->form.steps; lead++) {
        tl_scope scope = tl_scope_open(ctx);
        add_lead(ctx, file, lead);
        tl_scope_close(ctx, scope);
    }
    tl_draft_flush(ctx, file->draft);
}

const tl_place_format tl_place_verif = {.endings = "txt",
                                        .has_one_variable = true,
                                        .has_reports = true,
                                        .head = HEAD,
                                        .begin = begin,
                                        .add = add};
