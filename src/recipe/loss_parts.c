#include "recipe/loss_parts.h"

#include "recipe/table.h"
#include "recipe/value.h"

static const char parts_key[] = "loss.parts.";
/* The keys under loss that say what is compared, and how. */
static const char form_keys[] =
    "weight variables targets points missing transform truncation shape lowpass magnitude";

/* The key under a part that the setting stands for, or NULL. */
static const char *key_in_part(const tl_setting *setting)
{
    const char *key = tl_after(setting->key, "loss.");
    if (key && (tl_among(key, form_keys) || tl_among(key, "function tendency tendency_except")))
        return key;

    for (size_t i = 0; i < tl_loss_kinds.count; i++) {
        const char *parameter = ((const tl_loss_kind *)tl_loss_kinds.rows[i])->parameter.key;
        if (parameter && tl_equal(parameter, setting->key))
            return tl_last_part(parameter);
    }
    return NULL;
}

static const tl_setting *setting_with_key(const char *key)
{
    tl_setting_range table = tl_setting_table();
    const tl_setting *setting = table.first;
    while (!tl_equal(setting->key, key))
        setting++;
    return setting;
}

/* Sets the keys of the form to their values in the settings, or else to their defaults. */
static void reset_form(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings)
{
    recipe->loss.variables = recipe->loss.targets = NULL;
    recipe->loss.shape = NULL;
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++)
        if (tl_after(setting->key, "loss.") && tl_among(tl_after(setting->key, "loss."), form_keys))
            tl_setting_parse(ctx, setting, setting->key, json_object_get(settings, setting->key), recipe);
}

static void refuse_key(tl_ctx *ctx, const char *key)
{
    const char *known = "weights.NAME";
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++)
        if (key_in_part(setting))
            known = tl_format(ctx, "%s %s", known, key_in_part(setting));
    tl_fail_usage(ctx, "unknown key '%.200s'; a part of the loss has these: %s", key, known);
}

/* `own` is the key within the part. A map has its values as text, so a list is in JSON there. */
static void parse_entry(tl_ctx *ctx, const char *key, const char *own, const json_t *value, tl_recipe *holder)
{
    const char *text = json_string_value(value);
    if (*text == '[')
        value = tl_json_parse(ctx, text, strlen(text), key);

    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++) {
        if (key_in_part(setting) && tl_equal(key_in_part(setting), own)) {
            tl_setting_parse(ctx, setting, key, value, holder);
            return;
        }
    }
    refuse_key(ctx, key);
}

static tl_part_recipe parse_part(tl_ctx *ctx, const tl_recipe *recipe, const char *name)
{
    tl_part_recipe part = {.name = name, .key = tl_format(ctx, "%s%s.", parts_key, name)};
    tl_recipe holder = {.loss = recipe->loss};
    reset_form(ctx, &holder, NULL);
    holder.loss.function = name;

    json_t *weights = tl_json_own(ctx, json_object()), *value;
    const char *entry, *prefix = part.key + strlen(parts_key);
    json_object_foreach ((json_t *)recipe->loss.parts, entry, value) {
        const char *own = tl_equal(entry, name) ? "" : tl_after(entry, prefix);
        if (own && tl_after(own, "weights."))
            json_object_set(weights, tl_after(own, "weights."), value);
        else if (own)
            parse_entry(ctx, tl_format(ctx, "%s%s", parts_key, entry), own, value, &holder);
    }
    tl_setting_parse(ctx, setting_with_key("loss.weights.*"), tl_format(ctx, "%sweights.*", part.key),
                     weights, &holder);

    if (!tl_kind_named(&tl_loss_kinds, holder.loss.function))
        tl_fail_usage(ctx, "%sfunction is not set; give one of: %s", part.key,
                      tl_kind_names(ctx, &tl_loss_kinds));
    part.loss = holder.loss;
    return part;
}

tl_part_recipes tl_loss_parts_parse(tl_ctx *ctx, const tl_recipe *recipe)
{
    tl_part_recipes parts = {.items = TL_NEW(ctx, tl_part_recipe, TL_MAX_LOSS_PARTS)};
    const char *entry;
    json_t *value;
    json_object_foreach ((json_t *)recipe->loss.parts, entry, value) {
        size_t length = strcspn(entry, "."), known = 0;
        while (known < parts.count && (strlen(parts.items[known].name) != length ||
                                       strncmp(parts.items[known].name, entry, length) != 0))
            known++;
        if (known < parts.count)
            continue;

        if (length == 0 || strspn(entry, "abcdefghijklmnopqrstuvwxyz0123456789_") != length)
            tl_fail_usage(ctx, "%s%.100s: give the part a name of small letters, digits and '_'", parts_key,
                          entry);
        if (parts.count == TL_MAX_LOSS_PARTS - 1)
            tl_fail_usage(ctx, "loss.parts has over %d parts; leave some out", TL_MAX_LOSS_PARTS - 1);
        if (!tl_ok(ctx))
            break;
        parts.items[parts.count++] = parse_part(ctx, recipe, tl_format(ctx, "%.*s", (int)length, entry));
    }
    return parts;
}

/* Removes the inherited entries of loss.parts with this last part, or all of them if that is NULL. */
static void forget_entries(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const char *last_part)
{
    json_t *kept = tl_json_own(ctx, json_object()), *value;
    const char *entry;
    json_object_foreach ((json_t *)recipe->loss.parts, entry, value)
        if (json_object_get(settings, tl_format(ctx, "%s%s", parts_key, entry)) ||
            (last_part && !tl_equal(tl_last_part(entry), last_part)))
            json_object_set(kept, entry, value);
    recipe->loss.parts = kept;
}

void tl_loss_parts_forget(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings)
{
    reset_form(ctx, recipe, settings);
    forget_entries(ctx, recipe, settings, NULL);
}

void tl_loss_parts_forget_shapes(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings)
{
    if (!json_object_get(settings, "loss.shape"))
        recipe->loss.shape = NULL;
    forget_entries(ctx, recipe, settings, "shape");
}
