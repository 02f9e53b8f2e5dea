/* Keys, and the layers that their values come from. */
#include "base/file.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "recipe/table.h"
#include "track/journal.h"

#include <limits.h>
#include <strings.h>

/* The setting's key with `name` in place of its star. */
static const char *key_for(tl_ctx *ctx, const tl_setting *setting, const char *name)
{
    const char *star = strchr(setting->key, '*');
    return star ? tl_format(ctx, "%.*s%s%s", (int)(star - setting->key), setting->key, name, star + 1)
                : setting->key;
}

/* The key of a map, which ends in a star, with the name of an entry in its place. */
static const char *entry_key(tl_ctx *ctx, const char *key, const char *name)
{
    return tl_format(ctx, "%.*s%s", (int)strlen(key) - 1, key, name);
}

static bool of_domain(const tl_setting *setting)
{
    return tl_after(setting->key, "domains.");
}

/* The setting's key, with what stands in the place of its star in the typed one. */
static const char *key_like(tl_ctx *ctx, const tl_setting *setting, const char *typed)
{
    for (const char *c = setting->key; *c && *c != '*'; c++)
        if (*c == '.')
            typed += strcspn(typed, ".") + (strchr(typed, '.') != NULL);
    int length = (int)(of_domain(setting) ? strcspn(typed, ".") : strlen(typed));
    bool named = length > 0 && (!of_domain(setting) || strchr(typed, '.') ||
                                !tl_among(typed, "dataset thinning mesh_level margin_km loss_share"));
    const char *key = key_for(ctx, setting, named ? tl_format(ctx, "%.*s", length, typed) : "NAME");
    if (!of_domain(setting) || setting->kind < TL_REAL_MAP)
        return key;

    /* A domain's map has a second star, for the entry. */
    const char *map = strchr(typed, '.'), *entry = map ? strchr(map + 1, '.') : NULL;
    return entry_key(ctx, key, entry && entry[1] ? entry + 1 : "NAME");
}

static const char *plain_key(tl_ctx *ctx, const char *typed, bool may_be_group, bool *is_path)
{
    const char *nearest = NULL;
    int least = INT_MAX;
    size_t length = strlen(typed);
    for (const tl_setting *setting = tl_setting_table().first; setting < tl_setting_table().end; setting++) {
        const char *key = key_like(ctx, setting, typed);
        *is_path = setting->kind == TL_PATH;
        if (strncasecmp(key, typed, length) == 0 && (!key[length] || (may_be_group && key[length] == '.')))
            return tl_format(ctx, "%.*s", (int)length, key);
    }
    for (const tl_setting *setting = tl_setting_table().first; setting < tl_setting_table().end; setting++) {
        const char *key = key_like(ctx, setting, typed), *last = tl_last_part(setting->key);
        /* The right word in the wrong group is a near miss, and so is one that starts or ends like the right
         * one. */
        int distance = 2 * tl_edit_distance(typed, key);
        if (strcasecmp(tl_last_part(typed), last) == 0 ||
            (strncasecmp(typed, key, TL_MIN(length, strlen(key))) == 0 && length > 2))
            distance = TL_MIN(distance, 3);
        if (distance < least) {
            least = distance;
            nearest = key;
        }
    }
    tl_fail_usage(ctx, "unknown key '%.200s'; did you mean '%.200s'? --help lists all keys", typed, nearest);
    return NULL;
}

const char *tl_recipe_key(tl_ctx *ctx, const char *typed, bool may_be_group, bool *is_path)
{
    size_t length = strlen("stages");
    if (strncasecmp(typed, "stages", length) != 0 || (typed[length] && typed[length] != '.'))
        return plain_key(ctx, typed, may_be_group, is_path);
    const char *name = typed + length, *rest = *name ? strchr(name + 1, '.') : NULL;
    *is_path = false;
    if (!rest && may_be_group)
        return tl_format(ctx, "stages%s", name);
    const char *key = rest ? plain_key(ctx, rest + 1, may_be_group, is_path) : NULL;
    if (!key || tl_equal(key, "output"))
        tl_fail_usage(ctx, "'%.200s' is not stages.NAME.KEY with a key other than output", typed);
    return tl_ok(ctx) && key ? tl_format(ctx, "stages%.*s.%s", (int)(rest - name), name, key) : NULL;
}

