#include "verify/findings.h"

#include "base/lists.h"
#include "verify/figures.h"
#include "verify/verdicts.h"

/* A sentence names no more variables than this, and counts the rest. */
enum { MOST_NAMED = 5 };

/* The verdicts on one model in one area, over all variables and leads. */
typedef struct {
    const tl_accumulator *accumulator;
    int model, area;
    tl_verdict *verdicts; /* [quantity, lead] */
    int counts[TL_NO_VERDICT + 1];
    double mean_ratio;    /* geometric, of the model's scores over the reference's */
    double worst_percent; /* among the scores that are worse */
    tl_cell worst;
} tally;

static tally take_tally(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences,
                        int model, int area)
{
    size_t cells = (size_t)accumulator->quantities.count * (size_t)accumulator->leads;
    tally t = {.accumulator = accumulator,
               .model = model,
               .area = area,
               .verdicts = TL_NEW(ctx, tl_verdict, cells)};
    double log_ratios = 0, n_ratios = 0;
    for (int i = 0; i < (int)cells; i++) {
        tl_cell cell = {.area = area,
                        .quantity = i / accumulator->leads,
                        .lead = i % accumulator->leads + 1,
                        .threshold = TL_NO_THRESHOLD};
        tl_judgement judgement = tl_verdicts_judge(accumulator, differences, model, cell);
        t.verdicts[i] = judgement.verdict;
        t.counts[judgement.verdict]++;
        if (judgement.score > 0 && judgement.other > 0) {
            log_ratios += log(judgement.score / judgement.other);
            n_ratios++;
        }
        if (judgement.verdict == TL_WORSE && judgement.percent > t.worst_percent) {
            t.worst_percent = judgement.percent;
            t.worst = cell;
        }
    }
    t.mean_ratio = exp(log_ratios / n_ratios);
    return t;
}

static const char *place_of(tl_ctx *ctx, const tally *t)
{
    const tl_area *area = &t->accumulator->areas.items[t->area];
    return area->at_stations ? "At the stations" : tl_format(ctx, "In the area “%s”", area->name);
}

/* "In the area “alps”, tuned is better than base in 18 of 28 scores, worse in 2 and undecided in 8." */
static const char *count_sentence(tl_ctx *ctx, const tally *t)
{
    const tl_systems *systems = &t->accumulator->systems;
    const char *model = systems->items[t->model].name,
               *other = systems->items[tl_verdicts_reference(systems)].name;
    int all = t->counts[TL_BETTER] + t->counts[TL_WORSE] + t->counts[TL_UNDECIDED];
    if (all == 0)
        return tl_format(ctx, "%s, %s and %s have no score in common.", place_of(ctx, t), model, other);
    if (t->counts[TL_BETTER] == 0 && t->counts[TL_WORSE] > 0)
        return tl_format(ctx, "%s, %s is worse than %s in %d of %d scores, and better in none.",
                         place_of(ctx, t), model, other, t->counts[TL_WORSE], all);
    if (t->counts[TL_UNDECIDED] == all)
        return tl_format(ctx, "%s, it is undecided whether %s is better or worse than %s.", place_of(ctx, t),
                         model, other);

    return tl_format(ctx, "%s, %s is better than %s in %d of %d scores, worse in %d and undecided in %d.",
                     place_of(ctx, t), model, other, t->counts[TL_BETTER], all, t->counts[TL_WORSE],
                     t->counts[TL_UNDECIDED]);
}

static const char *percent_text(tl_ctx *ctx, double percent)
{
    return tl_format(ctx, "%.*f%%", percent < 9.95 ? 1 : 0, percent);
}

/* This and the next return sentences after a space, or "". */
static const char *mean_sentence(tl_ctx *ctx, const tally *t)
{
    if (!isfinite(t->mean_ratio))
        return "";
    return tl_format(
        ctx, " On average its %s is %s %s.", tl_metrics[tl_figures_headline(t->accumulator)].title,
        percent_text(ctx, 100 * fabs(t->mean_ratio - 1)), t->mean_ratio < 1 ? "lower" : "higher");
}

