#include "recipe/datasets.h"

#include "base/path.h"
#include "base/text.h"
#include "dataset/cutout.h"
#include "dataset/definition_cutout.h"
#include "dataset/definition_operations.h"
#include "dataset/open.h"
#include "recipe/domains.h"
#include "recipe/overrides.h"
#include "remote/object.h"

#include <stdlib.h>
#include <strings.h>

/* What follows the word, if the key starts with it and it ends at a dot or at the key's end. Else NULL. */
static const char *after_word(const char *key, const char *word)
{
    size_t length = strlen(word);
    return key && strncasecmp(key, word, length) == 0 && (!key[length] || key[length] == '.') ? key + length
                                                                                              : NULL;
}

/* What follows "<group>.<name>.", or NULL. */
static const char *after_named(const char *key, const char *group)
{
    const char *name = after_word(key, group);
    const char *dot = name && *name ? strchr(name + 1, '.') : NULL;
    return dot ? dot + 1 : NULL;
}

size_t tl_datasets_key_length(const char *key)
{
    const char *plain = after_named(key, "stages") ? after_named(key, "stages") : key;
    const char *end = after_word(plain, "global");
    if (!end)
        end = after_word(after_named(plain, "domains"), "dataset");
    return end ? (size_t)(end - key) : 0;
}

/* Edits */

/* Returns a new reference. A dataset that is no mapping yet becomes the `dataset` of one. */
static json_t *edited(tl_ctx *ctx, const json_t *node, const char *path, json_t *value, bool is_dataset)
{
    size_t length = strcspn(path, ".");
    const char *name = tl_format(ctx, "%.*s", (int)length, path),
               *rest = path[length] ? path + length + 1 : NULL;

    if (json_is_array(node) && *name && strspn(name, "0123456789") == length) {
        json_t *list = json_copy((json_t *)node);
        size_t index = strtoul(name, NULL, 10);
        if (index >= json_array_size(list))
            tl_fail_usage(ctx, "the list has no entry %s; its entries count from 0", name);
        else if (rest)
            json_array_set_new(list, index, edited(ctx, json_array_get(node, index), rest, value, true));
        else
            json_array_set(list, index, value);
        return list;
    }

    json_t *mapping = json_is_object(node) ? json_copy((json_t *)node) : json_object();
    if (is_dataset && node && !json_is_object(node) && !json_is_null(node))
        json_object_set(mapping, "dataset", (json_t *)node);
    if (rest)
        json_object_set_new(
            mapping, name,
            edited(ctx, json_object_get(mapping, name), rest, value, tl_equal(name, "dataset")));
    else if (json_is_null(value))
        json_object_del(mapping, name);
    else
        json_object_set(mapping, name, value);
    return mapping;
}

json_t *tl_datasets_edit(tl_ctx *ctx, const json_t *dataset, const char *path, json_t *value)
{
    enum { MAX_PARTS = 16 };
    size_t parts = 1;
    for (const char *c = path; *c; c++)
        parts += *c == '.';
    if (parts > MAX_PARTS)
        tl_fail_usage(ctx, "the key has over %d parts; give the definition as one value", MAX_PARTS);
    return tl_ok(ctx) ? tl_json_own(ctx, edited(ctx, dataset, path, value, true)) : NULL;
}

static json_t *absolute_leaf(tl_ctx *ctx, const char *key, const char *leaf, void *folder)
{
    (void)key;
    return json_string_nocheck(tl_path_absolute(ctx, folder, leaf));
}

json_t *tl_datasets_absolute(tl_ctx *ctx, const json_t *dataset, const char *folder)
{
    const json_t *located =
        tl_definition_locate(ctx, dataset, (tl_search){.base = folder, .may_be_absent = true});
    return located ? tl_definition_replace(ctx, located, absolute_leaf, (void *)folder) : NULL;
}

/* Cutouts */

/* The settings of one stage, or the plain ones. */
typedef struct {
    json_t *settings;
    const char *prefix; /* "stages.NAME.", or "" */
    const json_t *seen; /* the settings that hold there, without the prefix */
} section;

static void set(tl_ctx *ctx, section in, const char *key, json_t *value)
{
    json_object_set(in.settings, tl_format(ctx, "%s%s", in.prefix, key), value);
}

/* NULL, without an error, if the dataset does not open. The job that reads it says why. */
static const tl_dataset *try_to_open(tl_ctx *ctx, section in, const json_t *definition)
{
    if (!tl_ok(ctx))
        return NULL;
    const json_t *folders = json_object_get(in.seen, "data.search");
    const tl_dataset *dataset = tl_dataset_open_definition(ctx, definition, (tl_search){.folders = folders});
    if (!tl_ok(ctx) && !tl_object_has_failed(ctx))
        tl_recover(ctx);
    return dataset;
}

/* The names of the variables that all members have, if any member has others. Else NULL. */
static json_t *common_variables(tl_ctx *ctx, section in, const json_t *members)
{
    json_t *common = NULL;
    size_t most = 0;
    for (size_t m = json_array_size(members); m-- > 0;) {
        const tl_dataset *dataset = try_to_open(ctx, in, json_array_get(members, m));
        if (!dataset)
            return NULL;

        json_t *kept = tl_json_own(ctx, json_array());
        for (size_t f = 0; f < dataset->n_fields; f++)
            if (!common || tl_json_has(common, dataset->fields[f].name))
                json_array_append_new(kept, json_string(dataset->fields[f].name));
        common = kept;
        most = TL_MAX(most, dataset->n_fields);
    }
    return json_array_size(common) < most ? common : NULL;
}

