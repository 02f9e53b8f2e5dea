#include "dataset/views/evaluate.h"

#include "base/lists.h"
#include "base/text.h"
#include "dataset/views/combine.h"
#include "dataset/views/operations.h"
#include "dataset/views/reader.h"

typedef struct {
    const char *path;
    const tl_view *view;
} opened_leaf;

typedef struct {
    tl_leaf_opener *open_leaf;
    opened_leaf *leaves;
    size_t n_leaves, capacity;
    const json_t *compatibility; /* the innermost check_variables_compatibility */
} evaluator;

/* The keys that name a mapping's datasets. */
typedef struct {
    const char *key;
    const char *options; /* the keys that go with it */
    const tl_view *(*combine)(tl_ctx *ctx, const tl_combination *c);
    int axis; /* what the option `axis` has to be */
} source;

static const source sources[] = {
    {"dataset", "", tl_combine_list, 0},
    {"datasets", "", tl_combine_list, 0},
    {"join", "adjust", tl_combine_join, 0},
    {"concat", "adjust fill_missing_gaps", tl_combine_concat, 0},
    {"merge", "adjust allow_gaps_in_dates", tl_combine_merge, 0},
    {"ensemble", "adjust axis", tl_combine_ensemble, 2},
    {"grids", "adjust axis", tl_combine_grids, 3},
    {"cutout", "adjust axis min_distance_km max_distance_km cropping_distance neighbours cache plot",
     tl_combine_cutout, 3},
};

#define MEMBER_KEYS "number numbers member members"

static const char operation_keys[] =
    "start end frequency select drop reorder rename rescale statistics statistics_tendencies mask trim_edge "
    "thinning method area " MEMBER_KEYS " set_missing_dates name check_variables_compatibility";

/* Keys */

/* What Anemoi has, and tlkit does not. */
static const struct {
    const char *keys, *remedy;
} unsupported[] = {
    {"skip_missing_dates expected_access", "remove it, since tlkit skips samples with missing dates anyway"},
    {"shuffle", "remove it, since tlkit shuffles its samples anyway"},
    {"interpolate_frequency interpolate_variables max_distance fill_missing_dates rolling_average "
     "extend_start "
     "extend_end complement source what interpolation synthetic",
     "write the dataset out with save_dataset of anemoi-datasets, and give that store"},
    {"xy x y zip chain tensors step steps step_start step_end step_frequency base_start base_end "
     "base_frequency "
     "set_missing_base_dates",
     "give one gridded dataset of analyses"},
};

static const char *nearest_key(tl_ctx *ctx, const char *key, const char *options)
{
    tl_words known = tl_split(ctx, tl_format(ctx, "%s %s", options, operation_keys), " ");
    const char *nearest = known.items[0];
    for (size_t i = 0; i < known.count + TL_COUNT(sources); i++) {
        const char *other = i < known.count ? known.items[i] : sources[i - known.count].key;
        if (tl_edit_distance(key, other) < tl_edit_distance(key, nearest))
            nearest = other;
    }
    return tl_edit_distance(key, nearest) <= 2 ? nearest : NULL;
}

static void refuse_key(tl_ctx *ctx, const char *key, const char *options)
{
    for (size_t i = 0; i < TL_COUNT(unsupported); i++)
        if (tl_among(key, unsupported[i].keys))
            tl_fail(ctx, "the dataset's definition has %s, which tlkit does not support; %s", key,
                    unsupported[i].remedy);
    for (size_t s = 0; s < TL_COUNT(sources); s++)
        if (tl_among(key, sources[s].options))
            tl_fail_usage(ctx, "%s is an option of a combination such as %s; move it beside that key", key,
                          sources[s].key);

    const char *nearest = nearest_key(ctx, key, options);
    if (nearest)
        tl_fail_usage(ctx, "'%.100s' is no key of a dataset's definition; did you mean %s?", key, nearest);
    tl_fail_usage(ctx, "'%.100s' is no key of a dataset's definition; it may have: %s", key, operation_keys);
}

static bool is_switched_off(const json_t *mapping, const char *key)
{
    const char *flag = tl_equal(key, "expected_access") ? "skip_missing_dates" : key;
    return tl_among(flag, "shuffle skip_missing_dates") && json_is_false(json_object_get(mapping, flag));
}

