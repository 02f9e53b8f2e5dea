#include "verify/forecast/verify.h"

#include "dataset/open.h"
#include "loader/integrity.h"
#include "recipe/input_files.h"
#include "verify/forecast/fields.h"
#include "verify/forecast/models.h"
#include "verify/forecast/sections.h"
#include "verify/results.h"

#include <string.h>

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
    const float *climate; /* [quantity, point], at the time of the analysis that was read last */
} verification;

/* Reads the analysis and the climatology at the time for which the forecast is valid. */
static void read_truth(tl_ctx *ctx, size_t start, int lead, void *payload)
{
    verification *v = payload;
    int64_t time = v->accumulator.starts[start] + lead * v->accumulator.timestep;
    /* The climatology comes first, since it overwrites the fields of the analysis. */
    v->climate = tl_climatology_at(ctx, v->models.climatology, time);
    tl_analysis_read(ctx, v->models.analysis, time);
}

/* values: [member, point] */
static void score_case(tl_ctx *ctx, tl_case_id id, const float *values, void *payload)
{
    const verification *v = payload;
    tl_case c = tl_analysis_case(ctx, v->models.analysis, id.quantity);
    c.members = v->accumulator.systems.items[id.system].members;
    c.values = values;
    c.climate = v->climate + (size_t)id.quantity * c.points;
    tl_accumulator_add(ctx, &v->accumulator, id, &c);

    if (id.system < v->accumulator.systems.n_models) {
        tl_spectra_add(ctx, &v->diagnostics.spectra, id, &c);
        tl_case_study_add(&v->diagnostics.study, id, &c);
    }
}

/* fields: [quantity, point] */
static void score_baseline(tl_ctx *ctx, verification *v, tl_baseline baseline, size_t start, int lead,
                           const float *fields)
{
    tl_case_id id = {
        .system = tl_systems_baseline(&v->accumulator.systems, baseline), .start = start, .lead = lead};
    for (id.quantity = 0; id.quantity < v->accumulator.quantities.count; id.quantity++) {
        tl_scope scope = tl_scope_open(ctx);
        score_case(ctx, id, fields + (size_t)id.quantity * v->models.analysis->points, v);
        tl_scope_close(ctx, scope);
    }
}

static void score_baselines(tl_ctx *ctx, verification *v)
{
    tl_analysis *analysis = v->models.analysis;
    size_t size = (size_t)analysis->quantities.count * analysis->points;
    float *at_start = TL_NEW(ctx, float, size);

    for (size_t s = 0; tl_ok(ctx) && s < v->accumulator.n_starts; s++) {
        tl_analysis_read(ctx, analysis, v->accumulator.starts[s]);
        memcpy(at_start, analysis->fields, size * sizeof *at_start);
        for (int lead = 1; tl_ok(ctx) && lead <= v->accumulator.leads; lead++) {
            read_truth(ctx, s, lead, v);
            score_baseline(ctx, v, TL_PERSISTENCE, s, lead, at_start);
            score_baseline(ctx, v, TL_CLIMATOLOGY, s, lead, v->climate);
        }
    }
}

/* The fields of the JSON that only forecasts have. */
static json_t *own_fields(tl_ctx *ctx, const verification *v)
{
    tl_period climate = v->models.climatology->dates;
    tl_integrity_list_damage(ctx, &v->models.analysis->source, v->models.damaged_dates);
    return tl_json_own(ctx, json_pack("{s[ss] so sO}", "climate", tl_date_label(climate.first).text,
                                      tl_date_label(climate.last).text, "spectra",
                                      tl_spectra_json(ctx, &v->diagnostics.spectra), "damaged_dates",
                                      v->models.damaged_dates));
}

json_t *tl_verify_forecasts(tl_ctx *ctx, const tl_verify_request *request)
{
    verification v = {.accumulator.scoring = &tl_forecast_scoring};
    v.models = tl_verified_models_open(ctx, request, &v.accumulator);
    if (!tl_ok(ctx))
        return NULL;
    tl_accumulator_begin(ctx, &v.accumulator);
    v.diagnostics.spectra = tl_spectra_new(ctx, &v.accumulator, v.models.analysis->source.grid);
    v.diagnostics.study = tl_case_study_new(ctx, &v.accumulator, v.models.analysis, request);

    tl_dataset_protect(ctx, request->overwrite, request->perturbations);
    tl_overwrite_add_input(ctx, request->overwrite, request->boundary);
    for (int c = 0; c < request->count; c++)
        tl_recipe_protect_inputs(ctx, request->overwrite, v.models.jobs[c]->recipe);
    tl_results results = tl_results_open(ctx, request);

    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        const tl_field_run run = {.accumulator = &v.accumulator,
                                  .system = c,
                                  .job = v.models.jobs[c],
                                  .perturbations = request->perturbations,
                                  .boundary = request->boundary,
                                  .analysis = v.models.analysis,
                                  .beside = results.report,
                                  .sink = {.begin_lead = read_truth, .take = score_case, .payload = &v}};
        tl_fields_forecast(ctx, &run);
    }
    if (!tl_ok(ctx) || !results.report)
        return NULL;
    score_baselines(ctx, &v);

    tl_report_content content = tl_sections_of_forecasts(ctx, &v.diagnostics, v.models.climatology);
    return tl_results_write(ctx, results, &v.accumulator, own_fields(ctx, &v), &content);
}
