#include "checkpoint/transfer.h"

#include "base/ops.h"
#include "base/text.h"
#include "graph/match.h"

static void enter(json_t *account, const char *name, const char *status, const char *detail,
                  const char *source)
{
    json_array_append_new(account, json_pack("{ss ss ss ss*}", "name", name, "status", status, "detail",
                                             detail, "source", source));
}

/* Fills `to`, and returns the number of rows that it has from the base unchanged. */
static size_t move_tensor(tl_ctx *ctx, const tl_checkpoint *base, const tl_model *model,
                          const tl_match *match, const tl_parameter *parameter, const tl_stored *from,
                          tl_tensor to)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    const float *values = tl_stored_floats(ctx, from);
    size_t copied = (size_t)parameter->shape[0], width = (size_t)parameter->shape[1];
    int finite = 1;
    for (size_t i = 0; values && i < from->count; i++)
        finite &= isfinite(values[i]) != 0;
    if (tl_require(ctx, finite, "the tensor %s is not finite; start from an earlier checkpoint",
                   from->name) &&
        values && parameter->set < TL_SETS) {
        const int32_t *rows = base->rows[parameter->set];
        float *ordered = TL_NEW(ctx, float, from->count),
              *remapped = TL_NEW(ctx, float, tl_parameter_size(parameter));
        for (size_t r = 0; r < (size_t)from->shape[0]; r++)
            memcpy(ordered + r * width, values + (rows ? (size_t)rows[r] : r) * width,
                   width * sizeof *values);
        copied =
            tl_remap_rows(ctx, model->graph, base->graph, match, parameter->set, width, ordered, remapped);
        values = remapped;
    }
    tl_copy(ctx, to, tl_from_floats(ctx, values, TS_CPU, (tl_shape){parameter->shape, parameter->rank}));
    tl_scope_close(ctx, scope);
    return copied;
}

static void enter_parameter(tl_ctx *ctx, json_t *account, const tl_parameter *parameter,
                            const tl_stored *from, size_t copied)
{
    size_t rows = (size_t)parameter->shape[0];
    bool edges = parameter->set < TL_STAGES;
    if (copied == rows && rows == (size_t)from->shape[0])
        enter(account, parameter->name, "copied", "unchanged", from->name);
    else
        enter(account, parameter->name, copied == 0 && edges ? "new" : "remapped",
              tl_format(ctx, "%s: %zu rows copied of the base's %lld, %zu %s", parameter->name, copied,
                        (long long)from->shape[0], rows - copied,
                        edges ? "new edges at zero" : "interpolated"),
              from->name);
}

json_t *tl_transfer(tl_ctx *ctx, const tl_checkpoint *base, tl_model *model, const tl_tensor *moments)
{
    json_t *account = tl_json_own(ctx, json_array());
    if (!tl_ok(ctx))
        return account;
    tl_scope scope = tl_scope_labelled(ctx, base->path);
    tl_match match = tl_match_graphs(ctx, model->graph, base->graph);
    bool has_moments = false;
    for (size_t p = 0; tl_ok(ctx) && p < model->n_parameters; p++) {
        const tl_parameter *parameter = &model->parameters[p];
        const tl_entry *entry = tl_checkpoint_entry(base, parameter->name);
        enter_parameter(ctx, account, parameter, entry->stored,
                        move_tensor(ctx, base, model, &match, parameter, entry->stored, *parameter->value));
        has_moments |= entry->moments[0] != NULL;
        for (size_t m = 0; moments && m < TL_MOMENTS; m++)
            if (tl_require(
                    ctx, entry->moments[m],
                    "it has no AdamW moments for %s; use a training checkpoint, or start the optimiser anew",
                    parameter->name))
                move_tensor(ctx, base, model, &match, parameter, entry->moments[m],
                            moments[p * TL_MOMENTS + m]);
    }
    for (const tl_entry *entry = base->entries; entry < base->entries + base->n_entries; entry++)
        if (!entry->parameter)
            enter(account, entry->stored->name, "dropped", entry->reason, NULL);
    if (has_moments)
        enter(account, "optimiser", moments ? "copied" : "dropped",
              moments ? "the optimiser's moments" : "the optimiser's moments, which start anew", NULL);
    tl_scope_close(ctx, scope);
    return account;
}

json_t *tl_account_of_new(tl_ctx *ctx, const tl_model *model)
{
    json_t *account = tl_json_own(ctx, json_array());
    for (size_t p = 0; tl_ok(ctx) && p < model->n_parameters; p++)
        enter(account, model->parameters[p].name, "new", "initial values", NULL);
    return account;
}

size_t tl_account_count(const json_t *account, const char *status)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(account); i++)
        count += tl_json_has(tl_json_at(json_array_get(account, i), "status"), status);
    return count;
}

void tl_account_note(tl_ctx *ctx, const json_t *account)
{
    static const char *const statuses[] = {"copied", "remapped", "new", "dropped"};
    tl_note(ctx, "tensors     %zu copied, %zu remapped, %zu new, %zu dropped",
            tl_account_count(account, statuses[0]), tl_account_count(account, statuses[1]),
            tl_account_count(account, statuses[2]), tl_account_count(account, statuses[3]));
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
