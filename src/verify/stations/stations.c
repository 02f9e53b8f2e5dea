/* Opening: which variables the models and the stations have in common, and where. Declared in stations.h. */
#include "verify/stations/stations.h"

#include "forecast/outputs.h"
#include "verify/stations/choices.h"

#include <stdlib.h>

static tl_model_outputs find_in(tl_ctx *ctx, const tl_verified_model *model, const tl_variable *variable)
{
    return tl_verified_model_find(ctx, model, &(tl_quantity){.name = variable->name, .parts = {variable}});
}

/* The variables of the reference, with the periods that the models share, and then the instants that only
 * other models have. */
static tl_variables outputs_of(tl_ctx *ctx, const tl_verified_models *models)
{
    size_t most = (size_t)models->variables->n_outputs;
    for (int m = 0; m < models->count; m++)
        most += (size_t)models->items[m].variables->n_outputs;

    tl_variables all = {.items = TL_NEW(ctx, tl_variable, most)};
    for (int o = 0; o < models->variables->n_outputs; o++) {
        tl_variable *variable = &all.items[all.n_outputs++];
        *variable = *tl_output(models->variables, o);
        for (const tl_verified_model *m = models->items;
             !*variable->meaning.units && m < models->items + models->count; m++) {
            tl_model_outputs found = find_in(ctx, m, variable);
            if (m->job && found.count == 1)
                variable->meaning.units = tl_output(m->variables, found.outputs[0])->meaning.units;
        }
    }

    for (const tl_verified_model *m = models->items; m < models->items + models->count; m++)
        for (int o = 0; o < m->variables->n_outputs; o++)
            if (tl_output(m->variables, o)->meaning.period == 0 &&
                tl_same_output(&all, tl_output(m->variables, o)) < 0)
                all.items[all.n_outputs++] = *tl_output(m->variables, o);
    all.count = all.n_outputs;
    return all;
}

/* The models as yet without their places. */
static void find_variables(tl_ctx *ctx, tl_stations *stations, const tl_verified_models *models)
{
    tl_variables outputs = outputs_of(ctx, models);
    stations->outputs = outputs.items;
    stations->variables = tl_station_variables_new(ctx, outputs.items, outputs.count);
    for (int m = 0; m < models->count; m++) {
        bool *has = TL_NEW(ctx, bool, (size_t)stations->variables.count);
        for (int v = 0; v < outputs.count; v++) {
            tl_model_outputs found = find_in(ctx, &models->items[m], &outputs.items[v]);
            has[v] =
                found.count == 1 && tl_fields_suits_period(stations->accumulator, &models->items[m],
                                                           found.outputs[0], outputs.items[v].meaning.period);
        }
        stations->models[m] = tl_modelled_new(ctx, &stations->variables, has, (tl_sampler){0});
    }
}

static int find_quantity(const tl_accumulator *accumulator, const char *name)
{
    for (int q = 0; q < accumulator->quantities.count; q++)
        if (tl_equal(accumulator->quantities.items[q].name, name))
            return q;
    return -1;
}

/* Returns [variable]: whether it would be scored if stations had it. */
static const bool *wanted_variables(tl_ctx *ctx, const tl_stations *stations,
                                    const tl_verify_request *request)
{
    bool *wanted = TL_NEW(ctx, bool, (size_t)stations->variables.count);
    for (int v = 0; v < stations->variables.count; v++) {
        bool is_summed = tl_equal(stations->variables.items[v].name, "tp") && request->variables &&
                         strcasestr(request->variables, "tp_");
        if (request->variables && !is_summed &&
            !tl_station_choices_name(ctx, request, stations->variables.names[v]))
            continue;
        for (int m = 0; m < stations->accumulator->systems.n_models; m++)
            wanted[v] |= tl_modelled_gives(&stations->models[m], v);
    }
    return wanted;
}

static void place_models(tl_ctx *ctx, tl_stations *stations, const tl_verified_models *models,
                         tl_sampler_method method)
{
    const tl_cutout *analysed = models->analysis ? models->analysis->source.grid : NULL;
    for (int m = 0; tl_ok(ctx) && m < models->count; m++) {
        const tl_verified_model *model = &models->items[m];
        tl_scope scope = tl_scope_labelled(ctx, model->name);
        tl_terrain terrain = tl_verified_model_terrain(ctx, model, analysed);
        stations->models[m].sampler =
            tl_sampler_new(ctx, method, stations->sites, model->grid, terrain.metres, terrain.land);
        tl_scope_merge(ctx, scope);
    }
}

