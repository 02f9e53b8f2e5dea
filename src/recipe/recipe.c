#include "recipe/recipe.h"

#include "base/file.h"
#include "recipe/keys.h"
#include "recipe/value.h"
#include "track/journal.h"

#include <math.h>

/* Whether the key or a group that holds it is set to null. */
static bool is_cleared(const json_t *settings, const char *key)
{
    for (size_t length = 1; key[length - 1]; length++)
        if ((key[length] == '.' || !key[length]) && json_is_null(json_object_getn(settings, key, length)))
            return true;
    return false;
}

static bool is_set(const json_t *settings, const char *key)
{
    return json_object_get(settings, key) && !json_is_null(json_object_get(settings, key));
}

/* Adds the entries that the settings have for a map with this key. */
static void gather(tl_ctx *ctx, json_t *map, const json_t *settings, const char *map_key)
{
    const char *key, *prefix = tl_key_of_entry(ctx, map_key, "");
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value)
        if (tl_after(key, prefix))
            json_object_set_nocheck(map, key + strlen(prefix), value);
}

/* The user's value, else the stored one, else NULL. Of a map, the user's entries over the stored ones. */
static const json_t *value_for(tl_ctx *ctx, const tl_setting *setting, const json_t *settings,
                               const char *key, const json_t *stored, const char *stored_key)
{
    if (is_cleared(settings, key))
        stored = NULL;
    if (!tl_setting_is_map(setting)) {
        const json_t *given = json_object_get(settings, key);
        return given ? given : json_object_get(stored, stored_key);
    }

    json_t *map = tl_json_own(ctx, json_object());
    gather(ctx, map, stored, stored_key);
    const char *name;
    json_t *entry;
    void *next;
    json_object_foreach_safe (map, next, name, entry)
        if (is_cleared(settings, tl_key_of_entry(ctx, key, name)))
            json_object_del(map, name);

    gather(ctx, map, settings, key);
    return map;
}

static const char *name_at(const json_t *names, size_t index)
{
    return json_string_value(json_array_get(names, index));
}

/* A domain's setting is held by each domain, and any other by the recipe itself. */
static size_t count_holders(const tl_setting *setting, const tl_recipe *recipe)
{
    return tl_setting_is_of_domain(setting) ? recipe->n_domains : 1;
}

static void *holder(const tl_setting *setting, const tl_recipe *recipe, size_t index)
{
    bool of_domain = tl_setting_is_of_domain(setting);
    if (setting->properties & TL_OF_EXTENSION)
        return of_domain ? recipe->domains[index].extension : recipe->extension;
    return of_domain ? (void *)&recipe->domains[index] : (void *)recipe;
}

/* The setting's key for that holder. */
static const char *key_in(tl_ctx *ctx, const tl_setting *setting, const tl_recipe *recipe, size_t index)
{
    const char *domain = tl_setting_is_of_domain(setting) ? recipe->domains[index].name : NULL;
    return domain ? tl_key_with_name(ctx, setting, domain) : setting->key;
}

static json_t *json_in(tl_ctx *ctx, const tl_setting *setting, const tl_recipe *recipe, size_t index)
{
    return tl_json_own(ctx, tl_setting_json(setting, holder(setting, recipe, index)));
}

/* Whether the value of a base's only domain holds for a domain of any name. */
static bool carries_over(const tl_setting *setting)
{
    return tl_setting_is_of_domain(setting) && setting->kind != TL_PATH && setting->kind != TL_DATASET &&
           !(setting->properties & TL_OF_PLACE);
}

/* A recipe with the domains of these names, whose values are parsed but not yet checked against each other.
 */
