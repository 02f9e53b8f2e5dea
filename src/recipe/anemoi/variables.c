/* The variables, their roles, the loss and its weights. Declared in parts.h. */
#include "base/lists.h"
#include "dataset/forcings.h"
#include "formats/short_names.h"
#include "recipe/anemoi/parts.h"
#include "recipe/table.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <strings.h>

/* The variables of the training set. Both members are NULL if neither data nor a checkpoint lists them. */
typedef struct {
    const json_t *names;
    const json_t *metadata; /* Anemoi's variables_metadata */
} listing;

/* A cutout has the variables that both its datasets have, and the metadata of the first. */
static listing list_variables(const tl_translation *t)
{
    if (!t->globe) {
        const json_t *dataset = tl_import_setting(&t->import, t->import.metadata, "dataset");
        return (listing){tl_json_at(dataset, "variables"), tl_json_at(dataset, "variables_metadata")};
    }

    const tl_dataset *first = t->region ? t->region : t->globe;
    json_t *names = tl_json_own(t->ctx, json_array());
    for (size_t f = 0; f < first->n_fields; f++)
        if (tl_dataset_field(t->globe, first->fields[f].name) >= 0)
            json_array_append_new(names, json_string(first->fields[f].name));

    /* Weather files lack the computed forcings, which tlkit adds. */
    const json_t *forcings = tl_json_at(tl_import_setting(&t->import, t->import.config, "data"), "forcing");
    for (size_t i = 0; i < json_array_size(forcings); i++) {
        const char *name = json_string_value(json_array_get(forcings, i));
        if (name && tl_forcing_named(name) && !tl_json_has(names, name))
            json_array_append_new(names, json_string(name));
    }
    return (listing){names, tl_json_at(first->attributes, "variables_metadata")};
}

static const char *parameter_of(tl_ctx *ctx, const char *name, int *level)
{
    return tl_format(ctx, "%.*s", tl_split_level(name, level), name);
}

/* Whether one of the user's lists of variables has the name, its parameter, or a pattern for it. */
static bool is_listed(const tl_translation *t, const char *key, const char *name)
{
    const json_t *list = json_object_get(t->options.given, key);
    const char *text = tl_json_spelling(t->ctx, list ? list : json_null());
    tl_words entries = tl_split(t->ctx, text, ",[]\"");
    int level;
    for (size_t i = 0; list && i < entries.count; i++)
        if (fnmatch(entries.items[i], name, FNM_CASEFOLD) == 0 ||
            strcasecmp(entries.items[i], parameter_of(t->ctx, name, &level)) == 0 ||
            strncasecmp(entries.items[i], "mlpp", strlen("mlpp")) == 0)
            return true;
    return false;
}

/* The role that the user's overrides or else the config give a variable; TL_ROLES if the model lacks it. */
static tl_role role_of(const tl_translation *t, const char *name)
{
    bool is_selected =
        !json_object_get(t->options.given, "variables.set") || is_listed(t, "variables.set", name);
    if (!is_selected || is_listed(t, "variables.drop", name))
        return TL_ROLES;
    for (tl_role role = 0; role < TL_ROLES; role++)
        if (is_listed(t, tl_format(t->ctx, "variables.%s", tl_role_names[role]), name))
            return role;

    const json_t *data = tl_import_setting(&t->import, t->import.config, "data");
    if (tl_json_has(tl_json_at(data, "target"), name))
        return TL_ROLES;
    if (tl_json_has(tl_json_at(data, "forcing"), name))
        return TL_FORCING;
    return tl_json_has(tl_json_at(data, "diagnostic"), name) ? TL_DIAGNOSTIC : TL_PROGNOSTIC;
}

static void set_roles(const tl_translation *t, const tl_variable *variables, size_t count)
{
    json_t *all = json_array();
    tl_translation_set(t, "variables.set", all);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(all, json_string(variables[i].name));

    for (tl_role role = 0; role < TL_ROLES; role++) {
        json_t *names = json_array();
        tl_translation_set(t, tl_format(t->ctx, "variables.%s", tl_role_names[role]), names);
        for (size_t i = 0; i < count; i++)
            if (variables[i].role == role)
                json_array_append_new(names, json_string(variables[i].name));
    }
}

/* The weight that gives the several levels of a parameter theirs, or NaN if there is none. */
static double weight_of_parameter(tl_ctx *ctx, const tl_variable *variables, size_t count,
                                  const char *parameter)
{
    double common = NAN;
    int levels = 0;
    for (const tl_variable *v = variables; v < variables + count; v++) {
        int level;
        if (v->role == TL_FORCING || !tl_equal(parameter_of(ctx, v->name, &level), parameter))
            continue;
        double weight = v->loss_weight / tl_setting_level_weight(level);
        if (level < 0 || fabs(weight - common) > 1e-9 * weight)
            return NAN;
        common = weight;
        levels++;
    }
    return levels > 1 ? common : NAN;
}