/* Takes a site that one model does not cover from all. A model that is corrected for height would be
 * flattered beside one that is not, so a site that one has no ground for is corrected in none. */
static void share_sites(tl_stations *stations)
{
    int n_models = stations->accumulator->systems.n_models;
    for (size_t s = 0; s < stations->sites->count; s++) {
        bool is_covered = true, has_ground = true;
        for (int m = 0; m < n_models; m++) {
            is_covered &= stations->models[m].sampler.cells[s].count > 0;
            has_ground &= !isnan(stations->models[m].sampler.ground[s]);
        }
        for (int m = 0; m < n_models; m++) {
            if (!is_covered)
                stations->models[m].sampler.cells[s].count = 0;
            if (!has_ground)
                stations->models[m].sampler.ground[s] = NAN;
        }
        stations->outside += !is_covered;
        stations->corrected += has_ground && !isnan(stations->sites->items[s].elevation);
    }
}

static void warn_of_heights(tl_ctx *ctx, const tl_stations *stations)
{
    bool needs_heights = false;
    for (int q = 0; q < stations->n_quantities; q++) {
        const tl_station_parameter *parameter =
            tl_station_parameter_named(stations->variables.items[stations->quantities[q].variable].name);
        needs_heights |= parameter && parameter->correction != TL_UNCORRECTED;
    }
    size_t inside = stations->sites->count - stations->outside;
    if (needs_heights && stations->corrected < inside)
        tl_note(
            ctx,
            "warning     %zu of %zu stations are not corrected for height, since they have no elevation or a "
            "model has no orography",
            inside - stations->corrected, inside);
}

static void add_quantity(tl_ctx *ctx, tl_stations *stations, tl_accumulator *accumulator,
                         const tl_verify_request *request, tl_station_quantity added)
{
    const tl_variable *variable = &stations->variables.items[added.variable];
    const char *name = stations->variables.names[added.variable];
    if (added.period != variable->meaning.period)
        name = tl_format(ctx, "tp_%s", tl_duration_label((double)added.period).text);
    if (request->variables && !tl_station_choices_name(ctx, request, name))
        return;

    added.quantity = find_quantity(accumulator, name);
    if (added.quantity < 0) {
        added.quantity = accumulator->quantities.count++;
        accumulator->quantities.items[added.quantity] =
            tl_station_choices_quantity(ctx, request, variable, name);
    }
    added.sums = TL_NEW(ctx, tl_station_sums, (size_t)accumulator->systems.count * stations->sites->count);
    stations->has_quantity[added.quantity] = true;
    stations->quantities[stations->n_quantities++] = added;
}

/* Precipitation is also scored over each longer period that is reported or named, if whole leads make it up.
 */
static void add_longer_sums(tl_ctx *ctx, tl_stations *stations, tl_accumulator *accumulator,
                            const tl_verify_request *request, int variable)
{
    int64_t own = stations->variables.items[variable].meaning.period;
    const tl_reported *reported =
        tl_reports_about(stations->observed.reports, stations->observed.reported[variable]);
    for (int lead = 1; own > 0 && lead <= accumulator->leads; lead++) {
        int64_t period = tl_accumulator_lead_seconds(accumulator, lead);
        bool is_wanted = request->variables != NULL;
        for (int p = 0; p < reported->n_periods; p++)
            is_wanted |= reported->periods[p] == period;
        if (is_wanted && period > own && period % own == 0)
            add_quantity(ctx, stations, accumulator, request,
                         (tl_station_quantity){.variable = variable, .period = period});
    }
}

/* What stations report is scored. What only follows from their reports is scored if the grid has it too, or
 * if
 * --variables names it. */
