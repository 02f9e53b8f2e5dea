#include "model/options.h"

#include <limits.h>
#include <string.h>

enum { MAX_CHANNELS = 16384, MAX_MLP_RATIO = 16 };
enum { PROCESSOR = 1 << TL_PROCESSOR, ALL_STAGES = (1 << TL_STAGES) - 1, ALL_SETS = (1 << TL_SETS) - 1 };
enum { MAPPERS = ALL_STAGES - PROCESSOR };

static bool has_window(const tl_model_config *config, tl_set stage)
{
    return !config->blocks[stage].kind->has_edges;
}

static bool is_gnn(const tl_model_config *config, tl_set stage)
{
    return config->blocks[stage].kind->is_gnn;
}

static bool attends(const tl_model_config *config, tl_set stage)
{
    return !is_gnn(config, stage);
}

static bool attends_over_edges(const tl_model_config *config, tl_set stage)
{
    return attends(config, stage) && !has_window(config, stage);
}

static bool has_activation(const tl_model_config *config, tl_set stage)
{
    return !config->blocks[stage].mlp->has_own_activation || config->blocks[stage].edge_pre_mlp;
}

static bool has_qk_norm(const tl_model_config *config, tl_set stage)
{
    return config->blocks[stage].qk_norm;
}

static bool has_noise(const tl_model_config *config, tl_set set)
{
    (void)set;
    return config->noise.channels > 0;
}

static bool has_no_noise(const tl_model_config *config, tl_set set)
{
    return !has_noise(config, set);
}

// clang-format off
#define OF_MODEL(member) .offset = offsetof(tl_model_config, member)
#define OF_BLOCKS(stages, member) \
    .sets = (stages), .offset = offsetof(tl_model_config, blocks[0].member), .stride = sizeof(tl_block_config)

