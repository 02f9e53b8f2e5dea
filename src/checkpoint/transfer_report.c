#include "checkpoint/transfer_report.h"

#include "base/text.h"

void tl_transfer_report_add(json_t *report, const char *name, const char *status, const char *detail,
                            const char *source)
{
    json_array_append_new(report, json_pack("{ss ss ss ss*}", "name", name, "status", status, "detail",
                                            detail, "source", source));
}

json_t *tl_transfer_report_of_new(tl_ctx *ctx, const tl_network *network)
{
    json_t *report = tl_json_own(ctx, json_array());
    for (size_t p = 0; tl_ok(ctx) && p < network->n_parameters; p++)
        tl_transfer_report_add(report, network->parameters[p].name, "new", "initial values", NULL);
    return report;
}

size_t tl_transfer_report_count(const json_t *report, const char *status)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(report); i++)
        count += tl_json_has(tl_json_at(json_array_get(report, i), "status"), status);
    return count;
}

/* A line for each detail that tensors of this status have, with their number. */
static void note_details(tl_ctx *ctx, const json_t *report, const char *status)
{
    tl_scope scope = tl_scope_open(ctx);
    json_t *counts = tl_json_own(ctx, json_object());
    for (size_t i = 0; i < json_array_size(report); i++) {
        const json_t *row = json_array_get(report, i);
        const char *detail = tl_json_string(row, "detail", "");
        if (tl_json_has(tl_json_at(row, "status"), status))
            json_object_set_new(counts, detail,
                                json_integer(json_integer_value(json_object_get(counts, detail)) + 1));
    }

    const char *detail;
    json_t *count;
    json_object_foreach (counts, detail, count)
        tl_note(ctx, "  %-9s %4lld  %s", status, (long long)json_integer_value(count), detail);
    tl_scope_close(ctx, scope);
}

void tl_transfer_report_note(tl_ctx *ctx, const json_t *report)
{
    tl_note(ctx, "tensors     %zu copied, %zu remapped, %zu new, %zu dropped",
            tl_transfer_report_count(report, "copied"), tl_transfer_report_count(report, "remapped"),
            tl_transfer_report_count(report, "new"), tl_transfer_report_count(report, "dropped"));

    static const char *const statuses[] = {"copied", "remapped", "new", "dropped"};
    for (size_t s = 0; s < TL_COUNT(statuses); s++)
        note_details(ctx, report, statuses[s]);
}
