#include "verify/forecast/verify.h"

#include "dataset/open.h"
#include "loader/integrity.h"
#include "parallel/comm.h"
#include "recipe/input_files.h"
#include "verify/forecast/on_grid.h"
#include "verify/results.h"
#include "verify/stations/section.h"
#include "verify/stations/spool.h"

static const tl_metric metrics[] = {TL_METRIC_RMSE,
                                    TL_METRIC_BIAS,
                                    TL_METRIC_MAE,
                                    TL_METRIC_ACC,
                                    TL_METRIC_CRPS,
                                    TL_METRIC_SPREAD,
                                    TL_METRIC_SPREAD_RATIO,
                                    TL_METRIC_TINY,
                                    TL_METRIC_TINY_OBSERVED,
                                    TL_METRIC_UNDERGROUND_RMSE,
                                    TL_METRIC_RUNAWAYS,
                                    TL_METRIC_FREQUENCY,
                                    TL_METRIC_FREQUENCY_BIAS,
                                    TL_METRIC_POD,
                                    TL_METRIC_FAR,
                                    TL_METRIC_CSI,
                                    TL_METRIC_ETS,
                                    TL_METRIC_BRIER,
                                    TL_METRIC_FSS_1,
                                    TL_METRIC_FSS_3,
                                    TL_METRIC_FSS_9,
                                    TL_METRIC_FSS_27,
                                    TL_NO_METRIC};

static const char *const csv_keys[] = {"model",      "against",   "area", "variable",
                                       "lead_hours", "threshold", NULL};

static const tl_curve value_curves[] = {{TL_METRIC_RMSE, .mark = NAN},
                                        {TL_METRIC_BIAS, .mark = 0},
                                        {TL_METRIC_ACC, .mark = NAN},
                                        {TL_METRIC_CRPS, .mark = NAN},
                                        {TL_METRIC_SPREAD_RATIO, .mark = 1},
                                        {TL_METRIC_TINY, .mark = 0},
                                        {TL_METRIC_UNDERGROUND_RMSE, .mark = NAN},
                                        {.metric = TL_NO_METRIC}};

static const tl_curve event_curves[] = {{TL_METRIC_ETS, .mark = 0},     {TL_METRIC_FREQUENCY_BIAS, .mark = 1},
                                        {TL_METRIC_BRIER, .mark = NAN}, {TL_METRIC_FSS_3, .mark = NAN},
                                        {TL_METRIC_FSS_9, .mark = NAN}, {.metric = TL_NO_METRIC}};

const tl_scoring tl_forecast_scoring = {
    .metrics = metrics,
    .has_rank_histograms = true,
    .has_strata = true,
    .lead_unit = {.key = "lead_hours", .name = "hours", .symbol = "h", .seconds = 3600},
    .truth_name = "analysis",
    .csv_keys = csv_keys,

    .value_curves = value_curves,
    .event_curves = event_curves,
};

typedef struct {
    tl_accumulator accumulator;
    tl_verified_models models;
    tl_diagnostics diagnostics;
} verification;

/* The fields of the JSON that only forecasts have. */
static json_t *own_fields(tl_ctx *ctx, const verification *v)
{
    json_t *fields =
        tl_json_own(ctx, json_pack("{s[] sO}", "spectra", "damaged_dates", v->models.damaged_dates));
    if (v->diagnostics.stations)
        tl_station_section_add_json(v->diagnostics.stations, fields);
    if (!v->models.analysis)
        return fields;

    tl_period climate = v->models.climatology->dates;
    tl_integrity_list_damage(ctx, &v->models.analysis->source, v->models.damaged_dates);
    json_object_update_new(fields, json_pack("{s[ss] so}", "climate", tl_date_label(climate.first).text,
                                             tl_date_label(climate.last).text, "spectra",
                                             tl_spectra_json(ctx, &v->diagnostics.spectra)));
    return fields;
}

static void check_options(tl_ctx *ctx, const tl_verify_request *request, bool has_analyses)
{
    tl_station_options stations = request->stations;
    if (request->n_observations == 0 && (stations.columns || stations.interpolation || stations.lapse_rate))
        tl_fail_usage(ctx,
                      "--columns, --interpolation and --lapse-rate are for --observations; leave them out");
    if (!has_analyses && (request->areas || request->climate || request->places || request->shown_start))
        tl_fail_usage(
            ctx,
            "--areas, --climate, --places and --case need analyses; leave them out, or give global=DATASET");
}

static void protect_inputs(tl_ctx *ctx, const tl_verify_request *request, const tl_verified_models *models)
{
    tl_dataset_protect(ctx, request->overwrite, request->perturbations);
    tl_overwrite_add_input(ctx, request->overwrite, request->boundary);
    tl_recipe_protect_inputs(ctx, request->overwrite, models->recipe);
    for (int m = 0; m < models->count; m++)
        if (models->items[m].job)
            tl_recipe_protect_inputs(ctx, request->overwrite, models->items[m].job->recipe);
    for (int f = 0; f < request->n_forecasts; f++)
        for (int p = 0; p < request->forecasts[f].count; p++)
            tl_overwrite_add_input(ctx, request->overwrite, request->forecasts[f].paths[p]);
}

json_t *tl_verify_forecasts(tl_ctx *ctx, const tl_verify_request *request)
{
    verification v = {.accumulator.scoring = &tl_forecast_scoring};
    v.models = tl_verified_models_open(ctx, request, &v.accumulator);
    tl_analysis *analysis = v.models.analysis;
    check_options(ctx, request, analysis != NULL);
    tl_stations *stations = NULL;
    if (tl_ok(ctx) && request->n_observations > 0 && tl_comm_is_root())
        v.diagnostics.stations = stations = tl_stations_open(ctx, request, &v.models, &v.accumulator);
    if (!tl_ok(ctx))
        return NULL;

    tl_accumulator_begin(ctx, &v.accumulator);
    if (analysis) {
        v.diagnostics.spectra = tl_spectra_new(ctx, &v.accumulator, analysis->source.grid);
        v.diagnostics.study = tl_case_study_new(ctx, &v.accumulator, analysis, request);
    }
    protect_inputs(ctx, request, &v.models);
    tl_results results = tl_results_open(ctx, request);

    tl_field_run run = {
        .request = request, .accumulator = &v.accumulator, .models = &v.models, .beside = results.report};
    if (analysis)
        run.sinks[run.n_sinks++] = tl_on_grid_sink(ctx, &v.accumulator, &v.models, &v.diagnostics);
    if (stations && tl_ok(ctx))
        run.sinks[run.n_sinks++] = tl_station_spool_sink(ctx, stations, results.report);
    tl_fields_forecast(ctx, &run);
    if (stations && tl_ok(ctx))
        tl_stations_score(ctx, stations);
    if (!tl_ok(ctx) || !results.report)
        return NULL;

    tl_report_content content = tl_sections_of_forecasts(ctx, &v.diagnostics, v.models.climatology);
    return tl_results_write(ctx, results, &v.accumulator, own_fields(ctx, &v), &content);
}