const tl_model_option tl_model_options[] = {
    {"channels", TL_OPTION_COUNT, OF_MODEL(channels), .low = 1, .high = MAX_CHANNELS, .always_stored = true,
     .recipe = {"model.channels", .initial = 512, .help = "the model's width; all keys under model count from scratch only"},
     .anemoi = {"model.num_channels", .derived = true}},

    {"kind", TL_OPTION_KIND, OF_BLOCKS(PROCESSOR, kind), .kinds = &tl_block_kinds,
     .recipe = {"model.processor", .help = "attention along edges, attention in a sliding window, or a GNN"},
     .anemoi = {"_target_"}},

    {"kind", TL_OPTION_KIND, OF_BLOCKS(MAPPERS, kind), .kinds = &tl_block_kinds,
     .recipe = {"model.mappers", .help = "the encoder and the decoder: graph or gnn"},
     .anemoi = {"_target_"}},

    {"heads", TL_OPTION_COUNT, OF_BLOCKS(ALL_STAGES, heads), .low = 1, .high = MAX_CHANNELS, .always_stored = true,
     .applies = attends,
     .recipe = {"model.heads", .initial = 16, .help = "attention heads"},
     .anemoi = {"num_heads"}},

    {"layers", TL_OPTION_COUNT, OF_MODEL(layers), .low = 1, .high = 256, .always_stored = true,
     .recipe = {"model.layers", .initial = 16, .help = "processor layers"},
     .anemoi = {"model.processor.num_layers"}},

    {"hidden", TL_OPTION_COUNT, OF_BLOCKS(ALL_STAGES, hidden), .low = 1, .high = MAX_MLP_RATIO, .per_channel = true,
     .applies = attends, .always_stored = true,
     .recipe = {"model.mlp_ratio", .initial = 4, .help = "an MLP's hidden width, as a multiple of the channels"},
     .anemoi = {"mlp_hidden_ratio", .derived = true}},

    {"gnn_hidden", TL_OPTION_COUNT, OF_BLOCKS(ALL_STAGES, gnn_hidden), .low = 1, .high = MAX_MLP_RATIO, .per_channel = true,
     .applies = is_gnn, .always_stored = true,
     .recipe = {"model.gnn_mlp_ratio", .initial = 1, .help = "the hidden width of a GNN's MLPs, as a multiple of the channels"},
     .anemoi = {"mlp_hidden_ratio", .derived = true}},

    {"extra_layers", TL_OPTION_COUNT, OF_BLOCKS(ALL_STAGES, extra_layers), .high = 16, .applies = is_gnn,
     .always_stored = true,
     .recipe = {"model.gnn_extra_layers", .help = "hidden layers of a GNN's MLPs beyond two"},
     .anemoi = {"mlp_extra_layers"}},

    {"edge_pre_mlp", TL_OPTION_SWITCH, OF_BLOCKS(ALL_STAGES, edge_pre_mlp), .applies = attends_over_edges,
     .recipe = {"model.edge_pre_mlp", .help = "a graph transformer passes the features of its edges through a layer first"},
     .anemoi = {"edge_pre_mlp"}},

    {"learned", TL_OPTION_COUNT, ALL_SETS, OF_MODEL(learned), .stride = sizeof(int), .high = 1024, .always_stored = true,
     .recipe = {"model.learned_channels", .initial = 8, .help = "learned values per node and edge"}},

    {"input_times", TL_OPTION_COUNT, OF_MODEL(input_times), .low = 1, .high = TL_MAX_INPUT_TIMES, .always_stored = true,
     .recipe = {"model.input_times", .initial = 2, .help = "states that a step starts from"},
     .anemoi = {"task.multistep_input", .older_key = "training.multistep_input"}},

    {"window", TL_OPTION_COUNT, OF_BLOCKS(PROCESSOR, window), .high = TL_MAX_NODES, .applies = has_window,
     .always_stored = true,
     .recipe = {"model.window", .initial = 512, .help = "nodes to either side that a transformer attends to"},
     .anemoi = {"window_size", .absent = TL_MAX_NODES}},

    {"edge_width", TL_OPTION_COUNT, OF_BLOCKS(ALL_STAGES, edge_width), .low = 1, .high = TL_MAX_EDGE_WIDTH},

    {"mlp", TL_OPTION_KIND, OF_BLOCKS(ALL_STAGES, mlp), .kinds = &tl_mlp_kinds,
     .recipe = {"model.mlp", .help = "the MLP of each block"},
     .anemoi = {"mlp_implementation"}},

    {"activation", TL_OPTION_KIND, OF_BLOCKS(ALL_STAGES, activation), .kinds = &tl_activation_kinds,
     .applies = has_activation,
     .recipe = {"model.activation", .help = "the activation of the plain MLP"},
     .anemoi = {"layer_kernels.Activation._target_"}},

    {"norm", TL_OPTION_KIND, OF_BLOCKS(ALL_STAGES, norm), .kinds = &tl_norm_kinds,
     .recipe = {"model.norm", .help = "the norm before each block's attention and MLP"},
     .anemoi = {"layer_kernels.LayerNorm._target_"}},

    {"norm_eps", TL_OPTION_NUMBER, OF_BLOCKS(ALL_STAGES, norm_eps), .low = 1e-30, .high = 1e3,
     .anemoi = {"layer_kernels.LayerNorm.eps"}},

    {"qk_norm", TL_OPTION_KIND_OR_OFF, OF_BLOCKS(ALL_STAGES, qk_norm), .kinds = &tl_norm_kinds, .always_stored = true,
     .applies = attends,
     .recipe = {"model.qk_norm", .processor_only = true, .help = "the norm of the processor's queries and keys; true means layer_norm"},
     .anemoi = {"layer_kernels.QueryNorm._target_", .twin_key = "layer_kernels.KeyNorm._target_", .on_key = "qk_norm"}},

    {"qk_norm_eps", TL_OPTION_NUMBER, OF_BLOCKS(ALL_STAGES, qk_norm_eps), .low = 1e-30, .high = 1e3,
     .applies = has_qk_norm,
     .anemoi = {"layer_kernels.QueryNorm.eps", .twin_key = "layer_kernels.KeyNorm.eps"}},

    {"timestep_seconds", TL_OPTION_DURATION, OF_MODEL(timestep), .low = 1, .high = 366 * 86400, .always_stored = true,
     .recipe = {"model.timestep", .help = "the length of a step, such as 6h; by default the data's frequency"},
     .anemoi = {"task.timestep", .older_key = "data.timestep"}},

    {"latent_skip", TL_OPTION_SWITCH, OF_MODEL(latent_skip), .always_stored = true,
     .anemoi = {"model.model.latent_skip", .derived = true}},

    {"fill_targets", TL_OPTION_SWITCH, OF_MODEL(fill_targets), .always_stored = true},

    {"noise.channels", TL_OPTION_COUNT, OF_MODEL(noise.channels), .low = 1, .high = 256,
     .anemoi = {"model.noise_injector.noise_channels_dim", .derived = true}},

    {"noise.hidden", TL_OPTION_COUNT, OF_MODEL(noise.hidden), .low = 1, .high = MAX_CHANNELS, .applies = has_noise,
     .always_stored = true,
     .anemoi = {"model.noise_injector.noise_mlp_hidden_dim", .derived = true}},

    {"noise.deviation", TL_OPTION_NUMBER, OF_MODEL(noise.deviation), .low = 1e-300, .high = 1e30, .applies = has_noise,
     .always_stored = true,
     .anemoi = {"model.noise_injector.noise_std", .absent = 1}},

    {"noise.activation", TL_OPTION_KIND, OF_MODEL(noise.activation), .kinds = &tl_activation_kinds, .applies = has_noise,
     .anemoi = {"model.noise_injector.layer_kernels.Activation._target_"}},

    {"noise.norm", TL_OPTION_KIND, OF_MODEL(noise.norm), .kinds = &tl_norm_kinds, .applies = has_noise,
     .anemoi = {"model.noise_injector.layer_kernels.LayerNorm._target_"}},

    {"noise.norm_eps", TL_OPTION_NUMBER, OF_MODEL(noise.norm_eps), .low = 1e-30, .high = 1e3, .applies = has_noise,
     .anemoi = {"model.noise_injector.layer_kernels.LayerNorm.eps"}},

    {"noise.injected", TL_OPTION_SWITCH, OF_MODEL(noise.injected), .applies = has_noise},

    {"noise.grid", TL_OPTION_COUNT, OF_MODEL(noise.grid), .low = 1, .high = TL_MAX_OCTAHEDRAL, .applies = has_noise},

    {"step_flag", TL_OPTION_SWITCH, OF_MODEL(step_flag), .applies = has_no_noise},

    {"reference_input", TL_OPTION_SWITCH, OF_MODEL(reference_input)},

    {"truncation", TL_OPTION_COUNT, OF_MODEL(truncation), .low = 1, .high = TL_MAX_OCTAHEDRAL},
};
// clang-format on

