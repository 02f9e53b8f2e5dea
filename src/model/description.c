#include "model/description.h"

#include "base/text.h"
#include "model/options.h"

static const char variable_fields[] =
    "name former_name role mul add mean stdev fill regional loss_weight units "
    "tendency_ratio fill_from fill_scale keeps_fill period_seconds process level_type",
                  bound_fields[] = "variables low high leaky total";

/* A processor that has a window and states no kind is of this one. */
static const char kind_with_window[] = "transformer";

static void refuse_field(tl_ctx *ctx, const char *path)
{
    tl_fail(ctx, "its model has the field %.200s, which this tlkit does not know; upgrade tlkit", path);
}

/* The first key that is not in the list, which spaces part; or NULL. */
static const char *first_other_key(const json_t *object, const char *known)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (!tl_among(key, known))
            return key;
    return NULL;
}

static void check_fields(tl_ctx *ctx, const json_t *entry, const char *list, const char *known)
{
    const char *unknown = first_other_key(entry, known);
    if (unknown)
        refuse_field(ctx, tl_format(ctx, "%s.%s", list, unknown));
}

/* `prefix` is the object's own path, and is empty or ends in a dot. */
static void check_option_fields(tl_ctx *ctx, const json_t *object, const char *prefix, tl_model_slots slots)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        const char *path = tl_format(ctx, "%s%s", prefix, key), *group = tl_format(ctx, "%s.", path);
        bool is_value = tl_among(path, "variables bounds post_processors loss loss_targets"),
             is_group = false;
        for (size_t i = 0; tl_ok(ctx) && i < slots.count; i++) {
            const char *known = tl_model_slot_path(ctx, slots.items[i]);
            is_value |= tl_equal(known, path) && !strchr(key, '.');
            is_group |= tl_after(known, group) != NULL;
        }

        if (is_group)
            check_option_fields(ctx, value, group, slots);
        else if (!is_value)
            refuse_field(ctx, path);
    }
}

/* Gives the table's first row after an error. */
static const void *parse_kind(tl_ctx *ctx, const tl_kind_table *kinds, const char *path, const json_t *name)
{
    const tl_kind *kind = json_is_string(name) ? tl_kind_named(kinds, json_string_value(name)) : NULL;
    tl_check(ctx, kind, "its model's %s is %.100s, which this tlkit does not know; upgrade tlkit", path,
             json_is_string(name) ? json_string_value(name) : "no name");
    return kind ? kind : kinds->rows[0];
}

static tl_model_value parse_value(tl_ctx *ctx, const tl_model_option *option, const char *path,
                                  const json_t *json)
{
    if (option->type == TL_OPTION_KIND_OR_OFF && json_is_boolean(json))
        return (tl_model_value){.kind = json_is_true(json) ? option->kinds->rows[0] : NULL};
    if (option->kinds)
        return (tl_model_value){.kind = parse_kind(ctx, option->kinds, path, json)};
    if (option->type == TL_OPTION_SWITCH)
        return (tl_model_value){.number = json_is_true(json)};
    return (tl_model_value){.number = json_is_number(json) ? json_number_value(json) : NAN};
}

static void parse_options(tl_ctx *ctx, const json_t *description, tl_model_config *config)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_model_slots slots = tl_model_options_slots(ctx);
    check_option_fields(ctx, description, "", slots);

    if (tl_json_at(description, "processor.window"))
        config->blocks[TL_PROCESSOR].kind = tl_kind_named(&tl_block_kinds, kind_with_window);
    for (size_t i = 0; i < slots.count; i++) {
        const char *path = tl_model_slot_path(ctx, slots.items[i]);
        const json_t *json = tl_json_at(description, path);
        if (json)
            tl_model_slot_put(config, slots.items[i], parse_value(ctx, slots.items[i].option, path, json));
    }
    tl_model_options_settle(ctx, config);
    tl_scope_close(ctx, scope);
}

static tl_meaning parse_meaning(const json_t *json)
{
    tl_meaning meaning = {.units = tl_json_string(json, "units", ""),
                          .period = tl_json_int(json, "period_seconds", 0),
                          .process = TL_SUM,
                          .level_type = tl_json_string(json, "level_type", NULL)};
    const json_t *process = tl_json_at(json, "process");
    if (!process && meaning.period <= 0)
        return meaning;

    /* A period may come without its process, which is then unknown. */
    while (meaning.process < TL_OTHER_PROCESS && !tl_json_has(process, tl_process_names[meaning.process]))
        meaning.process++;
    return meaning;
}