json_t *tl_domain_names(tl_ctx *ctx, const json_t *settings)
{
    json_t *names = tl_json_own(ctx, json_array()), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value) {
        const char *rest = tl_after(key, "domains.");
        const char *name =
            rest && strchr(rest, '.') ? tl_format(ctx, "%.*s", (int)strcspn(rest, "."), rest) : NULL;
        if (name && !tl_json_has(names, name) &&
            tl_require(ctx, json_array_size(names) < TL_MAX_DOMAINS, "domains has over %d entries",
                       TL_MAX_DOMAINS))
            json_array_append_new(names, json_string_nocheck(name));
    }
    return names;
}

json_t *tl_settings_of_domain(tl_ctx *ctx, const json_t *settings, const char *name)
{
    json_t *kept = tl_json_own(ctx, json_object()), *value;
    const char *key, *prefix = tl_format(ctx, "domains.%s.", name ? name : "");
    json_object_foreach ((json_t *)settings, key, value)
        if (!name || !tl_after(key, "domains.") || tl_after(key, prefix))
            json_object_set_nocheck(kept, key, value);
    return kept;
}

static const char *dataset_key(tl_ctx *ctx, const char *name)
{
    return tl_format(ctx, "domains.%s.dataset", name);
}

json_t *tl_choose_domain(tl_ctx *ctx, const json_t *settings, const json_t *stored, const char *name)
{
    json_t *chosen = tl_settings_of_domain(ctx, settings, name);
    const char *key = dataset_key(ctx, name);
    if (!json_object_get(chosen, key) && json_object_set(chosen, key, json_object_get(stored, key)) != 0)
        tl_fail_usage(ctx, "--domain %s: the checkpoint has the domains %s; choose one, or give %s", name,
                      tl_json_text(ctx, tl_domain_names(ctx, stored), 0), key);
    return chosen;
}

/* Whether the key or a group that holds it is set to null. */
static bool is_cleared(const json_t *settings, const char *key)
{
    for (size_t length = 1; key[length - 1]; length++)
        if ((key[length] == '.' || !key[length]) && json_is_null(json_object_getn(settings, key, length)))
            return true;
    return false;
}

/* Adds the entries whose keys start with the prefix. */
static void gather(json_t *map, const json_t *layer, const char *prefix)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)layer, key, value)
        if (tl_after(key, prefix))
            json_object_set_nocheck(map, key + strlen(prefix), value);
}

static const json_t *value_for(tl_ctx *ctx, const tl_setting *setting, const json_t *settings,
                               const char *key, const json_t *stored, const char *stored_key)
{
    if (is_cleared(settings, key))
        stored = NULL;
    if (setting->kind < TL_REAL_MAP)
        return json_object_get(settings, key) ? json_object_get(settings, key)
                                              : json_object_get(stored, stored_key);
    json_t *map = tl_json_own(ctx, json_object());
    gather(map, stored, entry_key(ctx, stored_key, ""));
    gather(map, settings, entry_key(ctx, key, ""));
    return map;
}

static const char *name_at(const json_t *names, size_t index)
{
    return json_string_value(json_array_get(names, index));
}

/* How many holders have the setting, and one of them. */
static size_t holders(const tl_setting *setting, const tl_recipe *recipe)
{
    return of_domain(setting) ? recipe->n_domains : 1;
}

static void *holder(const tl_setting *setting, const tl_recipe *recipe, size_t index)
{
    return of_domain(setting) ? (void *)&recipe->domains[index] : (void *)recipe;
}

static const char *key_in(tl_ctx *ctx, const tl_setting *setting, const tl_recipe *recipe, size_t index)
{
    return of_domain(setting) && recipe->domains[index].name
               ? key_for(ctx, setting, recipe->domains[index].name)
               : setting->key;
}