/* Without the last digits, which the products and quotients have disturbed. */
static void set_weight(const tl_translation *t, const char *name, double weight)
{
    const char *rounded = tl_format(t->ctx, "%.12g", weight);
    tl_translation_set_number(t, tl_format(t->ctx, "loss.weights.%s", name), strtod(rounded, NULL));
}

static void set_weights(const tl_translation *t, const tl_variable *variables, size_t count)
{
    for (const tl_variable *v = variables; v < variables + count; v++) {
        tl_scope scope = tl_scope_open(t->ctx);
        int level;
        const char *parameter = parameter_of(t->ctx, v->name, &level);
        /* A level's own weight would win over the one that the user gives its parameter. */
        bool is_overridden =
            json_object_get(t->options.given, tl_format(t->ctx, "loss.weights.%s", parameter));
        if (v->role != TL_FORCING && !is_overridden) {
            double common = weight_of_parameter(t->ctx, variables, count, parameter);
            set_weight(t, isnan(common) ? v->name : parameter, isnan(common) ? v->loss_weight : common);
        }
        tl_scope_close(t->ctx, scope);
    }
}

/* Copies the weights of all tables under a block of the config, by the names that they have there. */
static void copy_weights(const tl_translation *t, const json_t *block, bool is_table)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)block, key, value) {
        if (is_table && json_is_number(value) && !tl_equal(key, "default"))
            set_weight(t, key, json_number_value(value));
        copy_weights(t, value, tl_among(key, "weights pl sfc"));
    }
}

static void translate_without_names(const tl_translation *t)
{
    const json_t *data = tl_import_setting(&t->import, t->import.config, "data");
    tl_translation_set(t, "variables.forcing", json_deep_copy(tl_json_at(data, "forcing")));
    tl_translation_set(t, "variables.diagnostic", json_deep_copy(tl_json_at(data, "diagnostic")));
    copy_weights(t, tl_translation_either(t, "training.scalers", "training.variable_loss_scaling"), false);
    tl_translation_note(
        t, "without the data, the variables are not known: loss.weights has all the config's names, "
           "with tlkit's factors for the levels, and not its default weight");
}

static void note_targets(const tl_translation *t, int count)
{
    const char *warning = tl_json_string(t->import.checkpoint->description, TL_LOSS_WARNING, NULL);
    if (warning)
        tl_translation_note(t, warning);
    if (count > 0)
        tl_translation_note(
            t, "a variable under data.target that the base lacks is normalised like the output that "
               "the loss compares with it, and not by its own statistics");
}

/* The loss that the user names takes the place of all the config's parts. */
static void forget_loss(const tl_translation *t)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (t->import.recipe, next, key, value)
        if (tl_after(key, "loss."))
            json_object_del(t->import.recipe, key);
}

tl_point_weighting tl_translate_variables(tl_translation *t)
{
    listing listed = list_variables(t);
    size_t total = TL_MIN(json_array_size(listed.names), TL_MAX_VARIABLES), count = 0;
    tl_variable *variables = TL_NEW(t->ctx, tl_variable, total + 1);
    tl_variables targets = {.items = TL_NEW(t->ctx, tl_variable, total + 1)};
    const json_t *data = tl_import_setting(&t->import, t->import.config, "data");
    for (size_t i = 0; i < total; i++) {
        const char *name = json_string_value(json_array_get(listed.names, i));
        tl_role role = name ? role_of(t, name) : TL_ROLES;
        if (name && tl_json_has(tl_json_at(data, "target"), name))
            targets.items[targets.count++] = (tl_variable){.name = name, .position = (int)count};
        if (role != TL_ROLES)
            variables[count++] = (tl_variable){.name = name,
                                               .role = role,
                                               .mul = 1,
                                               .mean = NAN,
                                               .stdev = NAN,
                                               .fill = NAN,
                                               .loss_weight = 1};
    }

    tl_point_weighting weighting = {.attribute = "area_weight", .share = NAN};
    t->import.weighting = &weighting;
    if (t->import.model) {
        t->import.model->loss.targets = targets;
        tl_import_loss(t->ctx, &t->import, listed.metadata, variables, count);
        note_targets(t, targets.count);
        tl_translation_set(t, "loss.function", json_string(t->import.model->loss.kind->kind.name));
    }
    t->import.weighting = NULL;
    tl_translation_adopt(t, "loss.function");
    if (json_object_get(t->options.given, "loss.function"))
        forget_loss(t);

    if (!listed.names) {
        translate_without_names(t);
        return weighting;
    }
    set_roles(t, variables, count);
    set_weights(t, variables, count);
    return weighting;
}
