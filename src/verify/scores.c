#include "verify/scores.h"

#include "base/text.h"
#include "loader/ledger.h"

static json_t *list_of(const double *values, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, tl_json_real(values[i]));
    return list;
}

/* Appended to the named list. */
static json_t *add_row(const tl_accumulator *accumulator, json_t *all, const char *list, int system,
                       tl_cell cell)
{
    const tl_quantity *quantity = &accumulator->truth->quantities.items[cell.quantity];
    json_t *row = json_pack("{ss ss ss sf}", "model", accumulator->systems[system].name, "area",
                            accumulator->areas.items[cell.area].name, "variable", quantity->name,
                            "lead_hours", tl_lead_hours(accumulator, cell.lead));
    if (cell.threshold >= 0)
        json_object_set_new(row, "threshold", json_real(quantity->thresholds[cell.threshold]));
    json_array_append_new(json_object_get(all, list), row);
    return row;
}

static void add_cell(tl_ctx *ctx, const tl_accumulator *accumulator, json_t *all, tl_cell cell)
{
    tl_scope scope = tl_scope_open(ctx);
    int count = accumulator->n_checkpoints + TL_BASELINES;
    for (int s = 0; s < count; s++) {
        json_t *row = add_row(accumulator, all, cell.threshold < 0 ? "scores" : "events", s, cell);
        for (tl_metric m = 0; m < TL_METRICS; m++)
            if (tl_applies(accumulator, cell, m))
                json_object_set_new(row, tl_metric_names[m].key,
                                    tl_json_real(tl_score(accumulator, s, cell, m)));
        const double *ranks = cell.threshold < 0 ? tl_rank_shares(ctx, accumulator, s, cell) : NULL;
        if (ranks)
            json_object_set_new(row, "ranks", list_of(ranks, accumulator->systems[s].members + 1));
        for (int i = 0; s < accumulator->n_checkpoints && i < count * TL_METRICS; i++) {
            tl_gap gap = tl_gap_of(accumulator, s, i / TL_METRICS, cell, i % TL_METRICS);
            if (isnan(gap.difference))
                continue;
            json_object_update_new(add_row(accumulator, all, "differences", s, cell),
                                   json_pack("{ss ss sf so so}", "against",
                                             accumulator->systems[i / TL_METRICS].name, "metric",
                                             tl_metric_names[i % TL_METRICS].key, "difference",
                                             gap.difference, "low", tl_json_real(gap.difference - gap.half),
                                             "high", tl_json_real(gap.difference + gap.half)));
        }
    }
    tl_scope_close(ctx, scope);
}

static double shorter_half(const double *power, int bins)
{
    double sum = 0;
    for (int b = bins / 2; b < bins; b++)
        sum += power[b];
    return sum;
}

static void add_spectra(tl_ctx *ctx, const tl_accumulator *accumulator, json_t *all,
                        const tl_spectra *spectra, int system)
{
    static const char *const keys[TL_SPECTRA] = {"analysis", "power", "power_of_mean"};
    int bins = spectra->meter.bins;
    for (int i = 0; i < accumulator->truth->quantities.count * accumulator->n_spectrum_leads; i++) {
        tl_scope scope = tl_scope_open(ctx);
        int quantity = i / accumulator->n_spectrum_leads, which = i % accumulator->n_spectrum_leads;
        const double *power[TL_SPECTRA];
        for (tl_spectrum_kind kind = 0; kind < TL_SPECTRA; kind++)
            power[kind] = tl_mean_power(ctx, accumulator, spectra, system, which, quantity, kind);
        if (power[TL_OF_TRUTH] && power[TL_OF_MEMBERS]) {
            json_t *row = add_row(accumulator, all, "spectra", system,
                                  (tl_cell){spectra->area, quantity, accumulator->spectrum_leads[which], -1});
            json_object_set_new(row, "small_scale_variance",
                                tl_json_real(shorter_half(power[TL_OF_MEMBERS], bins) /
                                             shorter_half(power[TL_OF_TRUTH], bins)));
            json_object_set_new(row, "wavelength_km", list_of(spectra->meter.wavelengths, bins));
            for (tl_spectrum_kind kind = 0; kind < TL_SPECTRA && power[kind]; kind++)
                json_object_set_new(row, keys[kind], list_of(power[kind], bins));
        }
        tl_scope_close(ctx, scope);
    }
}

json_t *tl_scores_json(tl_ctx *ctx, const tl_accumulator *accumulator)
{
    const tl_analysis *truth = accumulator->truth;
    json_t *all = tl_json_own(
        ctx, json_pack("{sI ss ss si si s[ss] s[] s{} s[] s[] s[] s[] s[]}", "starts",
                       (json_int_t)accumulator->starts.count, "first",
                       tl_date_label(accumulator->starts.times[0]).text, "last",
                       tl_date_label(accumulator->starts.times[accumulator->starts.count - 1]).text, "steps",
                       accumulator->starts.steps, "blocks", accumulator->bootstrap->blocks, "climate",
                       tl_date_label(truth->climate.first).text, tl_date_label(truth->climate.last).text,
                       "models", "units", "scores", "events", "differences", "spectra", "damaged_dates"));
    json_array_extend(json_object_get(all, "damaged_dates"), accumulator->damaged_inputs);
    tl_list_damage(ctx, &truth->source, json_object_get(all, "damaged_dates"));
    for (const tl_system *s = accumulator->systems; s < accumulator->systems + accumulator->n_checkpoints;
         s++)
        json_array_append_new(json_object_get(all, "models"),
                              json_pack("{ss ss si sb so}", "name", s->name, "checkpoint", s->path, "members",
                                        s->members, "interpolated", s->interpolated, "trained_on_these_dates",
                                        tl_leakage_json(s->leakage)));
    for (const tl_quantity *q = truth->quantities.items;
         q < truth->quantities.items + truth->quantities.count; q++)
        json_object_set_new(json_object_get(all, "units"), q->name, json_string(q->units));
    for (tl_cell cell = {0}; cell.area < accumulator->areas.count; cell.area++)
        for (cell.quantity = 0; cell.quantity < truth->quantities.count; cell.quantity++)
            for (cell.threshold = -1; cell.threshold < truth->quantities.items[cell.quantity].n_thresholds;
                 cell.threshold++)
                for (cell.lead = 1; cell.lead <= accumulator->starts.steps; cell.lead++)
                    add_cell(ctx, accumulator, all, cell);
    for (int i = 0; i < accumulator->n_spectra * accumulator->n_checkpoints; i++)
        add_spectra(ctx, accumulator, all, &accumulator->spectra[i / accumulator->n_checkpoints],
                    i % accumulator->n_checkpoints);
    return all;
}

