#include "checkpoint/anemoi/supporting_arrays.h"

#include "base/date.h"
#include "base/text.h"
#include "formats/torch_file.h"

/* An inference checkpoint has its arrays as entries of the archive, and a training checkpoint in its pickle.
 */
typedef struct {
    tl_torch_file *file;
    const json_t *paths; /* by name */
    const tl_py *pickled;
} array_store;

/* Since 2026 there is one more level, with the dataset's name. */
static const json_t *of_the_dataset(const json_t *section, const char *telling_key)
{
    bool is_nested = !tl_json_at(section, telling_key) && json_object_size(section) == 1;
    return is_nested ? json_object_iter_value(json_object_iter((json_t *)section)) : section;
}

static const tl_py *pickled_of_the_dataset(const tl_py *section, const char *telling_key)
{
    return !tl_py_get(section, telling_key) && tl_py_pairs(section) == 1
               ? tl_py_item(tl_py_fields(section), 1)
               : section;
}

typedef struct {
    const double *values;
    size_t count; /* 0 if there is no such array */
    bool float32;
} vector;

static vector pickled_array(tl_ctx *ctx, const tl_py *object)
{
    /* An array's state has its dtype in the third place. */
    const tl_py *dtype = object ? tl_py_call(tl_py_item(object->state, 2), "dtype") : NULL;
    vector array = {.float32 = tl_equal(tl_py_text(tl_py_item(dtype, 0), ""), "f4")};
    array.values = tl_py_numbers(ctx, object, &array.count);
    return array;
}

static vector array_named(tl_ctx *ctx, array_store store, const char *name)
{
    if (store.pickled)
        return pickled_array(ctx, tl_py_get(store.pickled, name));

    const json_t *entry = json_object_get(store.paths, name);
    const char *path = strstr(tl_json_string(entry, "path", ""), "anemoi-metadata/");
    tl_dtype type = tl_dtype_of_numpy(tl_json_string(entry, "dtype", ""));
    if (!path || type == TL_NO_NUMBER)
        return (vector){0};

    tl_bytes bytes = tl_torch_entry(ctx, store.file, path);
    size_t count = bytes.size / tl_dtype_size(type);
    double *values = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++)
        values[i] = tl_dtype_read(bytes.data, type, i);
    return (vector){values, count, type == TL_F32};
}

/* The grid whose arrays have names that start with the prefix. It has no points if there is none. */
static tl_source_grid grid_under(tl_ctx *ctx, array_store store, const char *prefix)
{
    static const char *const masks[] = {"masking_mask", "trimedge_mask", "thinning_mask", "cropping_mask"};
    vector latitudes = array_named(ctx, store, tl_format(ctx, "%slatitudes", prefix)),
           longitudes = array_named(ctx, store, tl_format(ctx, "%slongitudes", prefix));
    if (latitudes.count != longitudes.count)
        return (tl_source_grid){0};

    tl_source_grid grid = {.count = latitudes.count,
                           .latitudes = latitudes.values,
                           .longitudes = longitudes.values,
                           .float32 = latitudes.float32};
    for (size_t m = 0; m < TL_COUNT(masks); m++) {
        vector mask = array_named(ctx, store, tl_format(ctx, "%s%s", prefix, masks[m]));
        bool *keep = TL_NEW(ctx, bool, mask.count);
        for (size_t i = 0; i < mask.count; i++)
            keep[i] = mask.values[i] != 0;
        if (mask.count > 0)
            grid.masks[grid.n_masks++] = (tl_point_mask){masks[m], mask.count, keep};
    }
    return grid;
}

/* Anemoi also lists the members of a member among its sources, so each mask of the cutout takes the next
 * source that has its size. */
static void read_cutout_grids(tl_ctx *ctx, array_store store, const json_t *sources, tl_data_record *record)
{
    size_t source = 0;
    for (bool is_globe = false; !is_globe && record->n_grids < TL_MAX_SOURCE_GRIDS;) {
        size_t count = array_named(ctx, store, tl_format(ctx, "lam_%zu/cutout_mask", record->n_grids)).count;
        is_globe = count == 0;
        if (is_globe)
            count = array_named(ctx, store, "global/cutout_mask").count;

        tl_source_grid grid = {0};
        for (; grid.count != count && source < TL_MAX(json_array_size(sources), TL_MAX_SOURCE_GRIDS);
             source++) {
            const char *name = tl_json_string(json_array_get(sources, source), "name", NULL);
            grid = grid_under(ctx, store,
                              name ? tl_format(ctx, "%s/", name) : tl_format(ctx, "source%zu/", source));
        }
        if (count == 0 || grid.count != count) {
            record->n_grids = 0;
            return;
        }
        record->grids[record->n_grids++] = grid;
    }
}