/* Once its members stand apart, a cutout cannot adjust their variables, so each gets a `select` for that. */
static void spell_out_adjust(tl_ctx *ctx, section in, json_t *definition)
{
    tl_members_of members = tl_definition_members(ctx, definition);
    for (size_t m = 0; m < json_array_size(members.list); m++)
        spell_out_adjust(ctx, in, json_array_get(members.list, m));

    const json_t *adjust = tl_json_at(definition, "adjust");
    bool selects =
        tl_json_has(adjust, "all") || tl_json_has(adjust, "variables") || tl_json_has(adjust, "select");
    json_t *common =
        selects && tl_equal(members.key, "cutout") ? common_variables(ctx, in, members.list) : NULL;
    for (size_t m = 0; common && m < json_array_size(members.list); m++)
        json_array_set_new(
            members.list, m,
            json_pack("{sO sO}", "dataset", json_array_get(members.list, m), "select", common));
}

/* Settings keep the order in which they were given. Returns the key's value if it came after `global`. */
static json_t *given_after_global(const json_t *settings, const char *key)
{
    void *at = json_object_iter_at((json_t *)settings, "global");
    while (at && !tl_equal(json_object_iter_key(at), key))
        at = json_object_iter_next((json_t *)settings, at);
    return at ? json_object_iter_value(at) : NULL;
}

/* `later` is what was given for the domain's dataset after the cutout: other data, further operations, or
 * NULL. */
static json_t *region_of(tl_ctx *ctx, tl_cutout_members cutout, json_t *later)
{
    if (json_is_string(later) || tl_definition_has_source(later))
        return later;
    return tl_definition_under(ctx, tl_cutout_members_region(ctx, cutout), later);
}

static void split(tl_ctx *ctx, section in, const json_t *definition, const char *domain, json_t *later)
{
    json_t *copy = tl_json_own(ctx, json_deep_copy(definition));
    spell_out_adjust(ctx, in, copy);
    tl_cutout_members cutout = tl_cutout_members_of(ctx, copy);
    if (!cutout.members) {
        tl_fail_usage(ctx,
                      "%sglobal has a cutout that cannot be taken apart into regions and a globe; list two "
                      "datasets or more, and move any trim_edge, thinning or mask into them",
                      in.prefix);
        return;
    }

    set(ctx, in, "global", json_array_get(cutout.members, json_array_size(cutout.members) - 1));
    if (given_after_global(in.seen, "domains") ||
        given_after_global(in.seen, tl_format(ctx, "domains.%s", domain)))
        return;
    set(ctx, in, tl_domain_dataset_key(ctx, domain), region_of(ctx, cutout, later));

    /* The domain's own keys win over the cutout's. */
    const char *name;
    json_t *value, *own = tl_cutout_members_settings(ctx, cutout);
    json_object_foreach (own, name, value) {
        const char *key = tl_format(ctx, "domains.%s.%s", domain, name);
        if (!json_object_get(in.seen, key))
            set(ctx, in, key, value);
    }
}

static bool ends_in_a_globe(tl_ctx *ctx, section in, const json_t *definition)
{
    const json_t *members = tl_cutout_members_of(ctx, definition).members;
    const tl_dataset *last =
        members ? try_to_open(ctx, in, json_array_get(members, json_array_size(members) - 1)) : NULL;
    return last && !tl_cutout_find_gap(ctx, last, NULL);
}

static void split_section(tl_ctx *ctx, section in)
{
    const json_t *names = tl_domain_names(ctx, in.seen);
    size_t count = json_array_size(names);
    const json_t *global = json_object_get(in.settings, tl_format(ctx, "%sglobal", in.prefix));
    if (tl_definition_find(ctx, global, "cutout")) {
        if (count > 1)
            tl_fail_usage(ctx,
                          "%sglobal is a cutout, which makes one domain, but there are %zu; give the globe "
                          "alone, and each region as domains.NAME.dataset",
                          in.prefix, count);
        const char *name = count == 1 ? json_string_value(json_array_get(names, 0)) : "region";
        const char *key = tl_domain_dataset_key(ctx, name);
        json_t *later = given_after_global(in.seen, key);
        if (json_object_get(in.seen, key) && !later)
            tl_note(ctx, "region      that of the cutout under %sglobal, in place of %s", in.prefix, key);
        split(ctx, in, global, name, later);
        return;
    }

    json_t *globe = NULL;
    for (size_t d = 0; d < count; d++) {
        const char *name = json_string_value(json_array_get(names, d));
        const json_t *own =
            json_object_get(in.settings, tl_format(ctx, "%s%s", in.prefix, tl_domain_dataset_key(ctx, name)));
        if (!ends_in_a_globe(ctx, in, own))
            continue;
        split(ctx, in, own, name, NULL);
        json_t *its_globe = json_object_get(in.settings, tl_format(ctx, "%sglobal", in.prefix));
        if (globe && !json_equal(globe, its_globe))
            tl_fail_usage(
                ctx,
                "the cutout of domains.%s has another globe than the one before it, and all domains "
                "share one; give it as global, and the regions alone",
                name);
        globe = tl_json_own(ctx, json_incref(its_globe));
    }
}

void tl_datasets_split_cutouts(tl_ctx *ctx, json_t *settings)
{
    if (!tl_ok(ctx))
        return;
    split_section(ctx, (section){settings, "", tl_json_own(ctx, json_copy(settings))});

    const json_t *stages = tl_overrides_stage_names(ctx, settings);
    for (size_t s = 0; tl_ok(ctx) && s < json_array_size(stages); s++) {
        const char *stage = json_string_value(json_array_get(stages, s));
        split_section(ctx, (section){settings, tl_format(ctx, "stages.%s.", stage),
                                     tl_overrides_of_stage(ctx, settings, stage)});
    }
}
