#include "checkpoint/anemoi/dataset.h"

#include "base/date.h"
#include "base/path.h"
#include "base/text.h"
#include "checkpoint/anemoi/rules.h"
#include "dataset/definition_cutout.h"
#include "dataset/definition_dates.h"
#include "dataset/definition_operations.h"
#include "remote/address.h"

typedef enum {
    UNKNOWN,
    MEMBERS,   /* holds further datasets */
    INHERITED, /* stays in the definition */
    NEEDLESS,  /* the normaliser has the statistics, and tlkit passes over missing dates by itself */
    NUMBER,    /* chooses among the members of an ensemble */
    SAMPLING,  /* changes which samples training sees */
    REFUSED    /* changes the values */
} effect;

// clang-format off
static const struct {
    const char *keys;
    effect effect;
} operations[] = {
    {"dataset dataset_config datasets join concat merge cutout", MEMBERS},
    {"select drop reorder rename rescale start end frequency adjust", INHERITED},
    {"trim_edge area mask thinning method fill_missing_gaps allow_gaps_in_dates", INHERITED},
    {"min_distance_km max_distance_km cropping_distance neighbours", INHERITED},
    {"statistics statistics_tendencies skip_missing_dates expected_access", NEEDLESS},
    {"name cache plot axis check_variables_compatibility", NEEDLESS},
    {"number numbers member members", NUMBER},
    {"set_missing_dates fill_missing_dates extend_start extend_end shuffle trajectory", SAMPLING},
    {"interpolate_frequency interpolate_variables rolling_average complement grids ensemble", REFUSED},
    {"step steps step_start step_end step_frequency zip chain x y xy tensors synthetic", REFUSED},
};
// clang-format on

static effect effect_of(const char *key)
{
    for (size_t i = 0; i < TL_COUNT(operations); i++)
        if (tl_among(key, operations[i].keys))
            return operations[i].effect;
    return UNKNOWN;
}

/* Obstacles */

static void check_dataset(tl_ctx *ctx, const tl_import *import, const char *where, const json_t *dataset);

static void check_operation(tl_ctx *ctx, const tl_import *import, const char *where, const char *key,
                            const json_t *value)
{
    const char *path = tl_format(ctx, "%s.%s", where, key);
    effect found = effect_of(key);
    if (found == MEMBERS)
        check_dataset(ctx, import, path, value);
    else if (found == SAMPLING)
        tl_rule_check(ctx, import, path, value, &(tl_rule){key, TL_OFF}, TL_BEARS_ON_TRAINING);
    else if (found == NUMBER && json_array_size(value) > 1)
        tl_rule_refuse_value(ctx, import, TL_BEARS_ON_FORECASTS, path, value, "one member of its data");
    else if (found == REFUSED)
        tl_rule_refuse_value(ctx, import, TL_BEARS_ON_FORECASTS, path, value, "that operation off");
    else if (found == UNKNOWN)
        tl_rule_refuse_key(ctx, import, TL_BEARS_ON_FORECASTS, path);
    else if (tl_among(key, "rename rescale") && !json_is_object(value))
        tl_rule_refuse_value(ctx, import, TL_BEARS_ON_FORECASTS, path, value, "a map of variables there");
}

/* A dataset is a path, a list of datasets to join or to concatenate, or a block of operations. */
static void check_dataset(tl_ctx *ctx, const tl_import *import, const char *where, const json_t *dataset)
{
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(dataset); i++)
        check_dataset(ctx, import, tl_format(ctx, "%s.%zu", where, i), json_array_get(dataset, i));

    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)dataset, key, value)
        if (tl_ok(ctx) && !tl_rule_is_empty(value))
            check_operation(ctx, import, where, key, value);
}

/* The tree of operations that the metadata records */

typedef bool node_test(const json_t *node, const void *payload);

static bool any_node(const json_t *node, node_test *test, const void *payload)
{
    const json_t *members = tl_json_at(node, "datasets");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (any_node(json_array_get(members, i), test, payload))
            return true;
    return node && (test(node, payload) || any_node(tl_json_at(node, "forward"), test, payload));
}

static bool has_action(const json_t *node, const void *action)
{
    return tl_json_has(tl_json_at(node, "action"), action);
}

static bool has_both_variables(const json_t *node, const void *payload)
{
    const char *const *names = payload;
    return tl_json_has(tl_json_at(node, "variables"), names[0]) &&
           tl_json_has(tl_json_at(node, "variables"), names[1]);
}

static bool has_other_frequency(const json_t *node, const void *seconds)
{
    return tl_duration_parse(tl_json_string(node, "frequency", "")) != *(const int64_t *)seconds;
}

static bool starts_between(const json_t *node, const void *seconds)
{
    tl_period start;
    return tl_date_parse(tl_json_string(node, "start_date", ""), &start) &&
           start.first % *(const int64_t *)seconds != 0;
}

/* The definition */

static bool is_idle(const json_t *mapping, const char *key)
{
    bool thins = tl_json_int(mapping, "thinning", 1) != 1 ||
                 !tl_equal(tl_json_string(mapping, "method", "every-nth"), "every-nth");
    return tl_rule_is_empty(json_object_get(mapping, key)) || (tl_among(key, "thinning method") && !thins);
}