/* The dates are those below the training split, and the request is that of the first stored dataset. */
static void describe_whole(tl_ctx *ctx, const json_t *recorded, tl_dataset *dataset, json_t *attributes)
{
    const json_t *node = tl_json_at(recorded, "specific");
    while (tl_json_at(node, "forward"))
        node = tl_json_at(node, "forward");

    tl_period first, last;
    dataset->frequency = tl_duration_parse(tl_json_string(recorded, "frequency", ""));
    if (tl_date_parse(tl_json_string(node, "start_date", ""), &first) &&
        tl_date_parse(tl_json_string(node, "end_date", ""), &last) && dataset->frequency > 0 &&
        last.first >= first.first) {
        dataset->n_dates = (size_t)TL_MIN((last.first - first.first) / dataset->frequency + 1, 1 << 24);
        dataset->dates = TL_NEW(ctx, int64_t, dataset->n_dates);
        dataset->dates[0] = first.first;
        dataset->dates[dataset->n_dates - 1] = last.first;
    }

    while (tl_json_at(node, "forward") || json_array_size(tl_json_at(node, "datasets")) > 0)
        node = tl_json_at(node, "forward") ? tl_json_at(node, "forward")
                                           : json_array_get(tl_json_at(node, "datasets"), 0);
    json_t *request = tl_json_at(node, "attrs.data_request");
    json_object_update_new(attributes, json_pack("{sO*}", "data_request",
                                                 request ? request : tl_json_at(recorded, "data_request")));
}

static json_t *part_of(tl_ctx *ctx, const json_t *recorded, const tl_py *statistics,
                       const tl_variables *variables)
{
    const json_t *names = tl_json_at(recorded, "variables");
    size_t count = json_array_size(names);
    json_t *attributes = tl_json_own(ctx, json_copy((json_t *)recorded));
    tl_dataset dataset = {
        .attributes = attributes, .n_fields = count, .fields = TL_NEW(ctx, tl_field, count)};
    describe_whole(ctx, recorded, &dataset, attributes);

    static const char *const keys[] = {"mean", "stdev", "minimum", "maximum"};
    const double *values[TL_COUNT(keys)];
    for (size_t k = 0; k < TL_COUNT(keys); k++)
        values[k] = tl_py_vector(ctx, tl_py_get(statistics, keys[k]), count);

    bool *used = TL_NEW(ctx, bool, count);
    for (size_t f = 0; f < count; f++) {
        const char *name = json_string_value(json_array_get(names, f));
        int v = name ? tl_variables_find(variables, name) : -1;
        used[f] = v >= 0;
        if (!used[f])
            continue;

        tl_field *field = &dataset.fields[f];
        *field = tl_field_named(attributes, name);
        field->meaning.units = variables->items[v].meaning.units;
        field->rescaled = true; /* these are the values that the model saw, so nothing may convert them */
        field->statistics = TL_NO_STATISTICS;
        if (values[0] && values[1] && values[2] && values[3])
            field->statistics = (tl_statistics){values[0][f], values[1][f], values[2][f], values[3][f]};
    }
    return tl_record_part(ctx, &dataset, used, true);
}

tl_data_record *tl_supporting_arrays_record(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    tl_torch_file *file = tl_torch_open(ctx, checkpoint->path);
    if (!tl_ok(ctx))
        return NULL;
    const tl_py *training = tl_py_get(tl_torch_root(file), "hyper_parameters");
    const json_t *metadata =
        training ? tl_py_json(ctx, tl_py_get(training, "metadata")) : tl_torch_metadata(ctx, file);
    const json_t *recorded = of_the_dataset(tl_json_at(metadata, "dataset"), "variables");
    array_store store = {
        .file = file,
        .paths = of_the_dataset(tl_json_at(metadata, "supporting_arrays_paths"), "latitudes"),
        .pickled = pickled_of_the_dataset(tl_py_get(training, "supporting_arrays"), "latitudes")};

    tl_data_record *record = TL_NEW(ctx, tl_data_record, 1);
    const tl_py *statistics =
        pickled_of_the_dataset(tl_py_get(training ? training : tl_torch_root(file), "statistics"), "mean");
    record->parts[TL_GLOBE] = part_of(ctx, recorded, statistics, &checkpoint->config->variables);
    if (checkpoint->graphs->n_regional > 0) {
        record->parts[TL_REGION] = record->parts[TL_GLOBE];
        read_cutout_grids(ctx, store, tl_json_at(recorded, "sources"), record);
    } else {
        record->grids[0] = grid_under(ctx, store, "");
        record->n_grids = record->grids[0].count > 0;
    }
    return tl_ok(ctx) ? record : NULL;
}
