/* The operations of anemoi-datasets that stood between the stored data and the model. tlkit reads the stored
 * data, so it must repeat each of them, show that it makes no difference, or refuse. */
#include "base/text.h"
#include "checkpoint/anemoi/rules.h"

typedef enum {
    UNKNOWN,
    MEMBERS,  /* holds further datasets */
    CUTOUT,   /* holds a region and a globe */
    HARMLESS, /* tlkit matches variables by name and dates by value, and the normaliser has the statistics */
    CROP,     /* leaves out points */
    BORDER,   /* changes which global points a cutout keeps */
    THINNING,
    RENAME,
    RESCALE,
    SAMPLING, /* changes which samples training sees */
    REFUSED   /* changes the values */
} effect;

// clang-format off
static const struct {
    const char *keys;
    effect effect;
} operations[] = {
    {"dataset dataset_config datasets join concat merge", MEMBERS},
    {"cutout", CUTOUT},
    {"select drop reorder start end frequency adjust statistics statistics_tendencies", HARMLESS},
    {"skip_missing_dates expected_access fill_missing_gaps allow_gaps_in_dates", HARMLESS},
    {"min_distance_km method", HARMLESS}, /* read with the cutout and with thinning */
    {"name cache plot axis check_variables_compatibility", HARMLESS},
    {"trim_edge area mask", CROP},
    {"max_distance_km cropping_distance neighbours", BORDER},
    {"thinning", THINNING},
    {"rename", RENAME},
    {"rescale", RESCALE},
    {"set_missing_dates fill_missing_dates extend_start extend_end shuffle trajectory", SAMPLING},
    {"interpolate_frequency interpolate_variables rolling_average complement grids ensemble", REFUSED},
    {"number numbers member members step steps step_start step_end step_frequency", REFUSED},
    {"zip chain x y xy tensors synthetic", REFUSED},
};
// clang-format on

typedef struct {
    tl_ctx *ctx;
    tl_import *import;
    json_t *former_names, *rescaled; /* as in tl_import */
    int regional_thinnings;
} reading;

/* The datasets that an operation acts on. */
typedef struct {
    bool region, globe;
    bool all; /* every stored one, and so whichever the user gives */
} reach;

static void read_dataset(reading *r, const char *where, const json_t *dataset, reach on);

static effect effect_of(const char *key)
{
    for (size_t i = 0; i < TL_COUNT(operations); i++)
        if (tl_among(key, operations[i].keys))
            return operations[i].effect;
    return UNKNOWN;
}

static void refuse(const reading *r, const char *path, const json_t *value, const char *instead)
{
    tl_rule_refuse_value(r->ctx, r->import, TL_BEARS_ON_FORECASTS, path, value, instead);
}

/* Such a model runs on data that has been cut already, and moves to other regions. */
static void note_crop(const reading *r, const char *key, reach on)
{
    tl_graph *graph = r->import->checkpoint->graphs;
    if (on.region)
        graph->region_cut_by = tl_format(r->ctx, "%s", key);
    if (on.globe)
        graph->globe_cut_by = tl_format(r->ctx, "%s", key);
}

static void read_cutout(reading *r, const char *path, const json_t *members)
{
    if (!tl_require(r->ctx, json_array_size(members) == 2,
                    "its %s has %zu datasets, and tlkit cuts one region out of one globe; use such a model",
                    path, json_array_size(members)))
        return;
    read_dataset(r, tl_format(r->ctx, "%s.0", path), json_array_get(members, 0), (reach){.region = true});
    read_dataset(r, tl_format(r->ctx, "%s.1", path), json_array_get(members, 1), (reach){.globe = true});
}

/* tlkit keeps every n-th row and column of a region, once. */
static void read_thinning(reading *r, const json_t *dataset, reach on)
{
    bool every_nth = tl_equal(tl_json_string(dataset, "method", "every-nth"), "every-nth");
    if (every_nth && tl_json_int(dataset, "thinning", 0) == 1)
        return;
    r->regional_thinnings += on.region;
    if (!every_nth || on.globe || r->regional_thinnings > 1)
        note_crop(r, "thinning", on);
}

/* Whether a dataset in the tree of operations that the metadata records has both variables. */
static bool has_both(const json_t *node, const char *one, const char *other)
{
    const json_t *variables = tl_json_at(node, "variables"), *members = tl_json_at(node, "datasets");
    if (tl_json_has(variables, one) && tl_json_has(variables, other))
        return true;
    for (size_t i = 0; i < json_array_size(members); i++)
        if (has_both(json_array_get(members, i), one, other))
            return true;
    return tl_json_at(node, "forward") && has_both(tl_json_at(node, "forward"), one, other);
}

/* A variable is looked for under the model's name, then under its former one. That finds another field if the
 * stored data has both names. */
static void read_rename(reading *r, const char *path, const json_t *names)
{
    const json_t *recorded = tl_import_setting(r->import, r->import->metadata, "dataset");
    if (!json_is_object(names))
        refuse(r, path, names, "a map of names there");

    const char *before;
    json_t *value;
    json_object_foreach ((json_t *)names, before, value) {
        const char *after = json_is_string(value) ? json_string_value(value) : "";
        if (tl_equal(before, after))
            continue;
        bool taken = has_both(tl_json_at(recorded, "specific"), before, after);
        if (taken || !*after || tl_json_has(tl_json_at(recorded, "variables"), before))
            refuse(r, tl_format(r->ctx, "%s.%s", path, before), value,
                   "no rename to or from a name that another of its variables has");
        json_object_set_new(r->former_names, after, json_string(before));
    }
}