/* A spreadsheet would run text that starts like a formula. */
static void put_value(FILE *out, const json_t *value, char end)
{
    const char *text = json_string_value(value);
    if (text) {
        fputs(text[strspn(text, " ")] && strchr("=+-@\t\r\n", text[strspn(text, " ")]) ? "\"'" : "\"", out);
        for (; *text; text++)
            fprintf(out, *text == '"' ? "%c\"" : "%c", *text);
        fputc('"', out);
    } else if (json_is_number(value)) {
        fprintf(out, "%.9g", json_number_value(value));
    }
    fputc(end, out);
}

void tl_csv_row(FILE *out, const char *const *keys, const json_t *row, const char *metric,
                const json_t *value)
{
    for (; *keys; keys++)
        put_value(out, json_object_get(row, *keys), ',');
    fprintf(out, "%s,", metric);
    put_value(out, value, ',');
    put_value(out, json_object_get(row, "low"), ',');
    put_value(out, json_object_get(row, "high"), '\n');
}

void tl_scores_csv(FILE *out, const json_t *scores)
{
    static const char *const keys[] = {"model",      "against",   "area", "variable",
                                       "lead_hours", "threshold", NULL};
    fputs("model,against,area,variable,lead_hours,threshold,metric,value,low,high\n", out);
    size_t i;
    const json_t *row;
    for (int events = 0; events < 2; events++)
        json_array_foreach (json_object_get(scores, events ? "events" : "scores"), i, row)
            for (const tl_metric_name *m = tl_metric_names; m < tl_metric_names + TL_METRICS; m++)
                if (json_object_get(row, m->key))
                    tl_csv_row(out, keys, row, m->key, json_object_get(row, m->key));
    json_array_foreach (json_object_get(scores, "spectra"), i, row)
        tl_csv_row(out, keys, row, "small_scale_variance", json_object_get(row, "small_scale_variance"));
    json_array_foreach (json_object_get(scores, "differences"), i, row)
        tl_csv_row(out, keys, row, tl_json_string(row, "metric", ""), json_object_get(row, "difference"));
}

/* Without what would drive the terminal. */
void tl_table_name(FILE *out, const json_t *row, const char *key, int width)
{
    for (const char *c = tl_json_string(row, key, ""); *c; c++) {
        fputc((unsigned char)*c < ' ' ? ' ' : *c, out);
        width -= (*c & 0xc0) != 0x80;
    }
    fprintf(out, "%*s", TL_MAX(width, 1), "");
}

void tl_scores_table(FILE *out, const json_t *scores)
{
    static const tl_metric shown[] = {TL_RMSE, TL_BIAS, TL_MAE, TL_ACC, TL_FAIR_CRPS, TL_SPREAD_RATIO};
    static const char *const heads[] = {"RMSE", "bias", "MAE", "ACC", "CRPS", "spread/err"};
    const json_t *rows = json_object_get(scores, "scores"), *first = json_array_get(rows, 0), *row;
    size_t columns = json_object_get(first, "crps") ? TL_COUNT(shown) : TL_COUNT(shown) - 2, i;
    double step = tl_json_number(first, "lead_hours", 0), last = step * tl_json_int(scores, "steps", 1);
    tl_table_name(out, first, "area", 0);
    fprintf(out, "over %d starts, from %s to %s\n  %-10s %7s  %-16s", tl_json_int(scores, "starts", 0),
            tl_json_string(scores, "first", ""), tl_json_string(scores, "last", ""), "variable", "lead",
            "model");
    for (size_t c = 0; c < columns; c++)
        fprintf(out, " %10s", heads[c]);
    json_array_foreach (rows, i, row) {
        double lead = tl_json_number(row, "lead_hours", 0);
        if (!json_equal(json_object_get(row, "area"), json_object_get(first, "area")) ||
            (lead != step && lead < last - step / 2))
            continue;
        bool opens = json_equal(json_object_get(row, "model"), json_object_get(first, "model"));
        fputs("\n  ", out);
        tl_table_name(out, opens && lead == step ? row : NULL, "variable", 11);
        fprintf(out, opens ? "%+5g h  " : "         ", lead);
        tl_table_name(out, row, "model", 16);
        for (size_t c = 0; c < columns; c++) {
            double value = tl_json_number(row, tl_metric_names[shown[c]].key, NAN);
            fprintf(out, isnan(value) ? "          -" : " %10.4g", value);
        }
    }
    fputc('\n', out);
}
