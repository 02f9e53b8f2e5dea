#include "job/inherit.h"

#include "base/path.h"
#include "base/text.h"
#include "dataset/definition_operations.h"
#include "dataset/open.h"
#include "graph/match.h"
#include "job/layout.h"
#include "job/locate.h"

#include "recipe/datasets.h"
#include "remote/object.h"

#define NUMBER_KEYS "number numbers member members"

/* A dataset that the user has given by its path, and what the base read in its place. */
typedef struct {
    const tl_checkpoint *base;
    const char *key; /* of the setting */
    json_t *path;
    const json_t *cut; /* the path under the operations on points and members that apply to it */
    const tl_dataset *dataset;
    const json_t *former; /* the base's definition, or NULL */
    tl_nodes points;      /* those of the base's graph that came from it */
    int thinning;         /* that the base's recipe applied on top of a region; 0 for the globe */
    bool same_place;      /* the dataset has those points */
} candidate;

typedef enum { LEAVE, APPLY, UNCLEAR } verdict;

/* NULL, without an error or a note, if it does not open. */
static const tl_dataset *try_to_open(tl_ctx *ctx, const json_t *definition)
{
    if (!tl_ok(ctx))
        return NULL;
    FILE *log = ctx->log;
    ctx->log = NULL;
    const tl_dataset *dataset = tl_dataset_open_definition(ctx, definition, (tl_search){0});
    ctx->log = log;
    if (!tl_ok(ctx) && !tl_object_has_failed(ctx))
        tl_recover(ctx);
    return dataset;
}

static json_t *under_all(tl_ctx *ctx, const json_t *definition, const json_t *mappings)
{
    for (size_t i = 0; i < json_array_size(mappings); i++)
        definition = tl_definition_under(ctx, definition, json_array_get(mappings, i));
    return (json_t *)definition;
}

/* Points */

static bool has_points(tl_ctx *ctx, const tl_dataset *dataset, tl_nodes points)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_nodes all = tl_nodes_from_degrees(ctx, dataset->latitudes, dataset->longitudes, dataset->n_points);
    const int32_t *match = tl_match_nodes(ctx, &points, &all);
    bool has = tl_ok(ctx) && points.count > 0;
    for (size_t i = 0; has && i < points.count; i++)
        has = match[i] >= 0;
    tl_scope_close(ctx, scope);
    return has;
}

static size_t thinned_count(const tl_dataset *dataset, int thinning)
{
    if (thinning == 1)
        return dataset->n_points;
    return (size_t)(tl_divide_up((int64_t)dataset->rows, thinning) *
                    tl_divide_up((int64_t)dataset->columns, thinning));
}

/* The base's operations on points, from the first that the data has not been through. They apply only if they
 * leave the points of the base's graph, which shows that they were made for this data. */
static json_t *point_operations(tl_ctx *ctx, const candidate *c)
{
    json_t *operations = tl_definition_points(ctx, c->former).operations;
    for (; c->same_place && json_array_size(operations) > 0; json_array_remove(operations, 0)) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_dataset *cut = try_to_open(ctx, under_all(ctx, c->path, operations));
        bool fits = cut && cut->n_points < c->dataset->n_points && has_points(ctx, cut, c->points) &&
                    (c->thinning == 0 || c->base->graphs->output_mask ||
                     thinned_count(cut, c->thinning) == c->points.count);
        tl_scope_close(ctx, scope);
        if (fits)
            return operations;
    }

    const json_t *first = json_array_get(operations, 0);
    if (first)
        tl_note(ctx, "points      the checkpoint's %s does not apply to %s",
                json_object_iter_key(json_object_iter((json_t *)first)), c->dataset->path);
    return NULL;
}

/* Evidence */

static const tl_variable *variable_named(const tl_checkpoint *base, const char *name)
{
    const tl_variables *all = &base->config->variables;
    for (const tl_variable *v = all->items; v < all->items + all->count; v++)
        if (tl_equal(v->name, name))
            return v;
    for (const tl_variable *v = all->items; v < all->items + all->count; v++)
        if (v->former_name && tl_equal(v->former_name, name))
            return v;
    return NULL;
}

static const tl_field *field_named(const tl_dataset *dataset, const char *name)
{
    int field = dataset ? tl_dataset_field(dataset, name) : -1;
    return field < 0 ? NULL : &dataset->fields[field];
}

