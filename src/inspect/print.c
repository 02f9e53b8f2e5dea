/* Prints a report for people: objects as indented keys, and lists of objects as tables. Declared in
 * inspect.h. */
#include "base/text.h"
#include "checkpoint/transfer_report.h"
#include "inspect/inspect.h"
#include "runs/ancestry.h"

#include <string.h>

static const char *value_text(tl_ctx *ctx, const json_t *value)
{
    if (!value || json_is_null(value))
        return "-";
    if (json_is_string(value))
        return tl_printable(ctx, json_string_value(value));
    return tl_printable(ctx, tl_json_text(ctx, value, JSON_REAL_PRECISION(6)));
}

/* An object from each key that any row has to the width of its column. */
static json_t *column_widths(tl_ctx *ctx, const json_t *rows)
{
    json_t *widths = tl_json_own(ctx, json_object()), *value;
    const char *key;
    for (size_t r = 0; r < json_array_size(rows); r++) {
        json_object_foreach (json_array_get(rows, r), key, value) {
            size_t length = strlen(value_text(ctx, value));
            json_int_t width = (json_int_t)TL_MAX(strlen(key), length);
            if (width > json_integer_value(json_object_get(widths, key)))
                json_object_set_new(widths, key, json_integer(width));
        }
    }
    return widths;
}

/* Each cell is padded before the next, so that no line ends in spaces. */
static void print_row(tl_ctx *ctx, FILE *out, json_t *widths, const json_t *row, int indent)
{
    int padding = indent;
    const char *key;
    json_t *width;
    json_object_foreach (widths, key, width) {
        const char *text = value_text(ctx, json_object_get(row, key));
        fprintf(out, "%*s%s", padding, "", text);
        padding = (int)json_integer_value(width) - (int)strlen(text) + 2;
    }
    fputc('\n', out);
}

static void print_table(tl_ctx *ctx, FILE *out, const json_t *rows, int indent)
{
    json_t *widths = column_widths(ctx, rows), *heading = tl_json_own(ctx, json_object()), *width;
    const char *key;
    json_object_foreach (widths, key, width)
        json_object_set_new(heading, key, json_string(key));

    print_row(ctx, out, widths, heading, indent);
    for (size_t r = 0; r < json_array_size(rows); r++)
        print_row(ctx, out, widths, json_array_get(rows, r), indent);
}

static void print_object(tl_ctx *ctx, FILE *out, const json_t *object, int indent)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        fprintf(out, "%*s%s:", indent, "", tl_printable(ctx, key));
        if (json_is_object(json_array_get(value, 0))) {
            fputc('\n', out);
            print_table(ctx, out, value, indent + 2);
        } else if (json_object_size(value) > 0) {
            fputc('\n', out);
            print_object(ctx, out, value, indent + 2);
        } else {
            fprintf(out, " %s\n", value_text(ctx, value));
        }
    }
}

/* Their texts are too long for a table. */
static void print_obstacles(tl_ctx *ctx, FILE *out, const json_t *obstacles)
{
    if (obstacles)
        fprintf(out, "obstacles:%s\n", json_array_size(obstacles) > 0 ? "" : " none");
    for (size_t i = 0; i < json_array_size(obstacles); i++) {
        const json_t *obstacle = json_array_get(obstacles, i), *remedy = tl_json_at(obstacle, "remedy");
        fprintf(out, "  stops %s: %s%s%s\n", value_text(ctx, tl_json_at(obstacle, "stops")),
                value_text(ctx, tl_json_at(obstacle, "cause")), remedy ? "; " : "",
                remedy ? value_text(ctx, remedy) : "");
    }
}

void tl_inspect_print(FILE *out, const json_t *report, bool tensors)
{
    static const char *const only_in_json[] = {"samples", "probed_samples", TL_BASE_DATES, TL_RUN_DATES};
    tl_ctx ctx = {.log = out};
    json_t *shown = tl_json_own(&ctx, json_copy((json_t *)report));
    for (size_t i = 0; i < TL_COUNT(only_in_json); i++)
        json_object_del(shown, only_in_json[i]);
    if (!tensors)
        json_object_del(shown, "tensors");

    json_object_del(shown, "obstacles");
    print_object(&ctx, out, shown, 0);
    print_obstacles(&ctx, out, tl_json_at(report, "obstacles"));
    if (!tensors && tl_json_at(report, "tensors"))
        tl_transfer_report_note(&ctx, tl_json_at(report, "tensors"));
    tl_ctx_close(&ctx);
}