static tl_recipe *parse_layers(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned inherit,
                               const json_t *names)
{
    tl_recipe *recipe = TL_NEW(ctx, tl_recipe, 1);
    recipe->n_domains = TL_MAX(json_array_size(names), 1);
    recipe->domains = TL_NEW(ctx, tl_domain_recipe, recipe->n_domains);
    recipe->extension = tl_alloc(ctx, 1, tl_extension.recipe_size);
    for (size_t d = 0; d < recipe->n_domains; d++) {
        recipe->domains[d].name = name_at(names, d);
        recipe->domains[d].extension = tl_alloc(ctx, 1, tl_extension.domain_size);
    }

    const json_t *stored_names = tl_domain_names(ctx, stored);
    const char *only_stored = json_array_size(stored_names) == 1 ? name_at(stored_names, 0) : NULL;
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++) {
        const json_t *inherited = setting->properties & inherit ? stored : NULL;
        for (size_t d = 0; d < count_holders(setting, recipe); d++) {
            const char *key = key_in(ctx, setting, recipe, d), *stored_key = key;
            if (only_stored && recipe->domains[d].name && carries_over(setting))
                stored_key = tl_key_with_name(ctx, setting, only_stored);
            const json_t *value = value_for(ctx, setting, settings, key, inherited, stored_key);
            tl_setting_parse(ctx, setting, key, value, holder(setting, recipe, d));
        }
    }
    return recipe;
}

/* The stored domains that have a dataset which `clearing` does not set to null, and then the user's other
 * domains. */
static json_t *join_domains(tl_ctx *ctx, const json_t *settings, const json_t *stored, const json_t *clearing)
{
    json_t *names = tl_json_own(ctx, json_array());
    const json_t *given = tl_domain_names(ctx, settings), *before = tl_domain_names(ctx, stored);
    for (size_t i = 0; i < json_array_size(before); i++) {
        const char *key = tl_domain_dataset_key(ctx, name_at(before, i));
        if (json_object_get(stored, key) && !is_cleared(clearing, key))
            json_array_append(names, json_array_get(before, i));
    }

    for (size_t i = 0; i < json_array_size(given); i++)
        if (!tl_json_has(names, name_at(given, i)))
            json_array_append(names, json_array_get(given, i));
    return names;
}

/* The domains of a run that goes on: the stored ones stay, whatever the user gives. */
static json_t *lasting_domains(tl_ctx *ctx, const json_t *settings, const json_t *stored)
{
    return join_domains(ctx, settings, stored, NULL);
}

/* The domains of a new run: only the user's, if any of those has a dataset. */
static json_t *new_domains(tl_ctx *ctx, const json_t *settings, const json_t *stored)
{
    json_t *given = tl_domain_names(ctx, settings);
    for (size_t i = 0; i < json_array_size(given); i++)
        if (is_set(settings, tl_domain_dataset_key(ctx, name_at(given, i))))
            return given;
    return join_domains(ctx, settings, stored, settings);
}

static void refuse_missing_dataset(tl_ctx *ctx, const char *domain, const json_t *stored)
{
    const json_t *before = tl_domain_names(ctx, stored);
    const char *otherwise = "";
    if (json_array_size(before) > 0)
        otherwise =
            tl_format(ctx, ", or name one of the checkpoint's domains: %s", tl_json_text(ctx, before, 0));
    tl_fail_usage(ctx, "domains.%s.dataset is not set; give the regional dataset%s", domain, otherwise);
}

static void check_domains(tl_ctx *ctx, const tl_recipe *recipe, const json_t *stored)
{
    const tl_domain_recipe *first = recipe->domains;
    for (const tl_domain_recipe *d = first; d < first + recipe->n_domains && d->name; d++) {
        if (!d->dataset)
            refuse_missing_dataset(ctx, d->name, stored);

        const tl_domain_recipe *without = isnan(d->weight) ? d : first, *with = isnan(d->weight) ? first : d;
        if (isnan(without->weight) && !isnan(with->weight))
            tl_fail_usage(ctx, "domains.%s.weight is not set, but that of %s is; give all or none",
                          without->name, with->name);

        for (const tl_domain_recipe *other = first; other < d; other++)
            if (tl_equal(tl_mlflow_key(ctx, d->name), tl_mlflow_key(ctx, other->name)))
                tl_fail_usage(ctx, "the domains %s and %s would have the same metrics; rename one",
                              other->name, d->name);
    }
}

