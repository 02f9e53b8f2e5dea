#include "verify/terminal.h"

#include <string.h>

/* Characters. */
enum { VARIABLE_WIDTH = 10, LEAD_WIDTH = 9, MODEL_WIDTH = 16, SCORE_WIDTH = 10 };

typedef struct {
    FILE *out;
    const tl_lead_unit *unit;
    tl_metric columns[TL_METRICS]; /* those of the scoring that the rows have */
    int n_columns;
} table;

/* Pads the name to the width, with at least one space. Control characters would drive the terminal, and so
 * become spaces. */
static void print_name(FILE *out, const char *name, int width)
{
    for (const char *c = name; *c; c++) {
        fputc((unsigned char)*c < ' ' ? ' ' : *c, out);
        bool continues_character = (*c & 0xc0) == 0x80; /* in UTF-8 */
        if (!continues_character)
            width--;
    }
    fprintf(out, "%*s", TL_MAX(width, 1), "");
}

static void print_score(FILE *out, const json_t *row, tl_metric metric)
{
    double score = metric == TL_NO_METRIC ? NAN : tl_json_number(row, tl_metrics[metric].key, NAN);
    if (isnan(score))
        fprintf(out, " %*s", SCORE_WIDTH, "-");
    else if (tl_metrics[metric].of_events)
        fprintf(out, " %*.3f", SCORE_WIDTH, score);
    else
        fprintf(out, " %*.4g", SCORE_WIDTH, score);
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

static void print_head(const table *t, const json_t *scores, const json_t *first_row)
{
    print_name(t->out, tl_json_string(first_row, "area", ""), 0);
    fprintf(t->out, "over %d starts, from %s to %s", tl_json_int(scores, "starts", 0),
            tl_json_string(scores, "first", ""), tl_json_string(scores, "last", ""));
    if (json_object_get(scores, "averaged_thresholds"))
        print_averaged_thresholds(t->out, json_object_get(scores, "averaged_thresholds"));

    fprintf(t->out, "\n  %-*s%*s  %-*s", VARIABLE_WIDTH, "variable", LEAD_WIDTH, "lead", MODEL_WIDTH,
            "model");
    for (int c = 0; c < t->n_columns; c++)
        fprintf(t->out, " %*s", SCORE_WIDTH, tl_metrics[t->columns[c]].heading);
    fputc('\n', t->out);
}

static bool differ(const json_t *row, const json_t *other, const char *key)
{
    return !json_equal(json_object_get(row, key), json_object_get(other, key));
}

/* Leaves out the variable and the lead where the row before it, which may be NULL, has the same. */
static void print_row(const table *t, const json_t *row, const json_t *previous)
{
    bool new_variable = differ(row, previous, "variable");
    fputs("  ", t->out);
    print_name(t->out, new_variable ? tl_json_string(row, "variable", "") : "", VARIABLE_WIDTH);

    char lead[32] = "";
    if (json_is_null(json_object_get(row, t->unit->key)))
        snprintf(lead, sizeof lead, "all");
    else
        snprintf(lead, sizeof lead, "%+.5g %s", tl_json_number(row, t->unit->key, 0), t->unit->symbol);
    fprintf(t->out, "%*s  ", LEAD_WIDTH, new_variable || differ(row, previous, t->unit->key) ? lead : "");

    print_name(t->out, tl_json_string(row, "model", ""), MODEL_WIDTH);
    for (int c = 0; c < t->n_columns; c++)
        print_score(t->out, row, t->columns[c]);
    fputc('\n', t->out);
}

/* A second line for an ensemble, if any column scores single members. */
static void print_mean(const table *t, const json_t *row)
{
    bool any = false;
    for (int c = 0; c < t->n_columns; c++)
        any |= tl_metrics[t->columns[c]].of_mean != TL_NO_METRIC;
    if (!any)
        return;

    fprintf(t->out, "  %*s  %-*s", VARIABLE_WIDTH + LEAD_WIDTH, "", MODEL_WIDTH, "  its mean");
    for (int c = 0; c < t->n_columns; c++)
        print_score(t->out, row, tl_metrics[t->columns[c]].of_mean);
    fputc('\n', t->out);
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

void tl_terminal_print_scores(FILE *out, const tl_scoring *scoring, const json_t *scores)
{
    const json_t *rows = json_object_get(scores, "scores"), *first = json_array_get(rows, 0);
    table t = {.out = out, .unit = &scoring->lead_unit};
    for (const tl_metric *metric = scoring->table_columns; *metric != TL_NO_METRIC; metric++)
        if (json_object_get(first, tl_metrics[*metric].key))
            t.columns[t.n_columns++] = *metric;
    print_head(&t, scores, first);

    size_t i;
    const json_t *row, *previous = NULL;
    double first_lead = INFINITY, last_lead = -INFINITY;
    json_array_foreach (rows, i, row) {
        first_lead = fmin(first_lead, tl_json_number(row, t.unit->key, NAN));
        last_lead = fmax(last_lead, tl_json_number(row, t.unit->key, NAN));
    }

    json_array_foreach (rows, i, row) {
        double lead = tl_json_number(row, t.unit->key, NAN);
        if (differ(row, first, "area") || (lead > first_lead && lead < last_lead))
            continue;
        print_row(&t, row, previous);
        if (is_of_ensemble(scores, row))
            print_mean(&t, row);
        previous = row;
    }
}
