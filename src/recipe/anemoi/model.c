/* The model's section and the processors. Declared in parts.h. */
#include "model/options.h"
#include "recipe/anemoi/parts.h"
#include "recipe/settings.h"

/* Anemoi's setting for the learned values of a set of nodes or edges. */
static const char *learned_setting(const tl_translation *t, tl_set set, const json_t **value)
{
    if (set < TL_STAGES) {
        *value = tl_json_at(tl_import_stage(&t->import, set), "trainable_size");
        return tl_format(t->ctx, "model.%s.trainable_size", tl_set_names[set]);
    }
    const char *section = tl_json_at(t->import.config, "model.node_trainable_parameters")
                              ? "model.node_trainable_parameters"
                              : "model.trainable_parameters";
    const json_t *sizes = tl_json_at(t->import.config, section);

    /* Until anemoi-models 0.13 named the mesh in model.model, the points had the mesh's number. */
    bool is_of_mesh = set == TL_MESH || !tl_json_at(t->import.config, "model.model.hidden_nodes_name");
    const char *nodes = is_of_mesh ? "hidden" : "data", *own = is_of_mesh ? t->import.hidden : t->import.data;
    nodes = json_object_get(sizes, own) ? own : nodes;
    *value = json_object_get(sizes, nodes);
    return tl_format(t->ctx, "%s.%s", section, nodes);
}

/* The importer takes some values from the tensors. This gives a slot what the config states for it instead.
 * Returns Anemoi's setting for the slot, or NULL if the config says nothing about it. */
static const char *complete_slot(const tl_translation *t, tl_model_slot slot)
{
    const tl_model_option *option = slot.option;
    const json_t *value = NULL;
    const char *setting = option->anemoi.key;
    if (tl_equal(option->field, "learned")) {
        setting = learned_setting(t, slot.set, &value);
    } else if (setting && slot.set < TL_STAGES) {
        value = tl_json_at(tl_import_stage(&t->import, slot.set), setting);
        setting = tl_format(t->ctx, "model.%s.%s", tl_set_names[slot.set], setting);
    } else if (setting) {
        value = tl_json_at(t->import.config, setting);
    }
    if (option->anemoi.key && !option->anemoi.derived)
        return !value && option->anemoi.older_key && slot.set == TL_SETS ? option->anemoi.older_key : setting;

    if (!value && tl_equal(option->field, "channels"))
        value = tl_json_at(tl_import_stage(&t->import, TL_PROCESSOR), "num_channels");
    /* Releases from before the tasks ignore a latent_skip that is off. */
    if (json_is_false(value) && tl_equal(option->field, "latent_skip") &&
        !tl_json_at(t->import.config, "task"))
        value = json_true();
    if (!json_is_number(value) && !json_is_boolean(value))
        return NULL;

    double number = json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
    if (option->per_channel)
        number = floor(number * t->import.model->channels);
    tl_model_slot_put(t->import.model, slot, (tl_model_value){.number = number});
    return setting;
}

/* A new reference to the slot's value, as a recipe spells it. */
static json_t *recipe_value_new(tl_ctx *ctx, const tl_model_config *model, tl_model_slot slot)
{
    tl_model_value value = tl_model_slot_get(model, slot);
    if (slot.option->kinds)
        return value.kind ? json_string(value.kind->name) : json_false();
    if (slot.option->type == TL_OPTION_SWITCH)
        return json_boolean(value.number != 0);
    if (slot.option->type == TL_OPTION_DURATION)
        return value.number > 0 ? json_string(tl_duration_for_anemoi(ctx, (int64_t)value.number)) : NULL;

    double number = slot.option->per_channel ? value.number / model->channels : value.number;
    if (slot.option->type == TL_OPTION_NUMBER)
        return isfinite(number) ? json_real(number) : NULL;
    /* The job names a value that a recipe cannot have. */
    return number == floor(number) && number >= slot.option->low && number <= slot.option->high
               ? json_integer((json_int_t)number)
               : NULL;
}