/* How far the field's statistics are from those that the model was normalised with: the distance of the means
 * in standard deviations, plus the logarithm of the ratio of those. NaN if either is unknown. */
static double misfit(const tl_variable *variable, const tl_field *field)
{
    if (!field)
        return NAN;
    tl_statistics found = field->statistics;
    return fabs(found.mean - variable->mean) / variable->stdev + fabs(log(found.stdev / variable->stdev));
}

typedef struct {
    double as_stored, applied;
} misfits;

/* Statistics decide if they are the model's own, or if one reading fits better by `margin`. */
static verdict judge(misfits m, double margin)
{
    const double rounding = 1e-4;
    if ((m.applied < rounding) != (m.as_stored < rounding))
        return m.applied < rounding ? APPLY : LEAVE;
    if (fabs(m.as_stored - m.applied) > margin)
        return m.applied < m.as_stored ? APPLY : LEAVE;
    return UNCLEAR;
}

/* Whether the data is named like one that the base's definition read, and lies in the same place. */
static bool is_namesake(tl_ctx *ctx, const candidate *c)
{
    const char *name = tl_path_name(ctx, json_string_value(c->path));
    const json_t *leaves = c->former && c->same_place ? tl_definition_leaves(ctx, c->former) : NULL;
    for (size_t i = 0; i < json_array_size(leaves); i++) {
        const char *rest = tl_after(name, tl_path_name(ctx, json_string_value(json_array_get(leaves, i))));
        if (rest && (!*rest || tl_among(rest, ".zarr .zip .zarr.zip")))
            return true;
    }
    return false;
}

static void refuse_unclear(tl_ctx *ctx, const candidate *c, const char *what, const json_t *applied)
{
    const json_t *as_stored =
        c->cut == c->path ? tl_json_own(ctx, json_pack("{sO}", "dataset", c->path)) : c->cut;
    tl_fail_usage(
        ctx,
        "the checkpoint's data had %s, and %s does not show whether it needs the same; give %s if it "
        "does, and else %s",
        what, c->dataset->path,
        tl_shell_word(ctx, tl_format(ctx, "%s=%s", c->key, tl_definition_text(ctx, applied))),
        tl_shell_word(ctx, tl_format(ctx, "%s=%s", c->key, tl_definition_text(ctx, as_stored))));
}

/* Names */

/* The mapping that renames, after it has dropped the fields that are in the way. */
static json_t *renaming(tl_ctx *ctx, const candidate *c, json_t *names)
{
    json_t *drop = tl_json_own(ctx, json_array()), *after;
    const char *before;
    json_object_foreach (names, before, after) {
        const tl_field *taken = field_named(c->dataset, json_string_value(after));
        if (taken && tl_equal(taken->name, json_string_value(after)) && !json_object_get(names, taken->name))
            json_array_append(drop, after);
    }
    return tl_json_own(ctx, json_pack("{sO* sO*}", "drop", json_array_size(drop) > 0 ? drop : NULL, "rename",
                                      json_object_size(names) > 0 ? names : NULL));
}

/* A rename is plain to see where the data has only one of its two names. Where it has both, as with a swap,
 * all such renames are judged together. */
static json_t *name_operations(tl_ctx *ctx, const candidate *c, const json_t *history)
{
    json_t *sure = tl_json_own(ctx, json_object()), *all = tl_json_own(ctx, json_object()), *entry;
    misfits sum = {0};
    bool lacks_a_source = false, lacks_a_target = false;
    const char *name;
    json_object_foreach ((json_t *)history, name, entry) {
        const char *stored = tl_json_string(entry, "stored", name);
        const tl_variable *variable = variable_named(c->base, name);
        const tl_field *source = field_named(c->dataset, stored), *target = field_named(c->dataset, name);
        if (!variable || tl_equal(stored, name))
            continue;

        /* The base's data did not have the new name, so a field of that name is the variable. */
        bool was_free = variable->former_name && tl_equal(variable->former_name, stored);
        if (source && (!target || target == source))
            json_object_set_new(sure, source->name, json_string(name));
        if (source && (!was_free || !target))
            json_object_set_new(all, source->name, json_string(name));
        if (was_free)
            continue;

        /* In a chain of renames, a name at its end tells about the whole. */
        lacks_a_source |= !source && target && json_object_get(history, stored) == NULL;
        lacks_a_target |= source && !target && variable_named(c->base, stored) != NULL;
        double as_stored = misfit(variable, target), applied = misfit(variable, source);
        if (isfinite(as_stored + applied) && json_array_size(tl_json_at(entry, "rescales")) == 0)
            sum = (misfits){sum.as_stored + as_stored, sum.applied + applied};
    }

    if (json_equal(sure, all) || lacks_a_target)
        return renaming(ctx, c, all);
    verdict found = judge(sum, 3);
    if (found == UNCLEAR && lacks_a_source)
        found = LEAVE;
    if (found == UNCLEAR && is_namesake(ctx, c))
        found = APPLY;
    if (found == UNCLEAR)
        refuse_unclear(ctx, c, tl_format(ctx, "the rename %s", tl_json_text(ctx, all, 0)),
                       tl_definition_under(ctx, c->cut, renaming(ctx, c, all)));
    return renaming(ctx, c, found == APPLY ? all : sure);
}