const size_t tl_model_option_count = TL_COUNT(tl_model_options);
_Static_assert(TL_COUNT(tl_model_options) <= TL_MAX_MODEL_OPTIONS, "a recipe has room for every option");

tl_model_slots tl_model_options_slots(tl_ctx *ctx)
{
    tl_model_slot *slots = TL_NEW(ctx, tl_model_slot, tl_model_option_count * TL_SETS);
    size_t count = 0;
    for (size_t i = 0; i < tl_model_option_count; i++) {
        const tl_model_option *option = &tl_model_options[i];
        if (option->sets == 0)
            slots[count++] = (tl_model_slot){option, TL_SETS};
        for (tl_set set = 0; set < TL_SETS; set++)
            if (option->sets & 1U << set)
                slots[count++] = (tl_model_slot){option, set};
    }
    return (tl_model_slots){slots, count};
}

const char *tl_model_slot_path(tl_ctx *ctx, tl_model_slot slot)
{
    if (slot.set == TL_SETS)
        return slot.option->field;
    return tl_format(ctx, "%s.%s", tl_set_names[slot.set], slot.option->field);
}

bool tl_model_slot_applies(const tl_model_config *config, tl_model_slot slot)
{
    return !slot.option->applies || slot.option->applies(config, slot.set);
}