static const char *variables_sentence(tl_ctx *ctx, const tally *t, tl_verdict verdict)
{
    const tl_accumulator *accumulator = t->accumulator;
    const char *named[MOST_NAMED + 1];
    int count = 0;
    const int *order = tl_figures_familiar_first(ctx, accumulator->quantities);
    tl_verdict_row row = {.leads = tl_figures_lead_times(ctx, accumulator),
                          .count = (size_t)accumulator->leads,
                          .unit = accumulator->scoring->lead_unit.symbol};
    for (int i = 0; i < accumulator->quantities.count; i++) {
        row.name = accumulator->quantities.items[order[i]].name;
        row.verdicts = t->verdicts + (size_t)order[i] * row.count;
        const char *item = tl_verdicts_leads_with(ctx, &row, verdict);
        if (item && count < MOST_NAMED)
            named[count] = item;
        count += item != NULL;
    }
    if (count == 0)
        return "";

    if (count > MOST_NAMED)
        named[MOST_NAMED] = tl_format(ctx, "%d more", count - MOST_NAMED);
    const char *list = tl_join_with_and(ctx, named, (size_t)TL_MIN(count, MOST_NAMED + 1));
    return tl_format(ctx, " It is %s in %s.", tl_verdict_names[verdict], list);
}

static const char *details(tl_ctx *ctx, const tally *t)
{
    if (t->counts[TL_BETTER] + t->counts[TL_WORSE] == 0)
        return "";

    const char *worst = "";
    if (t->worst_percent > 0)
        worst = tl_format(ctx, " Its largest loss is %s, in %s at %s.", percent_text(ctx, t->worst_percent),
                          t->accumulator->quantities.items[t->worst.quantity].name,
                          tl_figures_lead(ctx, t->accumulator, t->worst.lead));
    return tl_format(ctx, "%s%s%s%s", variables_sentence(ctx, t, TL_BETTER),
                     variables_sentence(ctx, t, TL_WORSE), worst, variables_sentence(ctx, t, TL_UNDECIDED));
}

static void add_paragraph(json_t *paragraphs, const char *text)
{
    json_array_append_new(paragraphs, json_string(text));
}

/* Of the other areas, only those in which the model is worse somewhere are worth a sentence. */
static void add_model(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences,
                      int model, json_t *paragraphs)
{
    const char *elsewhere = "";
    for (int area = 0; area < accumulator->areas.count; area++) {
        tally t = take_tally(ctx, accumulator, differences, model, area);
        if (tl_areas_is_main(accumulator->areas, area))
            add_paragraph(paragraphs, tl_format(ctx, "%s%s%s", count_sentence(ctx, &t),
                                                mean_sentence(ctx, &t), details(ctx, &t)));
        else if (t.counts[TL_WORSE] > 0)
            elsewhere = tl_format(ctx, "%s %s", elsewhere, count_sentence(ctx, &t));
    }
    if (*elsewhere)
        add_paragraph(paragraphs, elsewhere + 1);
}

static void add_cautions(tl_ctx *ctx, const tl_accumulator *accumulator, json_t *paragraphs)
{
    if (accumulator->blocks.count < TL_FEWEST_BLOCKS)
        add_paragraph(
            paragraphs,
            tl_format(
                ctx,
                "The period is too short to decide anything: that takes %d blocks of starts, and it has %d.",
                TL_FEWEST_BLOCKS, accumulator->blocks.count));

    for (int model = 0; model < accumulator->systems.n_models; model++) {
        const tl_system *system = &accumulator->systems.items[model];
        if (system->lacking_starts > 0)
            add_paragraph(
                paragraphs,
                tl_format(
                    ctx, "No model is scored on the starts that the files of %s lack, of which there are %d.",
                    system->name, system->lacking_starts));
        if (system->leakage == TL_LEAKAGE)
            add_paragraph(paragraphs,
                          tl_format(ctx, "The model %s has been trained on these dates, which flatters it.",
                                    system->name));
    }
}

json_t *tl_findings(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences)
{
    json_t *paragraphs = tl_json_own(ctx, json_array());
    tl_scope scope = tl_scope_open(ctx);
    for (int model = 0; model < accumulator->systems.n_models; model++)
        if (model != tl_verdicts_reference(&accumulator->systems))
            add_model(ctx, accumulator, differences, model, paragraphs);
    add_cautions(ctx, accumulator, paragraphs);
    tl_scope_close(ctx, scope);
    return paragraphs;
}
