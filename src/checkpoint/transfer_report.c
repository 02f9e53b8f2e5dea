#include "checkpoint/transfer_report.h"

#include "base/text.h"

void tl_transfer_report_add(json_t *account, const char *name, const char *status, const char *detail,
                            const char *source)
{
    json_array_append_new(account, json_pack("{ss ss ss ss*}", "name", name, "status", status, "detail",
                                             detail, "source", source));
}

json_t *tl_transfer_report_of_new(tl_ctx *ctx, const tl_network *network)
{
    json_t *account = tl_json_own(ctx, json_array());
    for (size_t p = 0; tl_ok(ctx) && p < network->n_parameters; p++)
        tl_transfer_report_add(account, network->parameters[p].name, "new", "initial values", NULL);
    return account;
}

size_t tl_transfer_report_count(const json_t *account, const char *status)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(account); i++)
        count += tl_json_has(tl_json_at(json_array_get(account, i), "status"), status);
    return count;
}

void tl_transfer_report_note(tl_ctx *ctx, const json_t *account)
{
    static const char *const statuses[] = {"copied", "remapped", "new", "dropped"};
    tl_note(ctx, "tensors     %zu copied, %zu remapped, %zu new, %zu dropped",
            tl_transfer_report_count(account, statuses[0]), tl_transfer_report_count(account, statuses[1]),
            tl_transfer_report_count(account, statuses[2]), tl_transfer_report_count(account, statuses[3]));
    tl_scope scope = tl_scope_open(ctx);
    for (size_t s = 0; s < TL_COUNT(statuses); s++) {
        json_t *groups = tl_json_own(ctx, json_object()), *count;
        const char *detail;
        for (size_t i = 0; i < json_array_size(account); i++) {
            detail = tl_json_string(json_array_get(account, i), "detail", "");
            if (tl_json_has(tl_json_at(json_array_get(account, i), "status"), statuses[s]))
                json_object_set_new(groups, detail,
                                    json_integer(json_integer_value(json_object_get(groups, detail)) + 1));
        }
        json_object_foreach (groups, detail, count)
            tl_note(ctx, "  %-9s %4lld  %s", statuses[s], (long long)json_integer_value(count), detail);
    }
    tl_scope_close(ctx, scope);
}