static tl_recipe *layer(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned inherit,
                        const json_t *names)
{
    tl_recipe *recipe = TL_NEW(ctx, tl_recipe, 1);
    recipe->n_domains = TL_MAX(json_array_size(names), 1);
    recipe->domains = TL_NEW(ctx, tl_domain_recipe, recipe->n_domains);
    const json_t *stored_names = tl_domain_names(ctx, stored);
    for (const tl_setting *setting = tl_setting_table().first; setting < tl_setting_table().end; setting++) {
        for (size_t d = 0; d < holders(setting, recipe); d++) {
            const char *name = recipe->domains[d].name = name_at(names, d);
            const char *key = key_in(ctx, setting, recipe, d), *stored_key = key;
            if (of_domain(setting) && name && json_array_size(stored_names) == 1 &&
                setting->kind != TL_PATH && !(setting->properties & TL_OF_PLACE))
                stored_key = key_for(ctx, setting, name_at(stored_names, 0));
            const json_t *inherited = setting->properties & inherit ? stored : NULL;
            tl_setting_parse(ctx, setting, key, value_for(ctx, setting, settings, key, inherited, stored_key),
                             holder(setting, recipe, d));
        }
    }
    return recipe;
}

/* With `keep`, the stored domains stay whatever the user gives. */
static json_t *choose_domains(tl_ctx *ctx, const json_t *settings, const json_t *stored, bool keep)
{
    json_t *given = tl_domain_names(ctx, settings), *before = tl_domain_names(ctx, stored),
           *names = tl_json_own(ctx, json_array());
    for (size_t i = 0; !keep && i < json_array_size(given); i++)
        if (json_is_string(json_object_get(settings, dataset_key(ctx, name_at(given, i)))))
            return given;
    for (size_t i = 0; i < json_array_size(before); i++) {
        const char *key = dataset_key(ctx, name_at(before, i));
        if (json_object_get(stored, key) && (keep || !is_cleared(settings, key)))
            json_array_append(names, json_array_get(before, i));
    }
    for (size_t i = 0; i < json_array_size(given); i++)
        if (!tl_json_has(names, name_at(given, i)))
            json_array_append(names, json_array_get(given, i));
    return names;
}

static void check_domains(tl_ctx *ctx, const tl_recipe *recipe, const json_t *stored)
{
    const json_t *before = tl_domain_names(ctx, stored);
    for (const tl_domain_recipe *d = recipe->domains; d < recipe->domains + recipe->n_domains && d->name;
         d++) {
        if (!d->dataset)
            tl_fail_usage(ctx, "domains.%s.dataset is not set; give the regional dataset%s%s", d->name,
                          json_array_size(before) ? ", or name one of the checkpoint's domains: " : "",
                          json_array_size(before) ? tl_json_text(ctx, before, 0) : "");
        if (isnan(d->weight) != isnan(recipe->domains->weight))
            tl_fail_usage(ctx, "domains.%s.weight is not set, but that of %s is; give all or none",
                          isnan(d->weight) ? d->name : recipe->domains->name,
                          isnan(d->weight) ? recipe->domains->name : d->name);
        for (const tl_domain_recipe *other = recipe->domains; other < d; other++)
            if (tl_equal(tl_mlflow_key(ctx, d->name), tl_mlflow_key(ctx, other->name)))
                tl_fail_usage(ctx, "the domains %s and %s would have the same metrics; rename one",
                              other->name, d->name);
    }
}

bool tl_settings_nowcast(const json_t *settings)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        const char *staged = tl_after(key, "stages."), *own = staged ? staged + strcspn(staged, ".") : key;
        own += *own == '.';
        if (!json_is_null(value) && (tl_after(own, "nowcast.") || tl_after(own, "vae.") ||
                                     tl_after(own, "denoiser.") || tl_after(own, "alignment.")))
            return true;
    }
    return false;
}

/* The property of the settings that the recipe has no use for. */
static unsigned foreign_to(const tl_recipe *recipe)
{
    return recipe->nowcasts ? TL_OF_GRAPHS : TL_OF_NOWCASTS;
}

static void refuse_foreign(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value)
        for (const tl_setting *s = tl_setting_table().first; s < tl_setting_table().end; s++)
            if ((s->properties & foreign_to(recipe)) && !json_is_null(value) &&
                tl_equal(key_like(ctx, s, key), key))
                tl_fail_usage(ctx, "%s is a setting of %s, and this is %s; leave it out", key,
                              recipe->nowcasts ? "models on graphs" : "nowcasters",
                              recipe->nowcasts ? "a nowcaster" : "a model on a graph");
}