static tl_variable parse_variable(tl_ctx *ctx, const json_t *json)
{
    check_fields(ctx, json, "variables", variable_fields);
    tl_variable v = {.name = tl_json_string(json, "name", ""),
                     .former_name = tl_json_string(json, "former_name", NULL),
                     .mul = (float)tl_json_number(json, "mul", NAN),
                     .add = (float)tl_json_number(json, "add", NAN),
                     .mean = tl_json_number(json, "mean", NAN),
                     .stdev = tl_json_number(json, "stdev", NAN),
                     .fill = (float)tl_json_number(json, "fill", NAN),
                     .fill_from = tl_json_string(json, "fill_from", NULL),
                     .fill_scale = (float)tl_json_number(json, "fill_scale", 0),
                     .keeps_fill = json_is_true(tl_json_at(json, "keeps_fill")),
                     .regional = json_is_true(tl_json_at(json, "regional")),
                     .loss_weight = tl_json_number(json, "loss_weight", NAN),
                     .tendency_ratio = tl_json_number(json, "tendency_ratio", 0),
                     .meaning = parse_meaning(json),
                     .process_is_stated = tl_json_at(json, "process") != NULL};
    while (v.role < TL_ROLES && !tl_equal(tl_role_names[v.role], tl_json_string(json, "role", "")))
        v.role++;
    return v;
}

static tl_named_bound parse_bound(tl_ctx *ctx, const json_t *json)
{
    check_fields(ctx, json, "bounds", bound_fields);
    const json_t *names = tl_json_at(json, "variables");
    tl_named_bound bound = {.names = TL_NEW(ctx, const char *, json_array_size(names)),
                            .count = json_array_size(names),
                            .low = tl_json_number(json, "low", -INFINITY),
                            .high = tl_json_number(json, "high", INFINITY),
                            .leaky = json_is_true(tl_json_at(json, "leaky")),
                            .total =
                                tl_json_at(json, "total") ? tl_json_string(json, "total", "nothing") : NULL};
    for (size_t i = 0; i < bound.count; i++)
        bound.names[i] = json_string_value(json_array_get(names, i));
    return bound;
}

static void parse_variables(tl_ctx *ctx, const json_t *description, tl_model_config *config)
{
    /* One entry over the limit is enough for the refusal. */
    const json_t *listed = tl_json_at(description, "variables");
    size_t count = TL_MIN(json_array_size(listed), TL_MAX_VARIABLES + 1);
    tl_variable *variables = TL_NEW(ctx, tl_variable, count);
    for (size_t i = 0; i < count; i++)
        variables[i] = parse_variable(ctx, json_array_get(listed, i));

    listed = tl_json_at(description, "bounds");
    tl_named_bounds bounds = {0};
    for (size_t i = 0; i < TL_MIN(json_array_size(listed), TL_MAX_VARIABLES + 1); i++)
        tl_named_bounds_add(ctx, &bounds, parse_bound(ctx, json_array_get(listed, i)));

    config->post = tl_post_parse(ctx, tl_json_at(description, "post_processors"));
    tl_model_config_set_variables(ctx, config, variables, count, bounds);
}

static tl_variables parse_loss_targets(tl_ctx *ctx, const json_t *listed)
{
    size_t count = TL_MIN(json_array_size(listed), TL_MAX_VARIABLES);
    tl_variables targets = {.items = TL_NEW(ctx, tl_variable, count), .count = (int)count};
    for (size_t i = 0; i < count; i++) {
        tl_variable *v = &targets.items[i];
        *v = parse_variable(ctx, json_array_get(listed, i));
        tl_check(ctx,
                 *v->name && v->role == TL_DIAGNOSTIC && isfinite(v->mul + v->add) && v->mul != 0 &&
                     !v->fill_from,
                 "target %zu of its loss has no name, no role or no normaliser", i + 1);
    }
    return targets;
}

tl_model_config *tl_model_description_parse(tl_ctx *ctx, const json_t *description)
{
    tl_model_config *config = tl_model_options_unset(ctx);
    parse_options(ctx, description, config);
    parse_variables(ctx, description, config);

    config->loss.targets = parse_loss_targets(ctx, tl_json_at(description, "loss_targets"));
    const json_t *loss = tl_json_at(description, "loss");
    config->loss.kind = loss ? parse_kind(ctx, &tl_loss_kinds, "loss", loss)
                             : tl_loss_kind_default(config->noise.channels > 0);
    return tl_ok(ctx) ? config : NULL;
}

/* The functions from here on that end in _json return new references. */

static json_t *value_json(const tl_model_option *option, tl_model_value value)
{
    bool is_plain = !value.kind || value.kind == option->kinds->rows[0];
    if (option->type == TL_OPTION_KIND_OR_OFF && is_plain)
        return json_boolean(value.kind);
    if (value.kind)
        return json_string(value.kind->name);
    if (option->type == TL_OPTION_SWITCH)
        return json_boolean(value.number != 0);
    if (option->type == TL_OPTION_NUMBER)
        return json_real(value.number);
    return json_integer((json_int_t)value.number);
}