static tl_model_value unset_value(const tl_model_option *option)
{
    return (tl_model_value){.kind = option->type == TL_OPTION_KIND ? option->kinds->rows[0] : NULL};
}

bool tl_model_slot_stands_for_all(const tl_model_config *config, tl_model_slot slot)
{
    static const tl_set order[] = {TL_MESH, TL_PROCESSOR, TL_ENCODER};
    for (size_t i = 0; i < TL_COUNT(order); i++)
        if (slot.option->sets & 1U << order[i] &&
            tl_model_slot_applies(config, (tl_model_slot){slot.option, order[i]}))
            return slot.set == order[i];
    return slot.set == TL_SETS;
}

bool tl_model_slot_is_set(const tl_model_config *config, tl_model_slot slot)
{
    tl_model_value value = tl_model_slot_get(config, slot);
    return value.number != 0 || value.kind != unset_value(slot.option).kind;
}

static size_t offset_of(tl_model_slot slot)
{
    return slot.option->offset + slot.set * slot.option->stride;
}

tl_model_value tl_model_slot_get(const tl_model_config *config, tl_model_slot slot)
{
    const void *member = (const char *)config + offset_of(slot);
    tl_model_value value = {0};
    switch (slot.option->type) {
    case TL_OPTION_COUNT:
        value.number = *(const int *)member;
        break;
    case TL_OPTION_NUMBER:
        value.number = *(const double *)member;
        break;
    case TL_OPTION_DURATION:
        value.number = (double)*(const int64_t *)member;
        break;
    case TL_OPTION_SWITCH:
        value.number = *(const bool *)member;
        break;
    case TL_OPTION_KIND:
    case TL_OPTION_KIND_OR_OFF:
        memcpy(&value.kind, member, sizeof(const tl_kind *));
        break;
    }
    return value;
}

void tl_model_slot_put(tl_model_config *config, tl_model_slot slot, tl_model_value value)
{
    void *member = (char *)config + offset_of(slot);
    bool is_whole = value.number == floor(value.number) && fabs(value.number) <= INT_MAX;
    int whole = is_whole ? (int)value.number : -1;
    switch (slot.option->type) {
    case TL_OPTION_COUNT:
        *(int *)member = whole;
        break;
    case TL_OPTION_NUMBER:
        *(double *)member = value.number;
        break;
    case TL_OPTION_DURATION:
        *(int64_t *)member = whole;
        break;
    case TL_OPTION_SWITCH:
        *(bool *)member = value.number != 0;
        break;
    case TL_OPTION_KIND:
    case TL_OPTION_KIND_OR_OFF:
        memcpy(member, &value.kind, sizeof(const tl_kind *));
        break;
    }
}

const char *tl_model_slot_anemoi_name(tl_model_slot slot, const tl_kind *kind)
{
    if (slot.option->kinds == &tl_block_kinds)
        return tl_block_kind_class((const tl_block_kind *)kind, slot.set);
    return kind->anemoi_class ? kind->anemoi_class : kind->name;
}

tl_model_config *tl_model_options_unset(tl_ctx *ctx)
{
    tl_model_config *config = TL_NEW(ctx, tl_model_config, 1);
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; i < slots.count; i++)
        tl_model_slot_put(config, slots.items[i], unset_value(slots.items[i].option));
    config->loss.kind = tl_loss_kind_default(false);
    return config;
}