tl_recipe *tl_recipe_new(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned inherit)
{
    tl_recipe *recipe =
        layer(ctx, settings, stored, inherit, choose_domains(ctx, settings, stored, inherit & TL_OF_START));
    recipe->output = tl_path_absolute(ctx, NULL, recipe->output);
    recipe->nowcasts = tl_settings_nowcast(stored ? stored : settings);
    refuse_foreign(ctx, recipe, settings);
    check_domains(ctx, recipe, stored);
    if (recipe->train.rollout_start > recipe->train.rollout)
        tl_fail_usage(ctx, "train.rollout_start is above train.rollout; lower it");
    /* A fork may clear the start and inherit the rest. */
    if (recipe->train.rollout_every > 0 && recipe->train.rollout_start < 0 &&
        json_object_get(settings, "train.rollout_every"))
        tl_fail_usage(ctx, "train.rollout_every has no effect without train.rollout_start; set that too");
    return tl_ok(ctx) ? recipe : NULL;
}

static void add_setting(tl_ctx *ctx, json_t *flat, const tl_setting *setting, const tl_recipe *recipe,
                        size_t index)
{
    json_t *value = tl_json_own(ctx, tl_setting_json(setting, holder(setting, recipe, index))), *item;
    const char *name;
    if (setting->kind < TL_REAL_MAP && !json_is_null(value))
        json_object_set(flat, key_in(ctx, setting, recipe, index), value);
    json_object_foreach (value, name, item)
        json_object_set(flat, entry_key(ctx, key_in(ctx, setting, recipe, index), name), item);
}

json_t *tl_recipe_json(tl_ctx *ctx, const tl_recipe *recipe, unsigned omit)
{
    json_t *flat = tl_json_own(ctx, json_object());
    omit |= foreign_to(recipe);
    const tl_setting *end = tl_setting_table().end;
    /* A domain's keys stand together. */
    for (const tl_setting *first = tl_setting_table().first, *next; first < end; first = next) {
        for (next = first + 1; next < end && of_domain(first) && of_domain(next);)
            next++;
        for (size_t d = 0; d < holders(first, recipe) && (!of_domain(first) || recipe->domains[d].name); d++)
            for (const tl_setting *setting = first; setting < next; setting++)
                if (!(setting->properties & omit))
                    add_setting(ctx, flat, setting, recipe, d);
    }
    return flat;
}

const char *tl_recipe_change(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned property,
                             const char *domain)
{
    const json_t *names =
        domain ? tl_json_own(ctx, json_pack("[s]", domain)) : choose_domains(ctx, settings, stored, true);
    const tl_recipe *before = layer(ctx, NULL, stored, ~0U, names),
                    *after = layer(ctx, settings, stored, ~0U, names);
    for (size_t d = 0; !domain && (property & TL_FIXED) && d < json_array_size(names); d++)
        if (!before->domains[d].dataset || !after->domains[d].dataset)
            return tl_format(ctx, "domains.%s", name_at(names, d));
    for (const tl_setting *setting = tl_setting_table().first; tl_ok(ctx) && setting < tl_setting_table().end;
         setting++)
        for (size_t d = 0; (setting->properties & property) && d < holders(setting, before); d++)
            if (!json_equal(tl_json_own(ctx, tl_setting_json(setting, holder(setting, before, d))),
                            tl_json_own(ctx, tl_setting_json(setting, holder(setting, after, d)))))
                return key_in(ctx, setting, before, d);
    return NULL;
}

void tl_recipe_help(FILE *out)
{
    tl_ctx ctx = {0};
    for (const tl_setting *setting = tl_setting_table().first; setting < tl_setting_table().end; setting++) {
        char *initial = tl_format(&ctx, "%s", setting->initial ? setting->initial : "");
        for (char *space; (space = strchr(initial, ' '));)
            *space = '|';
        fprintf(out, "  %-29s %-13s %s\n", key_like(&ctx, setting, ""), initial, setting->help);
    }
    fprintf(out, "  %-29s %-13s %s\n", "stages.NAME.KEY", "",
            "any key, for one of several runs that follow each other");
    tl_ctx_close(&ctx);
}
