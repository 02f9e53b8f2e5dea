#include "verify/reliability.h"

#include "verify/figures.h"
#include "verify/scores.h"

/* A bin has the probabilities that are nearest to a multiple of 0.1. With up to 10 members, each count of
 * them has its own. */
enum { MOST_BINS = 11 };
/* The sums of a bin, weighted by area. */
enum { WEIGHT, PROBABILITY, HAPPENED, SUMS };

static int thresholds_of(const tl_reliability *reliability)
{
    return reliability->accumulator->quantities.items->n_thresholds;
}

static int bins_of(int members)
{
    return TL_MIN(members + 1, MOST_BINS);
}

/* [bin, sum], in a cell of a single lead. */
static double *sums_of(const tl_reliability *reliability, int model, tl_cell cell)
{
    size_t row = (size_t)model * (size_t)reliability->accumulator->leads + (size_t)(cell.lead - 1);
    row = row * (size_t)thresholds_of(reliability) + (size_t)cell.threshold;
    return reliability->sums + row * MOST_BINS * SUMS;
}

tl_reliability tl_reliability_new(tl_ctx *ctx, const tl_accumulator *accumulator)
{
    tl_reliability reliability = {.accumulator = accumulator};
    reliability.n_sums = (size_t)accumulator->systems.n_models * (size_t)accumulator->leads *
                         (size_t)thresholds_of(&reliability) * MOST_BINS * SUMS;
    reliability.sums = TL_NEW(ctx, double, reliability.n_sums);
    return reliability;
}

static void add_threshold(const tl_case *c, const tl_area *area, float threshold, double *sums)
{
    int steps = bins_of(c->members) - 1;
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!tl_case_is_scored(c, i))
            continue;

        int reaching = 0;
        for (int m = 0; m < c->members; m++)
            reaching += tl_case_member(c, m)[i] >= threshold;
        int bin = (2 * reaching * steps + c->members) / (2 * c->members);

        double *own = sums + (size_t)bin * SUMS, weight = area->weights[i];
        own[WEIGHT] += weight;
        own[PROBABILITY] += weight * reaching / c->members;
        own[HAPPENED] += weight * (c->truth[i] >= threshold);
    }
}

void tl_reliability_add(const tl_reliability *reliability, tl_case_id id, const tl_case *c)
{
    const tl_accumulator *accumulator = reliability->accumulator;
    if (id.system >= accumulator->systems.n_models)
        return;
    for (int t = 0; t < thresholds_of(reliability); t++)
        add_threshold(c, accumulator->areas.items, (float)accumulator->quantities.items->thresholds[t],
                      sums_of(reliability, id.system, (tl_cell){.lead = id.lead, .threshold = t}));
}

/* In an empty bin, the mean probability and the observed frequency are NaN. */
typedef struct {
    int bins;
    double probability[MOST_BINS], observed[MOST_BINS], share[MOST_BINS];
} diagram;

static diagram diagram_of(const tl_reliability *reliability, int model, tl_cell cell)
{
    const tl_accumulator *accumulator = reliability->accumulator;
    int first = cell.lead == TL_ALL_LEADS ? 1 : cell.lead;
    int last = cell.lead == TL_ALL_LEADS ? accumulator->leads : cell.lead;
    double sums[MOST_BINS][SUMS] = {0}, total = 0;
    for (cell.lead = first; cell.lead <= last; cell.lead++) {
        const double *own = sums_of(reliability, model, cell);
        for (int i = 0; i < MOST_BINS * SUMS; i++)
            sums[i / SUMS][i % SUMS] += own[i];
    }
    for (int bin = 0; bin < MOST_BINS; bin++)
        total += sums[bin][WEIGHT];

    diagram d = {.bins = bins_of(accumulator->systems.items[model].members)};
    for (int bin = 0; bin < d.bins; bin++) {
        d.probability[bin] = sums[bin][PROBABILITY] / sums[bin][WEIGHT];
        d.observed[bin] = sums[bin][HAPPENED] / sums[bin][WEIGHT];
        d.share[bin] = sums[bin][WEIGHT] / total;
    }
    return d;
}