static void choose_quantities(tl_ctx *ctx, tl_stations *stations, tl_accumulator *accumulator,
                              const tl_verify_request *request, const bool *wanted)
{
    size_t on_grid = (size_t)accumulator->quantities.count;
    size_t most = on_grid + (size_t)stations->variables.count + (size_t)accumulator->leads;
    accumulator->quantities.items = memcpy(TL_NEW(ctx, tl_quantity, most), accumulator->quantities.items,
                                           on_grid * sizeof(tl_quantity));
    stations->quantities = TL_NEW(ctx, tl_station_quantity, most);
    stations->has_quantity = TL_NEW(ctx, bool, most);

    for (int v = 0; v < stations->variables.count; v++) {
        const tl_variable *variable = &stations->variables.items[v];
        bool is_asked = request->variables || find_quantity(accumulator, stations->variables.names[v]) >= 0;
        if (!wanted[v] ||
            !(is_asked ? tl_observed_gives(&stations->observed, v) : stations->observed.reported[v] != NULL))
            continue;
        add_quantity(ctx, stations, accumulator, request,
                     (tl_station_quantity){.variable = v, .period = variable->meaning.period});
        if (tl_equal(variable->name, "tp"))
            add_longer_sums(ctx, stations, accumulator, request, v);
    }

    tl_words names = tl_split(ctx, request->variables, ", ");
    for (size_t n = 0; n < names.count; n++) {
        bool is_scored = false;
        for (int q = 0; q < accumulator->quantities.count; q++)
            is_scored |= strcasecmp(accumulator->quantities.items[q].name, names.items[n]) == 0;
        tl_check(ctx, is_scored,
                 "--variables names %s, which the reports or the leads do not give; leave it out",
                 names.items[n]);
    }
}

static void add_area(tl_ctx *ctx, const tl_stations *stations, tl_accumulator *accumulator, int on_grid)
{
    tl_areas *areas = &accumulator->areas;
    tl_area *items = TL_NEW(ctx, tl_area, (size_t)areas->count + 1);
    bool *of_grid =
        memset(TL_NEW(ctx, bool, (size_t)accumulator->quantities.count), true, (size_t)on_grid);
    for (int a = 0; a < areas->count; a++) {
        if (tl_equal(areas->items[a].name, "stations"))
            tl_fail_usage(ctx, "two areas are named stations; rename one");
        items[a] = areas->items[a];
        items[a].has_quantity = of_grid;
    }

    tl_area *area = &items[areas->count++];
    *area = tl_area_of_image(ctx, "stations", 1, stations->sites->count);
    area->rows = area->columns = 0;
    area->at_stations = true;
    area->has_quantity = stations->has_quantity;
    areas->items = items;
}

static int compare_pairs(const void *one, const void *other)
{
    const tl_station_pair *a = one, *b = other;
    return a->valid != b->valid ? TL_COMPARE(a->valid, b->valid) : TL_COMPARE(a->lead, b->lead);
}

static void list_pairs(tl_ctx *ctx, tl_stations *stations)
{
    const tl_accumulator *accumulator = stations->accumulator;
    stations->pairs = TL_NEW(ctx, tl_station_pair, accumulator->n_starts * (size_t)accumulator->leads);
    for (size_t start = 0; start < accumulator->n_starts; start++)
        for (int lead = 1; lead <= accumulator->leads; lead++)
            stations->pairs[stations->n_pairs++] = (tl_station_pair){
                .valid = accumulator->starts[start] + tl_accumulator_lead_seconds(accumulator, lead),
                .start = start,
                .lead = lead};
    qsort(stations->pairs, stations->n_pairs, sizeof *stations->pairs, compare_pairs);
}

static bool has_any_report(tl_ctx *ctx, const tl_stations *stations)
{
    bool found = false;
    for (const tl_station_pair *pair = stations->pairs; !found && pair < stations->pairs + stations->n_pairs;
         pair = tl_stations_end_of_time(stations, pair)) {
        for (const tl_station_quantity *q = stations->quantities;
             q < stations->quantities + stations->n_quantities; q++) {
            tl_scope scope = tl_scope_open(ctx);
            tl_observed_query query = {.variable = q->variable, .time = pair->valid, .period = q->period};
            const float *values = tl_observed_values(ctx, &stations->observed, query, &(tl_report_faults){0});
            for (size_t s = 0; s < stations->sites->count; s++)
                found |= !isnan(values[s]) && stations->models[0].sampler.cells[s].count > 0;
            tl_scope_close(ctx, scope);
        }
    }
    return found;
}