const char *tl_translate_slot_text(tl_ctx *ctx, const tl_model_config *model, tl_model_slot slot)
{
    tl_model_value value = tl_model_slot_get(model, slot);
    if (slot.option->kinds)
        return value.kind ? value.kind->name : "off";
    if (slot.option->type == TL_OPTION_SWITCH)
        return value.number != 0 ? "true" : "false";
    if (slot.option->type == TL_OPTION_DURATION)
        return tl_format(ctx, "%s", tl_duration_label(value.number).text);
    if (slot.option->type == TL_OPTION_NUMBER && value.number == 0)
        return "the default";
    return tl_format(ctx, "%.6g", slot.option->per_channel ? value.number / model->channels : value.number);
}

static void translate_slot(const tl_translation *t, tl_model_slot slot)
{
    const tl_model_config *model = t->import.model;
    const char *setting = complete_slot(t, slot), *key = slot.option->recipe.key;
    if (!setting || !tl_model_slot_applies(model, slot) || tl_translation_is_ignored(t, setting))
        return;
    if (key && tl_model_slot_stands_for_all(model, slot))
        tl_translation_set(t, key, recipe_value_new(t->ctx, model, slot));

    if (!tl_translation_is_given(t, key ? key : "model.*"))
        json_object_set_new(
            tl_json_at(t->report, "options"), tl_model_slot_path(t->ctx, slot),
            json_pack("{ss ss}", "setting", setting, "value", tl_translate_slot_text(t->ctx, model, slot)));
}

static void set_normaliser(const tl_translation *t, const char *path, const json_t *methods)
{
    tl_translation_set(t, "variables.normaliser.default",
                       json_string(tl_json_string(methods, "default", "none")));
    const char *method;
    json_t *names;
    json_object_foreach ((json_t *)methods, method, names)
        for (size_t i = 0; tl_among(method, TL_NORMALISERS) && i < json_array_size(names); i++)
            tl_translation_set(t,
                               tl_format(t->ctx, "variables.normaliser.%s",
                                         tl_rule_spelling(t->ctx, json_array_get(names, i))),
                               json_string(method));

    if (!tl_rule_is_empty(tl_json_at(methods, "remap")))
        tl_translation_refuse(
            t,
            (tl_config_obstacle){
                TL_NEW_MODELS,
                .cause = tl_format(
                    t->ctx, "its %s.config.remap is set, which tlkit takes only from a checkpoint", path)});
    /* A cutout has the statistics of its first dataset, unless it names others, which the globe then has. */
    if (t->has_region && !tl_json_at(json_object_get(t->import.recipe, "global"), "statistics"))
        tl_translation_set(t, "variables.statistics", json_string("region"));
}

/* Anemoi's normaliser comes with the weights that it loads, and its other processors from the config. */
static void translate_processors(const tl_translation *t)
{
    json_t *others = tl_json_own(t->ctx, json_object()), *processor;
    const char *name;
    json_object_foreach (tl_import_processors(&t->import), name, processor) {
        const char *path = tl_format(t->ctx, "data.processors.%s", name), *class = tl_import_class(processor);
        if (tl_equal(class, "InputNormalizer")) {
            set_normaliser(t, path, tl_json_at(processor, "config"));
        } else if (*class && !tl_import_is_idle(processor)) {
            json_object_set(others, name, processor);
            tl_translation_refuse(
                t,
                (tl_config_obstacle){
                    TL_NEW_MODELS,
                    .cause = tl_format(t->ctx, "its %s is %.100s, which tlkit takes only from a checkpoint",
                                       path, class)});
        }
    }
    if (!tl_translation_is_ignored(t, "data.processors"))
        tl_translation_keep(t, "data.processors", others);
}

static void keep_part(const tl_translation *t, const char *setting)
{
    if (!tl_translation_is_ignored(t, setting) && !tl_translation_is_given(t, "model.*"))
        tl_translation_keep(t, setting, tl_import_setting(&t->import, t->import.config, setting));
}

void tl_translate_model(tl_translation *t)
{
    tl_ctx *ctx = t->ctx;
    t->import.config = tl_import_with_stage_kernels(ctx, &t->import);
    tl_import_check_settings(ctx, &t->import);
    tl_translation_adopt(t, NULL);
    translate_processors(t);
    keep_part(t, "model.bounding");

    tl_import_options(ctx, &t->import);
    if (!tl_ok(ctx))
        t->import.model = NULL;
    tl_translation_adopt(t, NULL);

    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; t->import.model && i < slots.count; i++)
        translate_slot(t, slots.items[i]);
}
