/* The tree of runs for people. Declared in runs.h. */
#include "base/text.h"
#include "inspect/runs.h"
#include "runs/validation.h"

#include <math.h>

enum { LINE_WIDTH = 110, MOST_DEPTH = 12, MOST_SETTINGS = 10, MOST_SCORES = 4 };

bool tl_inspect_is_of_runs(const json_t *report)
{
    return tl_json_has(tl_json_at(report, "kind"), "runs");
}

static int depth_of(const json_t *runs, size_t r)
{
    return TL_MIN(tl_json_int(json_array_get(runs, r), "depth", 0), MOST_DEPTH);
}

/* [run]: whether a later run has the same parent. */
static bool *find_later_siblings(tl_ctx *ctx, const json_t *runs)
{
    bool *has_later = TL_NEW(ctx, bool, json_array_size(runs)), is_open[MOST_DEPTH + 1] = {false};
    for (size_t r = json_array_size(runs); r-- > 0;) {
        int depth = depth_of(runs, r);
        has_later[r] = is_open[depth];
        is_open[depth] = true;
        for (int deeper = depth + 1; deeper <= MOST_DEPTH; deeper++)
            is_open[deeper] = false;
    }
    return has_later;
}

static void print_title(tl_ctx *ctx, FILE *out, const json_t *run)
{
    const char *name = tl_json_string(run, "name", tl_json_string(run, "stage", NULL));
    const char *title =
        tl_format(ctx, "%.8s  %-8s  step %d of %d  %.16s", tl_json_string(run, "run_id", ""),
                  tl_lower(ctx, tl_json_string(run, "status", "")), tl_json_int(run, "step", 0),
                  tl_json_int(run, "steps", 0), tl_json_string(run, "started", ""));
    fputs(tl_printable(ctx, name ? tl_format(ctx, "%s  %s", title, name) : title), out);
    if (tl_json_int(run, "depth", 0) == 0 && tl_json_at(run, "base"))
        fprintf(out, "  from %s", tl_printable(ctx, tl_json_string(run, "base", "")));
    fputc('\n', out);
}

static void print_settings(tl_ctx *ctx, FILE *out, const char *margin, json_t *settings)
{
    size_t shown = 0, column = 0;
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value) {
        if (shown++ == MOST_SETTINGS)
            break;
        const char *text =
            json_is_real(value) ? tl_format(ctx, "%g", json_real_value(value)) : tl_json_spelling(ctx, value);
        const char *item = tl_printable(ctx, tl_format(ctx, "%s=%s", key, text));
        if (column > 0 && column + strlen(item) > LINE_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        column += (size_t)fprintf(out, "%s%s", column > 0 ? " " : margin, item);
    }

    if (json_object_size(settings) > MOST_SETTINGS)
        fprintf(out, " and %zu more", json_object_size(settings) - MOST_SETTINGS);
    if (column > 0)
        fputc('\n', out);
}

/* The loss, and the first variables' scores in the first area at the last lead. */
static void print_best(tl_ctx *ctx, FILE *out, const char *margin, const json_t *stored)
{
    tl_validation best = tl_validation_load(ctx, stored);
    if (best.step < 0)
        return;
    fprintf(out, "%sbest at step %lld: loss %.4g", margin, (long long)best.step, best.loss);

    double last_lead = 0;
    for (size_t s = 0; s < best.n_scores; s++)
        last_lead = fmax(last_lead, best.scores[s].lead_hours);
    int shown = 0;
    for (size_t s = 0; s < best.n_scores && shown < MOST_SCORES; s++) {
        const tl_validation_score *score = &best.scores[s];
        if (score->lead_hours < last_lead || !tl_equal(score->area, best.scores->area))
            continue;
        if (shown++ == 0)
            fprintf(out, "; %s in %s at %+g h:", score->of_ensemble ? "CRPS" : "RMSE",
                    tl_printable(ctx, score->area), last_lead);
        fprintf(out, " %s %.4g", tl_printable(ctx, score->variable),
                score->of_ensemble ? score->crps : score->rmse);
    }
    fprintf(out, "%s\n", tl_printable(ctx, tl_validation_against_base(ctx, &best)));
}

void tl_inspect_print_runs(FILE *out, const json_t *report)
{
    tl_ctx context = {0}, *ctx = &context;
    const json_t *runs = tl_json_at(report, "runs"), *unreadable = tl_json_at(report, "unreadable");
    const bool *has_later_sibling = find_later_siblings(ctx, runs);

    /* [depth]: the branches that pass to the left of what belongs to the latest run of that depth. */
    const char *branches[MOST_DEPTH + 1] = {""};
    for (size_t r = 0; r < json_array_size(runs); r++) {
        const json_t *run = json_array_get(runs, r);
        int depth = depth_of(runs, r);
        if (depth > 0) {
            fprintf(out, "%s%s", branches[depth - 1], has_later_sibling[r] ? "├─ " : "└─ ");
            branches[depth] =
                tl_format(ctx, "%s%s", branches[depth - 1], has_later_sibling[r] ? "│  " : "   ");
        }
        print_title(ctx, out, run);

        const char *margin =
            tl_format(ctx, "%s%s", branches[depth], depth_of(runs, r + 1) > depth ? "│  " : "   ");
        print_settings(ctx, out, margin, tl_json_at(run, "settings"));
        print_best(ctx, out, margin, tl_json_at(run, "best"));
    }

    if (json_array_size(runs) == 0)
        fputs("There are no runs.\n", out);
    for (size_t i = 0; i < json_array_size(unreadable); i++)
        fprintf(out, "unreadable: %s\n", tl_json_spelling(ctx, json_array_get(unreadable, i)));
    tl_ctx_close(ctx);
}
