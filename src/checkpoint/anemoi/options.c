/* The options of model/options.h in Anemoi's config. Declared in import.h. */
#include "model/options.h"

#include "base/date.h"
#include "base/text.h"
#include "checkpoint/anemoi/kinds.h"

/* The part of the config that the slot's keys start from. */
static const json_t *block_of(const tl_import *import, tl_model_slot slot)
{
    return slot.set < TL_STAGES ? tl_import_stage(import, slot.set) : import->config;
}

static const char *path_of(tl_ctx *ctx, tl_model_slot slot, const char *key)
{
    return slot.set < TL_STAGES ? tl_format(ctx, "model.%s.%s", tl_set_names[slot.set], key) : key;
}

/* The table's first row stands for a missing value, and for one that is refused. */
static const tl_kind *read_kind(tl_ctx *ctx, const tl_import *import, tl_model_slot slot, const char *key)
{
    const tl_kind_table *table = slot.option->kinds;
    const json_t *value = tl_json_at(block_of(import, slot), key);
    if (!value)
        return table->rows[0];

    const char *stated = tl_rule_spelling(ctx, value), *known = "";
    for (size_t i = 0; i < table->count; i++) {
        const char *name = tl_model_slot_anemoi_name(slot, table->rows[i]);
        if (!name)
            continue;
        if (tl_equal(stated, tl_last_part(name)) || tl_import_is_kind(table->rows[i], stated))
            return table->rows[i];
        known = tl_rule_add_word(ctx, known, tl_last_part(name));
    }

    /* The rules of settings.c have refused the class of a stage. */
    if (!tl_equal(key, "_target_"))
        tl_rule_refuse_value(ctx, import, TL_BEARS_ON_FORECASTS, path_of(ctx, slot, key), value,
                             tl_format(ctx, "one of: %s", known));
    return table->rows[0];
}

static tl_model_value read_value(tl_ctx *ctx, const tl_import *import, tl_model_slot slot, const char *key)
{
    const tl_model_option *option = slot.option;
    if (option->kinds)
        return (tl_model_value){.kind = read_kind(ctx, import, slot, key)};

    const json_t *value = tl_json_at(block_of(import, slot), key);
    if (!value)
        return (tl_model_value){.number = option->anemoi.absent};
    if (option->type == TL_OPTION_SWITCH)
        return (tl_model_value){.number = json_is_true(value)};
    if (option->type == TL_OPTION_DURATION)
        return (tl_model_value){
            .number = json_is_string(value) ? (double)tl_duration_parse(json_string_value(value)) : 0};

    /* Within tlkit, zero means that an option is not set. */
    bool is_unset_by_mistake = json_number_value(value) == 0 && option->low > 0;
    return (tl_model_value){.number = json_is_number(value) && !is_unset_by_mistake ? json_number_value(value)
                                                                                    : NAN};
}

static void read_slot(tl_ctx *ctx, const tl_import *import, tl_model_slot slot)
{
    const tl_model_option *option = slot.option;
    const json_t *block = block_of(import, slot);
    if (option->anemoi.on_key && !json_is_true(tl_json_at(block, option->anemoi.on_key)))
        return;

    const char *key = option->anemoi.key, *twin_key = option->anemoi.twin_key;
    if (option->anemoi.older_key && !tl_json_at(block, key))
        key = option->anemoi.older_key;
    tl_model_value value = read_value(ctx, import, slot, key);
    tl_model_slot_put(import->model, slot, value);
    if (!twin_key || slot.set >= TL_STAGES || !tl_model_slot_applies(import->model, slot))
        return;

    tl_model_value twin = read_value(ctx, import, slot, twin_key);
    /* The only numbers with twins are those of eps, and one side may state what the other has by default. */
    const tl_norm_kind *norm = import->model->blocks[slot.set].qk_norm;
    bool same = option->kinds ? twin.kind == value.kind
                              : (float)tl_norm_kind_eps(norm, twin.number) ==
                                    (float)tl_norm_kind_eps(norm, value.number);
    tl_check(ctx, same,
             "its %s differs from its %s, which tlkit cannot reproduce; use a model with the same for both",
             path_of(ctx, slot, twin_key), path_of(ctx, slot, key));
}

void tl_import_options(tl_ctx *ctx, tl_import *import)
{
    import->model = tl_model_options_unset(ctx);
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; tl_ok(ctx) && i < slots.count; i++)
        if (slots.items[i].option->anemoi.key && !slots.items[i].option->anemoi.derived)
            read_slot(ctx, import, slots.items[i]);
}

static void remove_key(tl_ctx *ctx, const json_t *block, const char *key)
{
    /* The rules for classes and for layer kernels look at these. */
    if (!key || tl_equal(key, "_target_") || strstr(key, "layer_kernels."))
        return;

    const char *name = tl_last_part(key);
    if (name != key)
        block = tl_json_at(block, tl_format(ctx, "%.*s", (int)(name - key - 1), key));
    json_object_del((json_t *)block, name);
}

void tl_import_remove_options(tl_ctx *ctx, json_t *config)
{
    const tl_import copy = {.config = config};
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; i < slots.count; i++) {
        const tl_model_option *option = slots.items[i].option;
        const json_t *block = block_of(&copy, slots.items[i]);
        remove_key(ctx, block, option->anemoi.key);
        remove_key(ctx, block, option->anemoi.older_key);
        remove_key(ctx, block, option->anemoi.twin_key);
        remove_key(ctx, block, option->anemoi.on_key);
    }
}

/* 0 if there is no such parameter. */
static int size_of(const tl_import *import, const char *parameter, int axis)
{
    const tl_checkpoint_tensor *entry = tl_checkpoint_entry(import->checkpoint, parameter);
    return entry ? (int)TL_MIN(entry->stored->shape[axis], INT32_MAX) : 0;
}

/* The outputs of the first layer of an MLP in the stage's block. */
static int hidden_width(tl_ctx *ctx, const tl_import *import, tl_set stage, const char *mlp)
{
    const tl_anemoi_module *module = import->model->blocks[stage].mlp->anemoi_modules;
    while (!module->class || !tl_equal(module->class, TL_TORCH_LINEAR))
        module++;
    const char *block = stage == TL_PROCESSOR ? "proc.0" : "proc";
    return size_of(import,
                   tl_format(ctx, "%s.%s.%s.%s.weight", tl_set_names[stage], block, mlp, module->path), 0);
}

void tl_import_derived_options(tl_ctx *ctx, const tl_import *import)
{
    tl_model_config *model = import->model;
    model->channels = model->blocks[TL_ENCODER].kind->is_gnn
                          ? hidden_width(ctx, import, TL_ENCODER, "conv.edge_mlp")
                          : size_of(import, "encoder.emb_nodes_src.weight", 0);
    for (tl_set set = 0; set < TL_SETS; set++)
        model->learned[set] = size_of(import, tl_format(ctx, "learned.%s", tl_set_names[set]), 1);
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        model->blocks[stage].hidden = hidden_width(ctx, import, stage, "node_dst_mlp");
        model->blocks[stage].gnn_hidden = hidden_width(ctx, import, stage, "node_mlp");
        model->blocks[stage].edge_width = (int)import->checkpoint->graphs->edges[stage].width;
    }

    tl_import_ensemble(ctx, import);
    model->latent_skip = tl_import_latent_skip(ctx, import);

    model->truncation = tl_import_truncation(ctx, import);
    tl_model_options_settle(ctx, model);
    tl_import_reference_columns(ctx, import);
}
