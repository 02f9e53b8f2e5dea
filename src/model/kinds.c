/* The tables of kinds. A row names the struct that the kind's own file defines. */
#include "model/kinds.h"

#include "base/text.h"

// clang-format off
#define BLOCKS(X, type) \
    X(type, tl_graph_transformer) \
    X(type, tl_transformer) \
    X(type, tl_gnn)

#define MLPS(X, type) \
    X(type, tl_plain_mlp) \
    X(type, tl_swiglu) \
    X(type, tl_geglu) \
    X(type, tl_reglu) \
    X(type, tl_glu)

#define ACTIVATIONS(X, type) \
    X(type, tl_gelu) \
    X(type, tl_silu_activation)

#define NORMS(X, type) \
    X(type, tl_layer_norm) \
    X(type, tl_rms_norm)

#define LOSSES(X, type) \
    X(type, tl_mse_loss) \
    X(type, tl_crps_loss) \
    X(type, tl_rmse_loss) \
    X(type, tl_huber_loss) \
    X(type, tl_mae_loss) \
    X(type, tl_logcosh_loss) \
    X(type, tl_amse_loss) \
    X(type, tl_power_spectrum_loss) \
    X(type, tl_amplitude_spectrum_loss) \
    X(type, tl_spectral_crps_loss)

#define DECLARATION(type, row) extern const type row;
#define ADDRESS(type, row) &(row).kind,
#define TABLE(table, type, ROWS) \
    ROWS(DECLARATION, type) \
    static const tl_kind *const table##_rows[] = {ROWS(ADDRESS, type)}; \
    _Static_assert(TL_COUNT(table##_rows) <= TL_MAX_KINDS, "a recipe has room for every kind"); \
    const tl_kind_table table = {table##_rows, TL_COUNT(table##_rows)};

TABLE(tl_block_kinds, tl_block_kind, BLOCKS)
TABLE(tl_mlp_kinds, tl_mlp_kind, MLPS)
TABLE(tl_activation_kinds, tl_activation_kind, ACTIVATIONS)
TABLE(tl_norm_kinds, tl_norm_kind, NORMS)
TABLE(tl_loss_kinds, tl_loss_kind, LOSSES)
// clang-format on

const void *tl_kind_named(const tl_kind_table *table, const char *name)
{
    for (size_t i = 0; i < table->count; i++)
        if (tl_equal(table->rows[i]->name, name))
            return table->rows[i];
    return NULL;
}

const char *tl_kind_names(tl_ctx *ctx, const tl_kind_table *table)
{
    const char *names = table->rows[0]->name;
    for (size_t i = 1; i < table->count; i++)
        names = tl_format(ctx, "%s %s", names, table->rows[i]->name);
    return names;
}

const char *tl_block_kind_class(const tl_block_kind *kind, tl_set stage)
{
    if (stage == TL_PROCESSOR)
        return kind->kind.anemoi_class;
    return stage == TL_ENCODER ? kind->anemoi_encoder : kind->anemoi_decoder;
}

const tl_loss_kind *tl_loss_kind_default(bool of_ensemble)
{
    const tl_kind *const *row = tl_loss_kinds.rows;
    while (((const tl_loss_kind *)*row)->of_ensemble != of_ensemble)
        row++;
    return (const tl_loss_kind *)*row;
}