/* The key without any "stages.NAME." before it. */
static const char *without_stage(const char *key)
{
    const char *stage = tl_after(key, "stages.");
    if (!stage)
        return key;
    return strchr(stage, '.') ? strchr(stage, '.') + 1 : "";
}

bool tl_recipe_is_of_extension(const json_t *settings)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        if (json_is_null(value))
            continue;
        for (const char *const *group = tl_extension.groups; *group; group++)
            if (tl_after(without_stage(key), *group))
                return true;
    }
    return false;
}

/* The property of the settings that the recipe has no use for. */
static unsigned foreign_to(const tl_recipe *recipe)
{
    return recipe->of_extension ? TL_OF_GRAPHS : TL_OF_EXTENSION;
}

static void refuse_foreign(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings)
{
    tl_setting_range table = tl_setting_table();
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        for (const tl_setting *setting = table.first; setting < table.end; setting++) {
            bool is_foreign = setting->properties & foreign_to(recipe);
            if (is_foreign && !json_is_null(value) && tl_key_is_of(ctx, setting, key))
                tl_fail_usage(ctx, "%s is a setting of %s, and this is %s; leave it out", key,
                              recipe->of_extension ? "models on graphs" : tl_extension.plural,
                              recipe->of_extension ? tl_extension.singular : "a model on a graph");
        }
    }
}

static bool gives_number(const json_t *settings, const char *key)
{
    return is_set(settings, key) && !tl_json_has(json_object_get(settings, key), "auto");
}

/* A fork that is given a rollout trains with that one, and not in its parent's phases. */
static void drop_inherited_phases(tl_recipe *recipe, const json_t *settings)
{
    if (!gives_number(settings, "train.rollout") && !gives_number(settings, "train.rollout_start"))
        return;
    if (!is_set(settings, "train.rollout_share"))
        recipe->train.rollout_share = NAN;
    if (!is_set(settings, "train.lead_power"))
        recipe->train.lead_power = NAN;
}

static bool fill_count(int *setting, int usual)
{
    bool is_open = *setting < 0;
    if (is_open)
        *setting = usual;
    return is_open;
}

static bool fill_number(double *setting, double usual)
{
    bool is_open = isnan(*setting);
    if (is_open)
        *setting = usual;
    return is_open;
}

/* Gives the open settings of training the values of a run from scratch, and records which they are. */
static void fill_training(tl_recipe *recipe)
{
    recipe->train.open.steps = fill_count(&recipe->train.steps, 1000);
    recipe->train.open.batch = fill_count(&recipe->train.batch, 4);
    recipe->train.open.lr = fill_number(&recipe->train.lr, TL_USUAL_RATE);
    recipe->train.open.rollout = fill_count(&recipe->train.rollout, 1) && recipe->train.rollout_start < 0;
    recipe->train.open.rollout_share = fill_number(&recipe->train.rollout_share, 1);
    recipe->train.open.lead_power = fill_number(&recipe->train.lead_power, 0);
    recipe->train.open.teacher = fill_number(&recipe->train.teacher, 0);
    recipe->train.open.optimiser = tl_equal(recipe->train.optimiser, "auto");
    if (recipe->train.open.optimiser)
        recipe->train.optimiser = "adamw";
    recipe->train.open.schedule = tl_equal(recipe->train.schedule, "auto");
    if (recipe->train.open.schedule)
        recipe->train.schedule = "cosine";
}

