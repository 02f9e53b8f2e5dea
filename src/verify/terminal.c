#include "verify/terminal.h"

#include "base/text.h"
#include "verify/verdicts.h"

/* Characters. */
enum { LINE_WIDTH = 110, VARIABLE_WIDTH = 12, MODEL_WIDTH = 20, SCORE_WIDTH = 10, CHANGE_WIDTH = 10 };
/* Of a scorecard. */
enum { MOST_ROWS = 12, MOST_LEADS = 4 };

/* Pads the name to the width, with at least one space. */
static void print_name(tl_ctx *ctx, FILE *out, const char *name, int width)
{
    for (const char *c = name; *c; c++) {
        bool continues_character = (*c & 0xc0) == 0x80; /* in UTF-8 */
        if (!continues_character)
            width--;
    }
    fprintf(out, "%s%*s", tl_printable(ctx, name), TL_MAX(width, 1), "");
}

static void print_score(FILE *out, const json_t *score, tl_metric metric)
{
    if (!json_is_number(score))
        fprintf(out, " %*s", SCORE_WIDTH, "-");
    else
        fprintf(out, tl_metrics[metric].of_events ? " %*.3f" : " %*.4g", SCORE_WIDTH,
                json_number_value(score));
}

static void print_change(tl_ctx *ctx, FILE *out, const json_t *row, size_t lead)
{
    const json_t *change = json_array_get(tl_json_at(row, "change_percent"), lead);
    const json_t *verdict = json_array_get(tl_json_at(row, "verdict"), lead);
    double percent = json_number_value(change);
    const char *text =
        json_is_number(change) ? tl_format(ctx, "%+.*f%%", fabs(percent) < 9.95 ? 1 : 0, percent) : "";

    const char *mark = " ";
    if (tl_json_has(verdict, tl_verdict_names[TL_BETTER]))
        mark = "▼";
    else if (tl_json_has(verdict, tl_verdict_names[TL_WORSE]))
        mark = "▲";
    fprintf(out, "%*s %s", CHANGE_WIDTH - 2, text, mark);
}

static void print_card_row(tl_ctx *ctx, FILE *out, const json_t *row, int leads)
{
    fputs("  ", out);
    print_name(ctx, out, tl_json_string(row, "variable", ""), VARIABLE_WIDTH);
    for (int column = 0; column < TL_MIN(leads, MOST_LEADS); column++) {
        size_t lead = (size_t)tl_verdicts_shown_lead(column, MOST_LEADS, leads);
        print_score(out, json_array_get(tl_json_at(row, "score"), lead), TL_METRIC_RMSE);
        print_change(ctx, out, row, lead);
    }
    fputc('\n', out);
}

static void print_card(tl_ctx *ctx, FILE *out, const tl_lead_unit *unit, const json_t *card)
{
    const json_t *rows = tl_json_at(card, "rows"), *times = tl_json_at(card, unit->key);
    int leads = (int)json_array_size(times);
    const char *title =
        tl_format(ctx, "%s: %s of %s, and its change against %s", tl_json_string(card, "area", ""),
                  tl_json_has(tl_json_at(card, "metric"), "crps") ? "fair CRPS" : "RMSE",
                  tl_json_string(card, "model", ""), tl_json_string(card, "against", ""));
    fprintf(out, "\n%s\n  %*s", tl_printable(ctx, title), VARIABLE_WIDTH, "");
    for (int column = 0; column < TL_MIN(leads, MOST_LEADS); column++) {
        const json_t *time = json_array_get(times, (size_t)tl_verdicts_shown_lead(column, MOST_LEADS, leads));
        fprintf(out, "%*s %*s", column > 0 ? CHANGE_WIDTH : 0, "", SCORE_WIDTH,
                tl_format(ctx, "%+g %s", json_number_value(time), unit->symbol));
    }
    fputc('\n', out);

    for (size_t r = 0; r < TL_MIN(json_array_size(rows), MOST_ROWS); r++)
        print_card_row(ctx, out, json_array_get(rows, r), leads);
    if (json_array_size(rows) > MOST_ROWS)
        fprintf(out, "  The report has %zu more.\n", json_array_size(rows) - MOST_ROWS);
}