static void read_rescale(reading *r, const char *path, const json_t *scales, reach on)
{
    if (!on.all || !json_is_object(scales))
        refuse(r, path, scales, "no rescale of only some of its datasets");

    const char *name;
    json_t *entry;
    json_object_foreach ((json_t *)scales, name, entry) {
        json_t *scale = json_is_array(entry) ? json_array_get(entry, 0) : tl_json_at(entry, "scale"),
               *offset = json_is_array(entry) ? json_array_get(entry, 1) : tl_json_at(entry, "offset");
        if (json_number_value(scale) == 0 || !json_is_number(offset) || json_object_get(r->rescaled, name))
            refuse(r, tl_format(r->ctx, "%s.%s", path, name), entry, "one scale and offset, as numbers");
        else
            json_object_set_new(r->rescaled, name, json_pack("{sO sO}", "scale", scale, "offset", offset));
    }
}

static void read_operation(reading *r, const char *where, const json_t *dataset, const char *key, reach on)
{
    const json_t *value = json_object_get(dataset, key);
    const char *path = tl_format(r->ctx, "%s.%s", where, key);
    switch (effect_of(key)) {
    case MEMBERS:
        read_dataset(r, path, value, on);
        break;
    case CUTOUT:
        read_cutout(r, path, value);
        break;
    case HARMLESS:
        break;
    case CROP:
        note_crop(r, key, on);
        break;
    case BORDER:
        note_crop(r, key, (reach){.globe = true});
        break;
    case THINNING:
        read_thinning(r, dataset, on);
        break;
    case RENAME:
        read_rename(r, path, value);
        break;
    case RESCALE:
        read_rescale(r, path, value, on);
        break;
    case SAMPLING:
        tl_rule_check(r->ctx, r->import, path, value, &(tl_rule){key, TL_OFF}, TL_BEARS_ON_TRAINING);
        break;
    case REFUSED:
        refuse(r, path, value, "that operation off");
        break;
    case UNKNOWN:
        tl_rule_refuse_key(r->ctx, r->import, TL_BEARS_ON_FORECASTS, path);
        break;
    }
}

/* A dataset is a path, a list of datasets to join or to concatenate, or a block of operations. */
static void read_dataset(reading *r, const char *where, const json_t *dataset, reach on)
{
    on.all = on.all && json_array_size(dataset) <= 1;
    for (size_t i = 0; tl_ok(r->ctx) && i < json_array_size(dataset); i++)
        read_dataset(r, tl_format(r->ctx, "%s.%zu", where, i), json_array_get(dataset, i), on);

    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)dataset, key, value)
        if (tl_ok(r->ctx) && !tl_rule_is_empty(value))
            read_operation(r, where, dataset, key, on);
}

static reading read_whole(tl_ctx *ctx, tl_import *import, const char *where, const json_t *dataset)
{
    reading r = {ctx, import, .former_names = tl_json_own(ctx, json_object()),
                 .rescaled = tl_json_own(ctx, json_object())};
    read_dataset(&r, where, dataset, (reach){.region = true, .globe = true, .all = true});
    return r;
}

void tl_import_dataset(tl_ctx *ctx, tl_import *import)
{
    if (!tl_ok(ctx))
        return;
    const json_t *split = tl_import_setting(import, import->config, "dataloader.training"),
                 *arguments = tl_json_at(tl_import_setting(import, import->metadata, "dataset"), "arguments");
    reading configured = read_whole(ctx, import, "dataloader.training", split);

    /* The metadata records what open_dataset() was given, and anemoi-inference goes by that. */
    reading recorded = read_whole(ctx, import, "dataset.arguments.args", tl_json_at(arguments, "args"));
    read_dataset(&recorded, "dataset.arguments.kwargs", tl_json_at(arguments, "kwargs"),
                 (reach){.region = true, .globe = true, .all = true});
    json_object_update(recorded.former_names, configured.former_names);
    json_object_update(recorded.rescaled, configured.rescaled);
    import->former_names = recorded.former_names;
    import->rescaled = recorded.rescaled;

    /* Hydra copies this one into the splits. */
    read_whole(ctx, import, "dataloader.dataset", tl_json_at(import->config, "dataloader.dataset"));
}

void tl_import_stored_variables(tl_ctx *ctx, const tl_import *import, tl_variable *variables, size_t count)
{
    json_t *left = tl_json_own(ctx, json_copy(import->rescaled));
    for (tl_variable *v = variables; v < variables + count; v++) {
        v->former_name = json_string_value(json_object_get(import->former_names, v->name));

        /* Anemoi's outputs would be in other units than the data's, and its rescale may mean either name. */
        const json_t *rescale = json_object_get(left, v->name);
        if (!rescale || v->role != TL_FORCING || v->former_name)
            continue;

        /* The model saw stored * scale + offset. */
        double scale = tl_json_number(rescale, "scale", 1), offset = tl_json_number(rescale, "offset", 0);
        v->add = (float)(v->add + offset * v->mul);
        v->mul = (float)(v->mul * scale);
        v->mean = (v->mean - offset) / scale;
        v->stdev /= fabs(scale);
        json_object_del(left, v->name);
    }
    tl_check(ctx, json_object_size(left) == 0,
             "its dataloader has a rescale of %s, which tlkit reproduces only for forcings that keep their "
             "names; use a model without it",
             json_object_iter_key(json_object_iter(left)));
}