static void check_range(tl_ctx *ctx, const tl_model_config *config, tl_model_slot slot)
{
    const tl_model_option *option = slot.option;
    if (option->kinds || option->type == TL_OPTION_SWITCH)
        return;

    double number = tl_model_slot_get(config, slot).number,
           high = option->per_channel ? option->high * MAX_CHANNELS : option->high;
    tl_check(ctx, number >= option->low && number <= high, "the model's %s must be a %s from %.10g to %.10g",
             tl_model_slot_path(ctx, slot), option->type == TL_OPTION_NUMBER ? "number" : "whole number",
             option->low, high);
}

/* Returns 0 for the norm's own eps, so that equal models have equal descriptions. */
static double settled_eps(const tl_norm_kind *norm, double eps)
{
    return !norm || (float)eps == (float)norm->eps ? 0 : eps;
}

static void settle_block(tl_ctx *ctx, tl_model_config *config, tl_set stage)
{
    tl_block_config *block = &config->blocks[stage];
    block->channels = config->channels;
    if (block->edge_width == TL_USUAL_EDGE_WIDTH)
        block->edge_width = 0;
    block->edge_features =
        (block->edge_width ? block->edge_width : TL_USUAL_EDGE_WIDTH) + config->learned[stage];
    block->noise_channels = stage == TL_PROCESSOR && !config->noise.injected ? config->noise.channels : 0;
    block->is_mapper = stage != TL_PROCESSOR;
    block->norm_eps = settled_eps(block->norm, block->norm_eps);
    block->qk_norm_eps = settled_eps(block->qk_norm, block->qk_norm_eps);

    tl_check(ctx, tl_block_kind_class(block->kind, stage), "the model's %s cannot be a %s",
             tl_set_names[stage], block->kind->kind.name);
    tl_check(
        ctx, !block->is_mapper || block->kind == config->blocks[TL_ENCODER].kind,
        "the model's encoder is a %s and its decoder a %s, but a GNN's decoder and encoder need each other",
        config->blocks[TL_ENCODER].kind->kind.name, block->kind->kind.name);
    tl_check(ctx, block->noise_channels == 0 || !block->kind->is_gnn,
             "the processor is a GNN, which has no conditional norms for an ensemble's noise; use "
             "ensemble.noise=injection");
    tl_check(ctx, block->kind->is_gnn || block->channels % block->heads == 0,
             "model.channels (%d) must be a multiple of model.heads (%d)", block->channels, block->heads);
    tl_check(ctx, block->kind->has_edges || config->learned[stage] == 0,
             "a transformer has no edges to learn values for");
    tl_check(
        ctx, block->noise_channels == 0 || block->norm == tl_kind_named(&tl_norm_kinds, "layer_norm"),
        "the processor's norm is %s, and an ensemble's noise enters through conditional layer norms; use "
        "a model with layer_norm, ensemble.noise=injection, or ensemble.members=1",
        block->norm->kind.name);
    tl_check(ctx, block->noise_channels == 0 || block->norm_eps == 0,
             "the processor's norms have an eps of %g, which conditional layer norms cannot have; use "
             "ensemble.noise=injection, or ensemble.members=1",
             block->norm_eps);
}

void tl_model_options_settle(tl_ctx *ctx, tl_model_config *config)
{
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; i < slots.count; i++) {
        tl_model_slot slot = slots.items[i];
        if (!tl_model_slot_applies(config, slot))
            tl_model_slot_put(config, slot, unset_value(slot.option));
        else if (slot.option->always_stored || tl_model_slot_is_set(config, slot))
            check_range(ctx, config, slot);
    }

    config->noise.norm_eps = settled_eps(config->noise.norm, config->noise.norm_eps);
    for (tl_set stage = 0; tl_ok(ctx) && stage < TL_STAGES; stage++)
        settle_block(ctx, config, stage);
}