static void print_averaged_thresholds(FILE *out, const json_t *thresholds)
{
    if (json_array_size(thresholds) == 0) {
        fputs("; scores of events need a threshold that is reached at every lead", out);
        return;
    }

    fputs("; scores of events are means over the thresholds", out);
    for (size_t i = 0; i < json_array_size(thresholds); i++)
        fprintf(out, "%s %g", i > 0 ? "," : "", json_number_value(json_array_get(thresholds, i)));
}

static bool is_of_ensemble(const json_t *scores, const json_t *row)
{
    size_t i;
    const json_t *model;
    json_array_foreach (json_object_get(scores, "models"), i, model)
        if (json_equal(json_object_get(model, "name"), json_object_get(row, "model")))
            return tl_json_int(model, "members", 1) > 1;
    return false;
}

/* With `of_mean`, it prints the scores of the members' mean in the columns that score single members. */
static void print_overall_row(tl_ctx *ctx, FILE *out, const tl_metric *columns, const json_t *row,
                              bool of_mean)
{
    fputs("  ", out);
    print_name(ctx, out, of_mean ? "  its mean" : tl_json_string(row, "model", ""), MODEL_WIDTH);
    for (const tl_metric *column = columns; *column != TL_NO_METRIC; column++) {
        tl_metric metric = of_mean ? tl_metrics[*column].of_mean : *column;
        print_score(out, metric == TL_NO_METRIC ? NULL : json_object_get(row, tl_metrics[metric].key),
                    metric);
    }
    fputc('\n', out);
}

static void print_overall_table(tl_ctx *ctx, FILE *out, const tl_scoring *scoring, const json_t *scores)
{
    fputs("\nOver all leads", out);
    print_averaged_thresholds(out, json_object_get(scores, "averaged_thresholds"));
    fprintf(out, "\n  %*s", MODEL_WIDTH, "");
    for (const tl_metric *column = scoring->table_columns; *column != TL_NO_METRIC; column++)
        fprintf(out, " %*s", SCORE_WIDTH, tl_metrics[*column].heading);
    fputc('\n', out);

    size_t i;
    const json_t *row;
    json_array_foreach (json_object_get(scores, "scores"), i, row) {
        if (tl_json_at(row, scoring->lead_unit.key))
            continue;
        print_overall_row(ctx, out, scoring->table_columns, row, false);
        if (is_of_ensemble(scores, row))
            print_overall_row(ctx, out, scoring->table_columns, row, true);
    }
}

/* Breaks the lines at spaces. */
static void print_paragraph(tl_ctx *ctx, FILE *out, const char *text)
{
    const char *rest = tl_printable(ctx, text);
    while (strlen(rest) > LINE_WIDTH) {
        const char *space = memrchr(rest, ' ', LINE_WIDTH + 1);
        if (!space)
            break;
        fprintf(out, "%.*s\n", (int)(space - rest), rest);
        rest = space + 1;
    }
    fprintf(out, "%s\n", rest);
}

void tl_terminal_print_scores(FILE *out, const tl_scoring *scoring, const json_t *scores)
{
    tl_ctx context = {0}, *ctx = &context;
    fprintf(out, "%d starts from %.16s to %.16s. ▼ is better and ▲ worse, by the 95%% interval.\n",
            tl_json_int(scores, "starts", 0), tl_json_string(scores, "first", ""),
            tl_json_string(scores, "last", ""));

    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(scores, "scorecards"), i, item)
        if (json_is_true(tl_json_at(item, "main")))
            print_card(ctx, out, &scoring->lead_unit, item);
    if (scoring->summarises)
        print_overall_table(ctx, out, scoring, scores);

    json_array_foreach (json_object_get(scores, "findings"), i, item) {
        fputc('\n', out);
        print_paragraph(ctx, out, tl_json_spelling(ctx, item));
    }
    fputc('\n', out);
    tl_ctx_close(ctx);
}