/* The first headings that were not read, after a semicolon; or "". */
static const char *unused_columns(tl_ctx *ctx, const tl_reports *reports)
{
    enum { MOST_NAMED = 12 };
    const char *list = "", *heading;
    const json_t *unused;
    int count = 0;
    json_object_foreach (reports->ignored, heading, unused)
        if (count++ < MOST_NAMED)
            list = tl_format(ctx, "%s%s%.40s", list, *list ? ", " : "; not used: ", heading);
    return count > MOST_NAMED ? tl_format(ctx, "%s and %d more", list, count - MOST_NAMED) : list;
}

/* Fails before any forecast is made if there is nothing to score. */
static void check_overlap(tl_ctx *ctx, const tl_stations *stations)
{
    const tl_reports *reports = stations->observed.reports;
    tl_check(
        ctx, stations->n_quantities > 0,
        "--observations has no report of a variable that is verified%s. Give each variable a column, and "
        "name it as with --columns 'TEMP=2t (degC)'",
        unused_columns(ctx, reports));
    tl_check(
        ctx, stations->outside < stations->sites->count,
        "none of the %zu stations lies within the grids of all models; are latitude and longitude swapped?",
        stations->sites->count);

    tl_period span = tl_reports_span(reports);
    tl_check(
        ctx, has_any_report(ctx, stations),
        "no report within the grids is of a time and period that the forecasts are valid for: they run from "
        "%s to %s, and the reports from %s to %s; choose other dates with split.validate",
        tl_date_label(stations->pairs[0].valid).text,
        tl_date_label(stations->pairs[stations->n_pairs - 1].valid).text, tl_date_label(span.first).text,
        tl_date_label(span.last).text);
}

static void note_reports(tl_ctx *ctx, const tl_stations *stations, double seconds)
{
    const tl_reports *reports = stations->observed.reports;
    tl_note(ctx, "stations    %zu rows from %zu stations in %.2f s, of which %zu lie outside%s",
            reports->rows, stations->sites->count, seconds, stations->outside, unused_columns(ctx, reports));
    if (reports->unplaced > 0)
        tl_note(ctx, "warning     %zu rows are left out, since they have no place or no time",
                reports->unplaced);
    for (int v = 0; v < stations->variables.count; v++) {
        const tl_variable *variable = stations->observed.reported[v];
        int64_t period = variable ? tl_reports_about(reports, variable)->guessed_period : 0;
        if (period > 0)
            tl_note(ctx, "stations    a report of %s is taken to cover the %s since the one before",
                    variable->name, tl_duration_label((double)period).text);
    }
    warn_of_heights(ctx, stations);
}

tl_stations *tl_stations_open(tl_ctx *ctx, const tl_verify_request *request, const tl_verified_models *models,
                              tl_accumulator *accumulator)
{
    tl_stations *stations = TL_NEW(ctx, tl_stations, 1);
    stations->accumulator = accumulator;
    tl_sampler_method method = tl_sampler_method_of(ctx, request->stations);
    find_variables(ctx, stations, models);
    const bool *wanted = wanted_variables(ctx, stations, request);

    tl_words paths = {.items = (char **)request->observations, .count = (size_t)request->n_observations};
    for (size_t p = 0; p < paths.count; p++)
        tl_overwrite_add_input(ctx, request->overwrite, paths.items[p]);
    double began = tl_clock();
    stations->observed =
        tl_observed_read(ctx, &stations->variables, wanted, paths, request->stations.columns);
    double seconds = tl_clock() - began;
    stations->sites = stations->observed.reports->sites;
    place_models(ctx, stations, models, method);
    if (!tl_ok(ctx))
        return NULL;

    int on_grid = accumulator->quantities.count;
    share_sites(stations);
    choose_quantities(ctx, stations, accumulator, request, wanted);
    add_area(ctx, stations, accumulator, on_grid);
    list_pairs(ctx, stations);
    check_overlap(ctx, stations);
    if (!tl_ok(ctx))
        return NULL;
    note_reports(ctx, stations, seconds);
    return stations;
}