static json_t *variable_json(const tl_variable *v)
{
    const char *process = v->process_is_stated ? tl_process_names[v->meaning.process] : NULL;
    json_t *json = json_pack("{ss ss so so so so so}", "name", v->name, "role", tl_role_names[v->role], "mul",
                             tl_json_real(v->mul), "add", tl_json_real(v->add), "mean", tl_json_real(v->mean),
                             "stdev", tl_json_real(v->stdev), "loss_weight", tl_json_real(v->loss_weight));
    json_object_update_new(json, json_pack("{ss sI ss* ss* ss*}", "units", v->meaning.units, "period_seconds",
                                           (json_int_t)v->meaning.period, "process", process, "level_type",
                                           v->meaning.level_type, "former_name", v->former_name));
    if (!isnan(v->fill))
        json_object_set_new(json, "fill", tl_json_real(v->fill));
    if (v->fill_from)
        json_object_update_new(
            json, json_pack("{ss so}", "fill_from", v->fill_from, "fill_scale", tl_json_real(v->fill_scale)));
    if (v->tendency_ratio > 0)
        json_object_set_new(json, "tendency_ratio", tl_json_real(v->tendency_ratio));
    if (v->keeps_fill)
        json_object_set_new(json, "keeps_fill", json_true());
    if (v->regional)
        json_object_set_new(json, "regional", json_true());
    return json;
}

static json_t *bound_json(const tl_named_bound *bound)
{
    json_t *names = json_array();
    for (size_t i = 0; i < bound->count; i++)
        json_array_append_new(names, json_string(bound->names[i]));
    return json_pack("{so so so sb ss?}", "variables", names, "low", tl_json_real(bound->low), "high",
                     tl_json_real(bound->high), "leaky", bound->leaky, "total", bound->total);
}

static void describe_options(tl_ctx *ctx, const tl_model_config *config, json_t *description)
{
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; i < slots.count; i++) {
        tl_model_slot slot = slots.items[i];
        bool is_stored = slot.option->always_stored || tl_model_slot_is_set(config, slot);
        if (is_stored && tl_model_slot_applies(config, slot))
            tl_json_put(description, tl_model_slot_path(ctx, slot),
                        value_json(slot.option, tl_model_slot_get(config, slot)));
    }

    if (tl_equal(config->blocks[TL_PROCESSOR].kind->kind.name, kind_with_window))
        json_object_del(tl_json_at(description, "processor"), "kind");
}

/* The recipe has the parts of an elaborate loss. The field keeps such a file from readers that lack them. */
static void describe_loss(const tl_model_config *config, json_t *description)
{
    const tl_loss_config *loss = &config->loss;
    if (loss->is_elaborate || loss->kind != tl_loss_kind_default(config->noise.channels > 0))
        json_object_set_new(description, "loss", json_string(loss->kind->kind.name));
    if (loss->targets.count == 0)
        return;

    json_t *targets = json_array();
    for (int i = 0; i < loss->targets.count; i++)
        json_array_append_new(targets, variable_json(&loss->targets.items[i]));
    json_object_set_new(description, "loss_targets", targets);
}

json_t *tl_model_description_new(tl_ctx *ctx, const tl_model_config *config)
{
    json_t *description = tl_json_own(ctx, json_object());
    tl_scope scope = tl_scope_open(ctx);
    describe_options(ctx, config, description);
    describe_loss(config, description);

    const tl_variable *variables = tl_model_config_variables(ctx, config);
    json_t *list = json_array();
    for (int i = 0; i < config->variables.count; i++)
        json_array_append_new(list, variable_json(&variables[i]));
    json_object_set_new(description, "variables", list);
    tl_check(ctx, json_array_size(list) == (size_t)config->variables.count,
             "the name of one of the model's variables is not UTF-8");

    tl_named_bounds bounds = tl_model_config_bounds(ctx, config);
    list = json_array();
    for (size_t b = 0; b < bounds.count; b++)
        json_array_append_new(list, bound_json(&bounds.items[b]));
    json_object_set_new(description, "bounds", list);
    if (config->post.count > 0)
        json_object_set_new(description, "post_processors", tl_post_json(config->post));

    tl_scope_close(ctx, scope);
    return description;
}

bool tl_model_description_fits_format_1(const json_t *description)
{
    const json_t *variables = tl_json_at(description, "variables");
    for (size_t i = 0; i < json_array_size(variables); i++)
        if (first_other_key(json_array_get(variables, i),
                            "name former_name role mul add mean stdev fill regional loss_weight units "
                            "period_seconds process level_type"))
            return false;

    for (tl_set set = 0; set < TL_SETS; set++) {
        const json_t *part = tl_json_at(description, tl_set_names[set]);
        if (first_other_key(part, "learned heads hidden window qk_norm") ||
            json_is_string(tl_json_at(part, "qk_norm")))
            return false;
    }
    return !first_other_key(tl_json_at(description, "noise"), "channels hidden deviation") &&
           !first_other_key(description,
                            "channels layers input_times timestep_seconds latent_skip fill_targets "
                            "noise truncation variables bounds encoder processor decoder points mesh");
}