static void check_rollout(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings)
{
    if (recipe->train.rollout_start > recipe->train.rollout)
        tl_fail_usage(ctx, "train.rollout_start is above train.rollout; lower it");

    /* A fork may clear the start and inherit the rest. */
    bool gives_pace = recipe->train.rollout_every > 0 && json_object_get(settings, "train.rollout_every");
    if (gives_pace && recipe->train.rollout_start < 0 && recipe->train.rollout_share == 1)
        tl_fail_usage(ctx, "train.rollout_every has no effect without train.rollout_start; set that too");
}

tl_recipe *tl_recipe_new(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned inherit)
{
    bool resumes = inherit & TL_OF_START;
    const json_t *names =
        resumes ? lasting_domains(ctx, settings, stored) : new_domains(ctx, settings, stored);
    tl_recipe *recipe = parse_layers(ctx, settings, stored, inherit, names);
    recipe->output = tl_path_absolute(ctx, NULL, recipe->output);
    recipe->of_extension = tl_recipe_is_of_extension(stored ? stored : settings);

    if (!resumes)
        drop_inherited_phases(recipe, settings);
    fill_training(recipe);

    refuse_foreign(ctx, recipe, settings);
    check_domains(ctx, recipe, stored);
    check_rollout(ctx, recipe, settings);
    return tl_ok(ctx) ? recipe : NULL;
}

static void add_setting(tl_ctx *ctx, json_t *flat, const tl_setting *setting, const tl_recipe *recipe,
                        size_t index)
{
    json_t *value = json_in(ctx, setting, recipe, index), *entry;
    const char *key = key_in(ctx, setting, recipe, index), *name;
    if (tl_setting_is_map(setting)) {
        json_object_foreach (value, name, entry)
            json_object_set(flat, tl_key_of_entry(ctx, key, name), entry);
    } else if (!json_is_null(value)) {
        json_object_set(flat, key, value);
    }
}

/* All keys of one domain, and then those of the next. */
static void add_domains(tl_ctx *ctx, json_t *flat, const tl_recipe *recipe, unsigned omit)
{
    tl_setting_range table = tl_setting_table();
    for (size_t d = 0; d < recipe->n_domains && recipe->domains[d].name; d++)
        for (const tl_setting *setting = table.first; setting < table.end; setting++)
            if (tl_setting_is_of_domain(setting) && !(setting->properties & omit))
                add_setting(ctx, flat, setting, recipe, d);
}

json_t *tl_recipe_json(tl_ctx *ctx, const tl_recipe *recipe, unsigned omit)
{
    json_t *flat = tl_json_own(ctx, json_object());
    omit |= foreign_to(recipe);

    bool has_domains = false;
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++) {
        if (!tl_setting_is_of_domain(setting)) {
            if (!(setting->properties & omit))
                add_setting(ctx, flat, setting, recipe, 0);
        } else if (!has_domains) {
            add_domains(ctx, flat, recipe, omit);
            has_domains = true;
        }
    }
    return flat;
}

const char *tl_recipe_change(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned property,
                             const char *domain)
{
    const json_t *names =
        domain ? tl_json_own(ctx, json_pack("[s]", domain)) : lasting_domains(ctx, settings, stored);
    const tl_recipe *before = parse_layers(ctx, NULL, stored, ~0U, names);
    const tl_recipe *after = parse_layers(ctx, settings, stored, ~0U, names);

    /* Adding or removing a domain changes what is fixed. */
    if (!domain && (property & TL_FIXED))
        for (size_t d = 0; d < json_array_size(names); d++)
            if (!before->domains[d].dataset || !after->domains[d].dataset)
                return tl_format(ctx, "domains.%s", name_at(names, d));

    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; tl_ok(ctx) && setting < table.end; setting++) {
        if (!(setting->properties & property))
            continue;
        for (size_t d = 0; d < count_holders(setting, before); d++)
            if (!json_equal(json_in(ctx, setting, before, d), json_in(ctx, setting, after, d)))
                return key_in(ctx, setting, before, d);
    }
    return NULL;
}