/* The definition without what is empty, needless or only wraps another. `list_key` is the key that a bare
 * list of several datasets stands for. NULL if it names no dataset. */
static json_t *tidy(tl_ctx *ctx, const json_t *dataset, const char *list_key)
{
    if (json_is_string(dataset))
        return (json_t *)dataset;

    tl_members_of members = tl_definition_members(ctx, dataset);
    json_t *list = tl_json_own(ctx, json_array());
    for (size_t m = 0; m < json_array_size(members.list); m++)
        if (json_array_append(list, tidy(ctx, json_array_get(members.list, m), list_key)) != 0)
            return NULL;
    if (json_array_size(list) == 0)
        return NULL;

    json_t *kept = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)dataset, key, value)
        if ((effect_of(key) == INHERITED || effect_of(key) == NUMBER) && !is_idle(dataset, key))
            json_object_set(kept, key, value);

    bool is_bare = !tl_among(members.key, TL_COMBINING_KEYS);
    if (is_bare && json_array_size(list) == 1)
        return tl_definition_under(ctx, json_array_get(list, 0), kept);
    json_t *mapping = tl_json_own(ctx, json_pack("{sO}", is_bare ? list_key : members.key, list));
    json_object_update(mapping, kept);
    return mapping;
}

static bool changes_the_data(tl_ctx *ctx, const json_t *definition)
{
    return tl_definition_find(ctx, definition, "rename rescale trim_edge area mask thinning cutout") != NULL;
}

/* The training set as the config has it. The metadata records what open_dataset() was given, which counts
 * where the config says less. NULL if neither names a dataset. */
static json_t *training_set(tl_ctx *ctx, const tl_import *import, const json_t *recorded)
{
    const json_t *tree = tl_json_at(recorded, "specific");
    bool only_joins = any_node(tree, has_action, "join") && !any_node(tree, has_action, "concat");
    const char *list_key = only_joins ? "join" : "dataset";

    const json_t *split = tl_import_setting(import, import->config, "dataloader.training");
    json_t *configured = tidy(ctx, split, list_key);
    const json_t *shared = tl_json_at(import->config, "dataloader.dataset");
    if (!configured && shared)
        configured = tidy(ctx, tl_definition_under(ctx, shared, split), list_key);

    const json_t *arguments = tl_json_at(recorded, "arguments.args"),
                 *keywords = tl_json_at(recorded, "arguments.kwargs");
    const json_t *call =
        json_array_size(arguments) > 0 ? tl_definition_under(ctx, arguments, keywords) : keywords;
    json_t *given = tidy(ctx, call, list_key);
    bool says_more = changes_the_data(ctx, given) && !changes_the_data(ctx, configured);
    bool is_resolved = configured && !strstr(tl_definition_text(ctx, configured), "${");
    return given && (says_more || !is_resolved) ? given : configured;
}

/* The splits say which dates are trained on. A frequency stays if it leaves out stored dates, and a start if
 * that frequency would else begin at another hour. */
static json_t *with_all_dates(tl_ctx *ctx, const json_t *definition, const json_t *tree)
{
    int64_t frequency = tl_definition_frequency(ctx, definition);
    unsigned without = TL_WITHOUT_PERIOD;
    if (tree && !any_node(tree, has_other_frequency, &frequency))
        without |= TL_WITHOUT_FREQUENCY;
    else if (frequency > 0 && any_node(tree, starts_between, &frequency))
        without = TL_WITHOUT_END;
    return tidy(ctx, tl_definition_widen(ctx, definition, without), "dataset");
}

/* Earlier releases of anemoi-datasets combined datasets whatever their metadata said. */
static json_t *without_checks(tl_ctx *ctx, json_t *definition)
{
    if (!tl_definition_find(ctx, definition, "concat cutout merge"))
        return definition;
    json_t *mapping = tl_json_own(ctx, json_copy(definition));
    json_object_set_new(mapping, "check_variables_compatibility",
                        json_pack("{sb sb sb sb}", "ignore_units", true, "ignore_time_processing", true,
                                  "ignore_processing_period", true, "ignore_type_of_level", true));
    return mapping;
}

/* Takes a thinning out of the region's definition if it is the last operation on its points, since a domain
 * has a key for that. Returns it, or else 1. */
static int take_thinning(json_t *region)
{
    for (json_t *mapping = region; json_is_object(mapping) && !tl_json_at(mapping, "area");
         mapping = tl_json_at(mapping, "dataset")) {
        int thinning = tl_json_int(mapping, "thinning", 0);
        if (thinning > 0 && tl_equal(tl_json_string(mapping, "method", "every-nth"), "every-nth")) {
            json_object_del(mapping, "thinning");
            json_object_del(mapping, "method");
            return thinning;
        }
        if (tl_json_at(mapping, "thinning") || tl_json_at(mapping, "trim_edge") ||
            tl_json_at(mapping, "mask"))
            break;
    }
    return 1;
}