json_t *tl_reliability_json(const tl_reliability *reliability)
{
    const tl_accumulator *accumulator = reliability->accumulator;
    json_t *list = json_array();
    tl_cell cell = {0};
    for (cell.threshold = 0; cell.threshold < thresholds_of(reliability); cell.threshold++) {
        for (cell.lead = TL_ALL_LEADS; cell.lead <= accumulator->leads; cell.lead++) {
            for (int model = 0; model < accumulator->systems.n_models; model++) {
                diagram d = diagram_of(reliability, model, cell);
                json_t *row = tl_scores_add_row(accumulator, list, model, cell);
                json_object_set_new(row, "probability", tl_scores_list(d.probability, d.bins));
                json_object_set_new(row, "observed", tl_scores_list(d.observed, d.bins));
                json_object_set_new(row, "share", tl_scores_list(d.share, d.bins));
            }
        }
    }
    return list;
}

/* The model's line through the bins that are not empty. y: [bin]. */
static tl_series line_of(tl_ctx *ctx, const tl_accumulator *accumulator, int model, const diagram *d,
                         const double *y)
{
    double *kept_x = TL_NEW(ctx, double, MOST_BINS), *kept_y = TL_NEW(ctx, double, MOST_BINS);
    tl_series line = tl_figures_system(accumulator, model, kept_y);
    line.x = kept_x;
    for (int bin = 0; bin < d->bins; bin++) {
        if (!(d->share[bin] > 0))
            continue;
        kept_x[line.count] = d->probability[bin];
        kept_y[line.count++] = y[bin];
    }
    return line;
}

static tl_chart chart_over_probabilities(const char *title)
{
    static const double ticks[] = {0, 0.2, 0.4, 0.6, 0.8, 1};
    return (tl_chart){
        .title = title, .x_title = "forecast probability", .x = ticks, .count = TL_COUNT(ticks), .mark = NAN};
}

void tl_reliability_write(tl_ctx *ctx, FILE *out, const tl_reliability *reliability)
{
    const tl_accumulator *accumulator = reliability->accumulator;
    fprintf(
        out,
        "<p class=\"note\">The probability is the share of the members that reach a threshold. Over all "
        "leads, "
        "a reliable model follows the dotted diagonal; below it, the event is rarer than the model says. The "
        "second chart of each pair shows how often each probability is given.</p><p>");
    for (int model = 0; model < accumulator->systems.n_models; model++)
        tl_chart_write_key(ctx, out, tl_figures_system(accumulator, model, NULL));
    fputs("</p><div class=\"row\">", out);

    for (int t = 0; t < thresholds_of(reliability); t++) {
        tl_scope scope = tl_scope_open(ctx);
        double threshold = accumulator->quantities.items->thresholds[t];
        tl_chart observed =
            chart_over_probabilities(tl_format(ctx, "At least %g: observed frequency", threshold));
        tl_chart shares =
            chart_over_probabilities(tl_format(ctx, "At least %g: share of the cases", threshold));
        shares.log_y = true;
        tl_chart_add(&observed, (tl_series){.colour = "#6b7480", .style = TL_DOTS, .y = observed.x});

        for (int model = 0; model < accumulator->systems.n_models; model++) {
            diagram d = diagram_of(reliability, model, (tl_cell){.lead = TL_ALL_LEADS, .threshold = t});
            tl_chart_add(&observed, line_of(ctx, accumulator, model, &d, d.observed));
            tl_chart_add(&shares, line_of(ctx, accumulator, model, &d, d.share));
        }
        tl_chart_write(ctx, out, &observed);
        tl_chart_write(ctx, out, &shares);
        tl_scope_close(ctx, scope);
    }
    fputs("</div>\n", out);
}
