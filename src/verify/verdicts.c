#include "verify/verdicts.h"

#include "verify/figures.h"
#include "verify/scores.h"

const char *const tl_verdict_names[TL_NO_VERDICT + 1] = {
    [TL_BETTER] = "better", [TL_WORSE] = "worse", [TL_UNDECIDED] = "undecided"};

tl_verdict tl_verdict_of(tl_metric metric, tl_difference difference, double other)
{
    /* The same forecast differs from itself by this much when it is packed, or scored by other code. */
    const double rounding = 1e-4;
    if (isnan(difference.value))
        return TL_NO_VERDICT;
    if (!tl_difference_is_significant(difference) || fabs(difference.value) < rounding * fabs(other))
        return TL_UNDECIDED;

    bool more_is_better = tl_metrics[metric].orientation == TL_MORE_IS_BETTER;
    return (difference.value > 0) == more_is_better ? TL_BETTER : TL_WORSE;
}

int tl_verdicts_reference(const tl_systems *systems)
{
    return systems->n_models > 1 ? 0 : tl_systems_baseline(systems, TL_PERSISTENCE);
}

tl_judgement tl_verdicts_judge(const tl_accumulator *accumulator, const tl_differences *differences,
                               int model, tl_cell cell)
{
    tl_metric metric = tl_figures_headline(accumulator);
    int reference = tl_verdicts_reference(&accumulator->systems);
    tl_judgement judgement = {.score = tl_accumulator_score(accumulator, model, cell, metric),
                              .other = tl_accumulator_score(accumulator, reference, cell, metric),
                              .difference = tl_differences_get(differences, model, reference, cell, metric)};
    judgement.percent = judgement.other > 0 ? 100 * judgement.difference.value / judgement.other : NAN;
    judgement.verdict = tl_verdict_of(metric, judgement.difference, judgement.other);
    return judgement;
}

const char *tl_verdicts_leads_with(tl_ctx *ctx, const tl_verdict_row *row, tl_verdict wanted)
{
    const char *leads = NULL;
    for (size_t i = 0; i < row->count; i++) {
        size_t first = i;
        while (i < row->count && row->verdicts[i] == wanted)
            i++;
        if (i - first == row->count)
            return row->name;
        if (i == first)
            continue;

        const char *from = i - first > 1 ? tl_format(ctx, "%+g to ", row->leads[first]) : "";
        leads = tl_format(ctx, "%s%s%s%+g %s", leads ? leads : "", leads ? ", " : "", from, row->leads[i - 1],
                          row->unit);
    }
    return leads ? tl_format(ctx, "%s (%s)", row->name, leads) : NULL;
}

int tl_verdicts_shown_lead(int column, int columns, int leads)
{
    if (leads <= columns)
        return column;
    return TL_MAX(column * leads / (columns - 1) - 1, column);
}

/* A new reference; NULL if the variable has no score in the cell's area. */
static json_t *variable_json(const tl_accumulator *accumulator, const tl_differences *differences, int model,
                             tl_cell cell)
{
    json_t *row = json_pack("{ss s[] s[] s[]}", "variable", accumulator->quantities.items[cell.quantity].name,
                            "score", "change_percent", "verdict");
    bool has_score = false;
    for (cell.lead = 1; cell.lead <= accumulator->leads; cell.lead++) {
        tl_judgement judgement = tl_verdicts_judge(accumulator, differences, model, cell);
        has_score |= !isnan(judgement.score);
        json_array_append_new(tl_json_at(row, "score"), tl_json_real(judgement.score));
        json_array_append_new(tl_json_at(row, "change_percent"), tl_json_real(judgement.percent));
        json_array_append_new(tl_json_at(row, "verdict"),
                              json_pack("s?", tl_verdict_names[judgement.verdict]));
    }

    if (has_score)
        return row;
    json_decref(row);
    return NULL;
}

static json_t *card_json(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences,
                         int model, int area)
{
    json_t *leads = tl_scores_list(tl_figures_lead_times(ctx, accumulator), accumulator->leads),
           *rows = json_array();
    const int *order = tl_figures_familiar_first(ctx, accumulator->quantities);
    for (int i = 0; i < accumulator->quantities.count; i++) {
        tl_cell cell = {.area = area, .quantity = order[i], .threshold = TL_NO_THRESHOLD};
        json_array_append_new(rows, variable_json(accumulator, differences, model, cell));
    }

    const tl_system *systems = accumulator->systems.items;
    return json_pack("{ss ss ss sb ss so so}", "model", systems[model].name, "against",
                     systems[tl_verdicts_reference(&accumulator->systems)].name, "area",
                     accumulator->areas.items[area].name, "main", tl_areas_is_main(accumulator->areas, area),
                     "metric", tl_metrics[tl_figures_headline(accumulator)].key,
                     accumulator->scoring->lead_unit.key, leads, "rows", rows);
}

json_t *tl_verdicts_json(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences)
{
    json_t *cards = json_array();
    for (int model = 0; model < accumulator->systems.n_models; model++)
        for (int area = 0;
             model != tl_verdicts_reference(&accumulator->systems) && area < accumulator->areas.count; area++)
            json_array_append_new(cards, card_json(ctx, accumulator, differences, model, area));
    return cards;
}