/* Scales */

/* Adds a variable's rescales to a list of mappings, of which the first applies first. */
static void add_rescales(json_t *mappings, const char *name, const json_t *rescales)
{
    for (size_t i = 0; i < json_array_size(rescales); i++) {
        if (i == json_array_size(mappings))
            json_array_append_new(mappings, json_pack("{s{}}", "rescale"));
        json_object_set(json_object_get(json_array_get(mappings, i), "rescale"), name,
                        json_array_get(rescales, i));
    }
}

/* A flat or dry region looks like data that has been scaled down, so another region needs a wider margin
 * before a rescale is left out. */
static verdict judge_rescale(tl_ctx *ctx, const candidate *c, misfits m)
{
    bool is_comparable = c->same_place || c->thinning == 0;
    verdict found = judge(m, m.applied < m.as_stored || is_comparable ? 1 : 3);
    return found == UNCLEAR && is_namesake(ctx, c) ? APPLY : found;
}

/* `named` is the data under the base's names. */
static json_t *scale_operations(tl_ctx *ctx, const candidate *c, const json_t *history, const json_t *named)
{
    const tl_dataset *before = try_to_open(ctx, named);
    json_t *all = tl_json_own(ctx, json_array()), *chosen = tl_json_own(ctx, json_array()), *entry;
    const char *name;
    json_object_foreach ((json_t *)history, name, entry) {
        const tl_field *field = field_named(before, name);
        if (field && variable_named(c->base, name))
            add_rescales(all, field->name, tl_json_at(entry, "rescales"));
    }
    const tl_dataset *after = json_array_size(all) > 0 ? try_to_open(ctx, under_all(ctx, named, all)) : NULL;

    json_object_foreach ((json_t *)history, name, entry) {
        const tl_variable *variable = variable_named(c->base, name);
        const tl_field *field = field_named(before, name);
        const json_t *rescales = tl_json_at(entry, "rescales");
        if (!variable || !field || json_array_size(rescales) == 0)
            continue;

        verdict found = judge_rescale(
            ctx, c, (misfits){misfit(variable, field), misfit(variable, field_named(after, name))});
        if (found == APPLY)
            add_rescales(chosen, field->name, rescales);
        else if (found == LEAVE)
            tl_note(ctx, "rescale     that of %s does not apply to %s, whose values fit the model without it",
                    name, c->dataset->path);
        else
            refuse_unclear(ctx, c, tl_format(ctx, "a rescale of %s", name), under_all(ctx, named, all));
    }
    return chosen;
}

/* Datasets */

/* `history` is what was done to the variables, as tl_definition_variables gives it. */
static const char *inherit(tl_ctx *ctx, candidate *c, const json_t *history)
{
    c->cut = under_all(ctx, c->path, point_operations(ctx, c));
    if (c->same_place && c->dataset->n_members > 1)
        c->cut = tl_definition_under(ctx, c->cut, tl_definition_find(ctx, c->former, NUMBER_KEYS));

    const json_t *definition = tl_definition_under(ctx, c->cut, name_operations(ctx, c, history));
    definition = under_all(ctx, definition, scale_operations(ctx, c, history, definition));
    if (definition != c->path)
        tl_note(ctx, "inherited   %s is %s", c->key, tl_definition_text(ctx, definition));
    return tl_definition_text(ctx, definition);
}