/* Checks all keys of the mapping. Returns NULL after an error. */
static const source *source_of(tl_ctx *ctx, const json_t *mapping)
{
    const source *found = NULL;
    for (const source *s = sources; s < sources + TL_COUNT(sources); s++) {
        if (!json_object_get(mapping, s->key))
            continue;
        if (found)
            tl_fail_usage(ctx, "a dataset's definition has both %s and %s; nest one in the other", found->key,
                          s->key);
        found = s;
    }

    const char *key, *options = found ? found->options : "";
    json_t *value;
    json_object_foreach ((json_t *)mapping, key, value) {
        bool known = (found && tl_equal(key, found->key)) || tl_among(key, options) ||
                     tl_among(key, operation_keys) || is_switched_off(mapping, key);
        if (tl_ok(ctx) && !known)
            refuse_key(ctx, key, options);
    }
    if (!found) {
        tl_fail_usage(ctx, "a dataset's definition names no dataset; add dataset, join, concat or cutout");
        return NULL;
    }

    const json_t *axis = json_object_get(mapping, "axis");
    tl_check(ctx, !axis || json_integer_value(axis) == found->axis,
             "%s works only along axis %d; remove axis", found->key, found->axis);
    return tl_ok(ctx) ? found : NULL;
}

/* Operations */

static const tl_view *evaluate(tl_ctx *ctx, evaluator *e, const json_t *definition);

/* `number` counts from 1, and `member` from 0. The members keep their order. */
static const tl_view *choose_members(tl_ctx *ctx, const tl_view *view, const json_t *mapping)
{
    json_int_t n_members = (json_int_t)view->dataset.n_members;
    bool *keep = TL_NEW(ctx, bool, view->dataset.n_members), chooses = false;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)mapping, key, value) {
        if (!tl_among(key, MEMBER_KEYS) || view->dataset.described)
            continue;
        chooses = true;
        json_int_t first = tl_after(key, "number") ? 1 : 0;
        const json_t *list = tl_view_as_list(ctx, value);
        for (size_t i = 0; i < TL_MAX(json_array_size(list), 1); i++) {
            const json_t *entry = json_array_get(list, i);
            json_int_t member = json_is_integer(entry) ? json_integer_value(entry) : -1;
            if (tl_require(ctx, member >= first && member < first + n_members,
                           "%s must be from %lld to %lld, since %s has %lld members", key, first,
                           first + n_members - 1, view->dataset.path, n_members))
                keep[member - first] = true;
        }
    }
    return chooses ? tl_view_keep(ctx, view, TL_MEMBER_AXIS, keep) : view;
}

/* Anemoi's other methods are for observations. On a grid it takes every nth row and column, whichever is
 * named.
 */
static void check_method(tl_ctx *ctx, const json_t *mapping)
{
    const char *method = tl_json_string(mapping, "method", "?");
    if (!json_object_get(mapping, "method") || tl_equal(method, "every-nth"))
        return;
    if (tl_require(ctx, tl_among(method, "distance-based grid random"),
                   "method is %.100s, which is no method of thinning; give every-nth", method))
        tl_note(ctx,
                "warning     thinning keeps every nth row and column, as Anemoi does on a grid, although "
                "its method is %s",
                method);
}

/* In the order in which Anemoi applies them, after start and end. The value of a key is either an argument or
 * another dataset. */
static const struct {
    const char *key;
    const tl_view *(*with_argument)(tl_ctx *ctx, const tl_view *view, const json_t *argument);
    const tl_view *(*with_dataset)(tl_ctx *ctx, const tl_view *view, const tl_view *other);
} operations[] = {
    {"frequency", tl_view_frequency, NULL},
    {"select", tl_view_select, NULL},
    {"drop", tl_view_drop, NULL},
    {"reorder", tl_view_reorder, NULL},
    {"rename", tl_view_rename, NULL},
    {"rescale", tl_view_rescale, NULL},
    {"statistics", NULL, tl_view_statistics},
    {"statistics_tendencies", NULL, tl_view_tendencies},
    {"mask", tl_view_mask, NULL},
    {"trim_edge", tl_view_trim_edge, NULL},
    {"thinning", tl_view_thinning, NULL},
    {"area", tl_view_area, tl_view_area_of},
    {"set_missing_dates", tl_view_set_missing_dates, NULL},
};

