/* A comparison for people. Declared in comparison.h. Its rows go by area, then by variable, then by lead. */
#include "base/text.h"
#include "train/validation/comparison.h"
#include "verify/verdicts.h"

enum { LINE_WIDTH = 110, INDENT = 12 };

static const char *text_of(const json_t *rows, size_t row, const char *key)
{
    return tl_json_string(json_array_get(rows, row), key, "");
}

static double number_of(const json_t *rows, size_t row, const char *key)
{
    return tl_json_number(json_array_get(rows, row), key, NAN);
}

/* Rows from `first` up to `end`. */
typedef struct {
    const json_t *rows;
    size_t first, end;
} stretch;

/* The rows from `first` on that have its area and, if `of_variable`, its variable. */
static stretch stretch_from(const json_t *rows, size_t first, bool of_variable)
{
    stretch s = {rows, first, first};
    while (s.end < json_array_size(rows) &&
           tl_equal(text_of(rows, s.end, "domain"), text_of(rows, first, "domain")) &&
           tl_equal(text_of(rows, s.end, "area"), text_of(rows, first, "area")) &&
           (!of_variable || tl_equal(text_of(rows, s.end, "variable"), text_of(rows, first, "variable"))))
        s.end++;
    return s;
}

static bool is_outside(const json_t *rows, size_t row)
{
    return !tl_equal(text_of(rows, row, "area"), text_of(rows, row, "domain"));
}

static void print_number(FILE *out, double value)
{
    if (isnan(value))
        fprintf(out, " %12s", "-");
    else
        fprintf(out, " %12.4g", value);
}

static void print_row(tl_ctx *ctx, FILE *out, const json_t *rows, size_t row)
{
    const char *area =
        tl_format(ctx, "%s%s", is_outside(rows, row) ? "outside " : "", text_of(rows, row, "domain"));
    double model = number_of(rows, row, "model"), base = number_of(rows, row, "base");
    fprintf(out, "  %-22s %-12s %+5g h", area, text_of(rows, row, "variable"),
            number_of(rows, row, "lead_hours"));
    print_number(out, model);
    print_number(out, number_of(rows, row, "persistence"));
    print_number(out, base);
    if (base > 0)
        fprintf(out, " %+7.1f%%", 100 * (model / base - 1));
    fputc('\n', out);
}

static void print_table(tl_ctx *ctx, FILE *out, const json_t *comparison)
{
    const json_t *rows = tl_json_at(comparison, "scores");
    fprintf(out, "%s over %d forecasts at step %d\n  %-22s %-12s %7s %12s %12s %12s %8s\n",
            tl_json_has(tl_json_at(comparison, "metric"), "crps") ? "Fair CRPS" : "RMSE",
            tl_json_int(comparison, "forecasts", 0), tl_json_int(comparison, "step", 0), "area", "variable",
            "lead", "model", "persistence", "base", "change");
    for (stretch s = stretch_from(rows, 0, true); s.first < s.end; s = stretch_from(rows, s.end, true)) {
        print_row(ctx, out, rows, s.first);
        if (s.end - s.first > 1)
            print_row(ctx, out, rows, s.end - 1);
    }
}

static tl_verdict verdict_of(const json_t *rows, size_t row)
{
    tl_verdict verdict = TL_BETTER;
    while (verdict < TL_NO_VERDICT && !tl_equal(text_of(rows, row, "verdict"), tl_verdict_names[verdict]))
        verdict++;
    return verdict;
}

static const char *leads_with(tl_ctx *ctx, stretch variable, tl_verdict wanted)
{
    size_t count = variable.end - variable.first;
    tl_verdict *verdicts = TL_NEW(ctx, tl_verdict, count);
    double *leads = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++) {
        verdicts[i] = verdict_of(variable.rows, variable.first + i);
        leads[i] = number_of(variable.rows, variable.first + i, "lead_hours");
    }

    const tl_verdict_row row = {.name = text_of(variable.rows, variable.first, "variable"),
                                .verdicts = verdicts,
                                .leads = leads,
                                .count = count,
                                .unit = "h"};
    return tl_verdicts_leads_with(ctx, &row, wanted);
}

static void print_verdict(tl_ctx *ctx, FILE *out, stretch area, tl_verdict verdict)
{
    const json_t *rows = area.rows;
    int column = 0;
    for (stretch s = stretch_from(rows, area.first, true); s.first < area.end;
         s = stretch_from(rows, s.end, true)) {
        const char *item = leads_with(ctx, s, verdict);
        if (!item)
            continue;
        if (column == 0)
            column = fprintf(
                out, "%-*s%s%s:", INDENT, verdict == TL_NO_VERDICT ? "no base" : tl_verdict_names[verdict],
                is_outside(rows, area.first) ? "outside " : "", text_of(rows, area.first, "domain"));
        else if (column + (int)strlen(item) > LINE_WIDTH)
            column = fprintf(out, ",\n%*s", INDENT + 1, "") - 2;
        else
            column += fprintf(out, ",");
        column += fprintf(out, " %s", item);
    }
    if (column > 0)
        fputc('\n', out);
}

void tl_comparison_print(FILE *out, const json_t *comparison)
{

    const json_t *rows = tl_json_at(comparison, "scores"), *notes = tl_json_at(comparison, "notes");
    tl_ctx ctx = {0};
    if (json_array_size(rows) > 0) {
        print_table(&ctx, out, comparison);
        fputs("Against the base, by 95% intervals:\n", out);
    }
    for (tl_verdict verdict = TL_BETTER; verdict <= TL_NO_VERDICT; verdict++)
        for (stretch s = stretch_from(rows, 0, false); s.first < s.end; s = stretch_from(rows, s.end, false))
            print_verdict(&ctx, out, s, verdict);
    for (size_t i = 0; i < json_array_size(notes); i++)
        fprintf(out, "%-*s%s\n", INDENT, "note", tl_json_spelling(&ctx, json_array_get(notes, i)));
    tl_ctx_close(&ctx);
}