static tl_nodes slice(tl_nodes nodes, size_t first, size_t end)
{
    return (tl_nodes){
        .count = end - first, .radians = nodes.radians + 2 * first, .places = nodes.places + first};
}

/* A candidate has no dataset unless the text is a plain path that opens. */
static candidate open_candidate(tl_ctx *ctx, const tl_checkpoint *base, const char *key, const char *text)
{
    candidate c = {.base = base, .key = key};
    if (!text || tl_definition_is_inline(text))
        return c;
    c.path = tl_json_own(ctx, json_string_nocheck(text));
    c.dataset = try_to_open(ctx, c.path);
    if (c.dataset && c.dataset->described)
        c.dataset = NULL;
    return c;
}

static void inherit_for_globe(tl_ctx *ctx, tl_recipe *recipe, const tl_checkpoint *base, const json_t *stored)
{
    candidate c = open_candidate(ctx, base, "global", recipe->global);
    if (!c.dataset)
        return;
    c.former = json_object_get(stored, "global");
    c.points = slice(base->graphs->points, base->graphs->n_regional, base->graphs->points.count);
    c.same_place = has_points(ctx, c.dataset, c.points);
    recipe->global = inherit(ctx, &c, tl_definition_variables(ctx, c.former));
}

/* What was done to a base's region alone mended that dataset, and what was done to its globe too defines the
 * model's variables. Only the latter bears on another region. */
static json_t *shared_history(tl_ctx *ctx, const json_t *region, const json_t *globe)
{
    json_t *of_globe = tl_definition_variables(ctx, globe);
    if (!region)
        return of_globe;

    json_t *shared = tl_json_own(ctx, json_object()), *entry;
    const json_t *of_region = tl_definition_variables(ctx, region);
    const char *name;
    json_object_foreach (of_globe, name, entry)
        if (json_equal(entry, json_object_get(of_region, name)))
            json_object_set(shared, name, entry);
    return shared;
}

static void inherit_for_region(tl_ctx *ctx, tl_domain_recipe *domain, const tl_checkpoint *base,
                               const json_t *stored)
{
    candidate c = open_candidate(ctx, base, tl_domain_dataset_key(ctx, domain->name), domain->dataset);
    if (!c.dataset)
        return;

    const tl_vec *middle = &c.dataset->places[c.dataset->n_points / 2];
    const tl_graph *graph = &base->graphs[tl_layout_nearest_graph(base, domain->name, middle)];
    const char *name =
        graph->domain ? graph->domain : json_string_value(json_array_get(tl_domain_names(ctx, stored), 0));
    const json_t *thinning =
        name ? json_object_get(stored, tl_format(ctx, "domains.%s.thinning", name)) : NULL;
    c.former = name ? json_object_get(stored, tl_domain_dataset_key(ctx, name)) : NULL;
    c.thinning = (int)TL_MIN(TL_MAX(json_integer_value(thinning), 1), 1000);
    c.points = slice(graph->points, 0, graph->n_regional);
    c.same_place = has_points(ctx, c.dataset, c.points);

    const json_t *history = c.same_place ? tl_definition_variables(ctx, c.former)
                                         : shared_history(ctx, c.former, json_object_get(stored, "global"));
    domain->dataset = inherit(ctx, &c, history);
}

static bool has_operations(tl_ctx *ctx, const json_t *stored)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)stored, key, value)
        if (tl_datasets_key_length(key) > 0 &&
            tl_definition_find(ctx, value, "rename rescale mask trim_edge thinning area " NUMBER_KEYS))
            return true;
    return false;
}

void tl_inherit_datasets(tl_ctx *ctx, tl_recipe *recipe, const tl_checkpoint *base)
{
    const json_t *stored = base ? tl_json_at(base->description, "recipe") : NULL;
    tl_locate_datasets(ctx, recipe, stored);
    if (!tl_ok(ctx) || !base || !base->config || !has_operations(ctx, stored))
        return;

    if (recipe->global && !json_is_string(json_object_get(stored, "global")))
        inherit_for_globe(ctx, recipe, base, stored);
    for (tl_domain_recipe *domain = recipe->domains; domain < recipe->domains + recipe->n_domains; domain++)
        if (domain->dataset)
            inherit_for_region(ctx, domain, base, stored);
}