static json_t *settings_of(tl_ctx *ctx, json_t *definition, bool splits_cutout)
{
    json_t *settings = tl_json_own(ctx, json_object());
    tl_cutout_members cutout = tl_cutout_members_of(ctx, splits_cutout ? definition : NULL);
    if (!cutout.members) {
        if (definition)
            json_object_set(settings, "global", without_checks(ctx, definition));
        return settings;
    }

    json_t *globe = json_array_get(cutout.members, json_array_size(cutout.members) - 1);
    json_t *region = tl_json_own(ctx, json_deep_copy(tl_cutout_members_region(ctx, cutout)));
    int thinning = take_thinning(region);
    json_object_update_new(settings, json_pack("{sO sO si}", "global", without_checks(ctx, globe),
                                               "domains.region.dataset",
                                               without_checks(ctx, tidy(ctx, region, "dataset")),
                                               "domains.region.thinning", thinning));

    const char *name;
    json_t *value, *own = tl_cutout_members_settings(ctx, cutout);
    json_object_foreach (own, name, value)
        json_object_set(settings, tl_format(ctx, "domains.region.%s", name), value);
    return settings;
}

static json_t *definition_of(tl_ctx *ctx, const tl_import *import)
{
    const json_t *recorded = tl_import_setting(import, import->metadata, "dataset");
    json_t *definition = training_set(ctx, import, recorded);
    return definition ? with_all_dates(ctx, definition, tl_json_at(recorded, "specific")) : NULL;
}

json_t *tl_import_data_settings(tl_ctx *ctx, const json_t *config, const json_t *metadata)
{
    const tl_import import = {.config = config, .metadata = metadata, .data = "data"};
    return settings_of(ctx, definition_of(ctx, &import), true);
}

/* A relative path that does not hold in the working directory may hold in the checkpoint's folder. An address
 * loses its secrets. */
static json_t *beside_checkpoint(tl_ctx *ctx, const char *key, const char *leaf, void *folder)
{
    (void)key;
    if (tl_path_is_address(leaf))
        return json_string(tl_address_admit(ctx, leaf));
    const char *path = tl_path_absolute(ctx, folder, leaf);
    bool is_there = *leaf && *leaf != '/' && !tl_path_exists(leaf) && tl_path_exists(path);
    return is_there ? json_string(tl_path_resolve(ctx, path)) : NULL;
}

void tl_import_dataset(tl_ctx *ctx, tl_import *import)
{
    if (!tl_ok(ctx))
        return;
    const json_t *arguments = tl_json_at(tl_import_setting(import, import->metadata, "dataset"), "arguments");
    check_dataset(ctx, import, "dataloader.training",
                  tl_import_setting(import, import->config, "dataloader.training"));
    check_dataset(ctx, import, "dataset.arguments.args", tl_json_at(arguments, "args"));
    check_dataset(ctx, import, "dataset.arguments.kwargs", tl_json_at(arguments, "kwargs"));
    /* Hydra copies this one into the splits. */
    check_dataset(ctx, import, "dataloader.dataset", tl_json_at(import->config, "dataloader.dataset"));

    json_t *definition = definition_of(ctx, import);
    import->variable_history = tl_definition_variables(ctx, definition);
    if (!definition || tl_import_is_refused(import))
        return;

    char *folder = tl_path_parent(ctx, tl_path_absolute(ctx, NULL, import->checkpoint->path));
    definition = tl_definition_replace(ctx, definition, beside_checkpoint, folder);
    bool has_region = import->checkpoint->graphs->n_regional > 0;
    if (has_region && tl_definition_find(ctx, definition, "cutout") &&
        !tl_cutout_members_of(ctx, definition).members)
        tl_import_refuse(
            ctx, import,
            "its dataloader trims, thins or masks the points of a whole cutout, which tlkit cannot take "
            "apart into a region and a globe; use a model that does so to the cutout's datasets");
    json_object_update(import->recipe, settings_of(ctx, definition, has_region));
    /* The graph has Anemoi's points already, and a region that is given by its path is cut out by tlkit's
     * rule. */
    json_object_del(import->recipe, "domains.region.cutout.rule");
}

void tl_import_stored_variables(tl_ctx *ctx, const tl_import *import, tl_variable *variables, size_t count)
{
    (void)ctx;
    const json_t *recorded = tl_import_setting(import, import->metadata, "dataset");
    for (tl_variable *v = variables; v < variables + count; v++) {
        const json_t *entry = json_object_get(import->variable_history, v->name);
        const char *names[] = {tl_json_string(entry, "stored", v->name), v->name};

        /* Anemoi's metadata keeps the units from before a rescale. */
        if (json_array_size(tl_json_at(entry, "rescales")) > 0)
            v->meaning.units = "";

        /* A variable is looked for under its former name too, which must not be that of another. */
        bool is_taken = tl_json_has(tl_json_at(recorded, "variables"), names[0]) ||
                        any_node(tl_json_at(recorded, "specific"), has_both_variables, names);
        if (!is_taken && !tl_equal(names[0], v->name))
            v->former_name = names[0];
    }
}
