#include "verify/scores.h"

#include "base/date.h"

json_t *tl_scores_list(const double *values, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, tl_json_real(values[i]));
    return list;
}

json_t *tl_scores_add_row(const tl_accumulator *accumulator, json_t *list, int system, tl_cell cell)
{
    const tl_quantity *quantity = &accumulator->quantities.items[cell.quantity];
    double lead = cell.lead == TL_ALL_LEADS ? NAN : tl_accumulator_lead_time(accumulator, cell.lead);

    json_t *row = json_object();
    json_object_set_new(row, "model", json_string(accumulator->systems.items[system].name));
    json_object_set_new(row, "area", json_string(accumulator->areas.items[cell.area].name));
    json_object_set_new(row, "variable", json_string(quantity->name));
    json_object_set_new(row, accumulator->scoring->lead_unit.key, tl_json_real(lead));
    if (cell.threshold != TL_NO_THRESHOLD)
        json_object_set_new(row, "threshold", json_real(quantity->thresholds[cell.threshold]));

    json_array_append_new(list, row);
    return row;
}

static void add_scores(tl_ctx *ctx, const tl_accumulator *accumulator, json_t *list, int system, tl_cell cell)
{
    json_t *row = tl_scores_add_row(accumulator, list, system, cell);
    for (const tl_metric *metric = accumulator->scoring->metrics; *metric != TL_NO_METRIC; metric++) {
        /* A signed metric repeats another's score. Only its differences are its own. */
        if (tl_metrics[*metric].orientation == TL_SIGNED || !tl_accumulator_has(accumulator, cell, *metric))
            continue;
        double score = tl_accumulator_score(accumulator, system, cell, *metric);
        json_object_set_new(row, tl_metrics[*metric].key, tl_json_real(score));
    }

    tl_scope scope = tl_scope_open(ctx);
    const double *ranks = tl_accumulator_rank_shares(ctx, accumulator, system, cell);
    if (ranks)
        json_object_set_new(row, "ranks",
                            tl_scores_list(ranks, accumulator->systems.items[system].members + 1));
    tl_scope_close(ctx, scope);
}

static void add_differences(const tl_accumulator *accumulator, const tl_differences *differences,
                            json_t *list, int system, tl_cell cell)
{
    for (int against = 0; against < accumulator->systems.count; against++) {
        for (const tl_metric *metric = accumulator->scoring->metrics; *metric != TL_NO_METRIC; metric++) {
            tl_difference difference = tl_differences_get(differences, system, against, cell, *metric);
            if (isnan(difference.value))
                continue;

            json_t *row = tl_scores_add_row(accumulator, list, system, cell);
            json_object_set_new(row, "against", json_string(accumulator->systems.items[against].name));
            json_object_set_new(row, "metric", json_string(tl_metrics[*metric].key));
            json_object_set_new(row, "difference", json_real(difference.value));
            json_object_set_new(row, "low", tl_json_real(difference.value - difference.half_interval));
            json_object_set_new(row, "high", tl_json_real(difference.value + difference.half_interval));
        }
    }
}

/* The rows of the cell's area, quantity and threshold, lead by lead. */
static void add_leads(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences,
                      json_t *all, tl_cell cell)
{
    bool summarises = accumulator->scoring->summarises;
    json_t *rows = json_object_get(all, cell.threshold == TL_NO_THRESHOLD ? "scores" : "events");
    for (cell.lead = summarises ? TL_ALL_LEADS : 1; cell.lead <= accumulator->leads; cell.lead++) {
        for (int s = 0; s < accumulator->systems.count; s++) {
            add_scores(ctx, accumulator, rows, s, cell);
            if (!summarises || cell.lead == TL_ALL_LEADS)
                add_differences(accumulator, differences, json_object_get(all, "differences"), s, cell);
        }
    }
}

static json_t *models_json(const tl_systems *systems)
{
    json_t *list = json_array();
    for (const tl_system *s = systems->items; s < systems->items + systems->n_models; s++) {
        json_t *model =
            json_pack("{ss ss? si sb so ss*}", "name", s->name, "checkpoint", s->of_files ? NULL : s->path,
                      "members", s->members, "interpolated", s->interpolated, "trained_on_these_dates",
                      s->of_files ? json_null() : tl_leakage_json(s->leakage), "boundary", s->boundary);
        if (s->of_files)
            json_object_update_new(
                model, json_pack("{ss si}", "forecasts", s->path, "lacking_starts", s->lacking_starts));
        json_array_append_new(list, model);
    }
    return list;
}

static json_t *units_json(tl_quantities quantities)
{
    json_t *units = json_object();
    for (int q = 0; q < quantities.count; q++)
        json_object_set_new(units, quantities.items[q].name, json_string(quantities.items[q].units));
    return units;
}

json_t *tl_scores_json(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences)
{
    int64_t first = accumulator->starts[0], last = accumulator->starts[accumulator->n_starts - 1];
    json_t *all = tl_json_own(ctx, json_object());
    json_object_set_new(all, "starts", json_integer((json_int_t)accumulator->n_starts));
    json_object_set_new(all, "first", json_string(tl_date_label(first).text));
    json_object_set_new(all, "last", json_string(tl_date_label(last).text));
    json_object_set_new(all, "steps", json_integer(accumulator->leads));
    json_object_set_new(all, "blocks", json_integer(accumulator->blocks.count));
    json_object_set_new(all, "models", models_json(&accumulator->systems));
    json_object_set_new(all, "units", units_json(accumulator->quantities));
    json_object_update_new(all, json_pack("{s[] s[] s[]}", "scores", "events", "differences"));

    tl_cell cell = {0};
    for (cell.area = 0; cell.area < accumulator->areas.count; cell.area++) {
        for (cell.quantity = 0; cell.quantity < accumulator->quantities.count; cell.quantity++) {
            if (!tl_area_has(&accumulator->areas.items[cell.area], cell.quantity))
                continue;
            int thresholds = accumulator->quantities.items[cell.quantity].n_thresholds;
            for (cell.threshold = TL_NO_THRESHOLD; cell.threshold < thresholds; cell.threshold++)
                add_leads(ctx, accumulator, differences, all, cell);
        }
    }

    if (accumulator->scoring->summarises)
        json_object_set_new(
            all, "averaged_thresholds",
            tl_scores_list(accumulator->quantities.items[0].thresholds, accumulator->averaged_thresholds[0]));
    return all;
}