static const tl_view *apply_operations(tl_ctx *ctx, evaluator *e, const tl_view *view, const json_t *mapping)
{
    check_method(ctx, mapping);
    view = tl_view_between(ctx, view, json_object_get(mapping, "start"), json_object_get(mapping, "end"));
    for (size_t i = 0; tl_ok(ctx) && i < TL_COUNT(operations); i++) {
        const json_t *value = json_object_get(mapping, operations[i].key);
        if (!value)
            continue;
        if (operations[i].with_argument && (!operations[i].with_dataset || json_is_array(value))) {
            view = operations[i].with_argument(ctx, view, value);
        } else {
            const tl_view *other = evaluate(ctx, e, value);
            view = other ? operations[i].with_dataset(ctx, view, other) : NULL;
        }
    }
    return view && tl_ok(ctx) ? choose_members(ctx, view, mapping) : NULL;
}

/* Datasets */

static const tl_view *evaluate_leaf(tl_ctx *ctx, evaluator *e, const char *path)
{
    for (size_t i = 0; i < e->n_leaves; i++)
        if (tl_equal(e->leaves[i].path, path))
            return e->leaves[i].view;

    const tl_view *view = tl_view_of(ctx, e->open_leaf(ctx, path));
    e->leaves = tl_make_room(ctx, e->leaves, &e->capacity, e->n_leaves, sizeof *e->leaves);
    e->leaves[e->n_leaves++] = (opened_leaf){.path = path, .view = view};
    return view;
}

/* `mapping` has the options, and may be NULL. */
static const tl_view *evaluate_parts(tl_ctx *ctx, evaluator *e, const source *s, const json_t *list,
                                     const json_t *mapping)
{
    tl_combination c = {.key = s->combine == tl_combine_list ? "list" : s->key,
                        .parts = TL_NEW(ctx, const tl_view *, json_array_size(list)),
                        .count = json_array_size(list),
                        .options = mapping,
                        .compatibility = e->compatibility};
    tl_check(ctx, c.count > 0, "%s lists no dataset; give at least one", s->key);
    for (size_t p = 0; tl_ok(ctx) && p < c.count; p++)
        c.parts[p] = evaluate(ctx, e, json_array_get(list, p));
    if (!tl_ok(ctx))
        return NULL;
    if (c.count == 1 && s->combine != tl_combine_cutout)
        return c.parts[0];

    tl_parts_adjust(ctx, &c);
    return tl_ok(ctx) ? s->combine(ctx, &c) : NULL;
}

static const tl_view *evaluate_mapping(tl_ctx *ctx, evaluator *e, const json_t *mapping)
{
    const source *s = source_of(ctx, mapping);
    if (!s)
        return NULL;

    const json_t *outer = e->compatibility, *own = json_object_get(mapping, "check_variables_compatibility");
    e->compatibility = own ? own : outer;
    const tl_view *view =
        evaluate_parts(ctx, e, s, tl_view_as_list(ctx, json_object_get(mapping, s->key)), mapping);
    view = view && tl_ok(ctx) ? apply_operations(ctx, e, view, mapping) : NULL;
    e->compatibility = outer;
    return view;
}

/* Returns NULL after an error. */
static const tl_view *evaluate(tl_ctx *ctx, evaluator *e, const json_t *definition)
{
    const tl_view *view = NULL;
    if (json_is_string(definition))
        view = evaluate_leaf(ctx, e, json_string_value(definition));
    else if (json_is_array(definition))
        view = evaluate_parts(ctx, e, &sources[0], definition, NULL);
    else if (json_is_object(definition))
        view = evaluate_mapping(ctx, e, definition);
    else
        tl_fail_usage(ctx, "%.100s is no dataset; give a path or a name in quotes, a list or a mapping",
                      tl_json_text(ctx, definition, 0));
    return tl_ok(ctx) ? view : NULL;
}

tl_dataset *tl_view_evaluate(tl_ctx *ctx, const json_t *definition, tl_leaf_opener *open_leaf)
{
    evaluator e = {.open_leaf = open_leaf};
    const tl_view *view = tl_ok(ctx) ? evaluate(ctx, &e, definition) : NULL;
    if (!view ||
        !tl_require(ctx,
                    (double)view->dataset.n_fields * (double)view->dataset.n_points <= TL_MAX_DATE_VALUES,
                    "%s has dates over 64 GiB; select fewer variables", view->dataset.path))
        return NULL;
    return tl_view_dataset(ctx, view, definition);
}
