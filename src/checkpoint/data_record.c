#include "checkpoint/data_record.h"

#include "base/text.h"
#include "checkpoint/anemoi/supporting_arrays.h"

static const char *const part_names[TL_PARTS] = {[TL_REGION] = "region", [TL_GLOBE] = "globe"};

static const char *tensor_name(tl_ctx *ctx, const tl_graph *graph, size_t grid, const char *name)
{
    return tl_format(ctx, "%sdataset.%zu.%s", tl_graph_prefix(ctx, graph), grid, name);
}

/* The container has no float64, so a coordinate is stored as the two words of its bits. */
static tl_to_store coordinates_to_store(const char *name, const double *values, size_t count)
{
    return (tl_to_store){name, TL_I32, 2, {(int64_t)count, 2}, .values = values};
}

/* A mask is stored with 32 points to a word. */
static tl_to_store mask_to_store(tl_ctx *ctx, const char *name, tl_point_mask mask)
{
    int64_t count = tl_divide_up((int64_t)mask.count, 32);
    uint32_t *words = TL_NEW(ctx, uint32_t, (size_t)count);
    for (size_t i = 0; i < mask.count; i++)
        words[i / 32] |= (uint32_t)mask.keep[i] << i % 32;
    return (tl_to_store){name, TL_I32, 1, {count, 1}, .values = words};
}

tl_record_to_store tl_data_record_to_store(tl_ctx *ctx, const tl_graph *graph)
{
    const tl_data_record *record = graph->data;
    tl_record_to_store stored = {.entry = tl_json_own(ctx, json_pack("{s[]}", "grids")),
                                 .tensors = TL_NEW(ctx, tl_to_store, TL_MAX_RECORD_TENSORS)};
    for (int p = 0; p < TL_PARTS; p++)
        if (record->parts[p])
            json_object_set(stored.entry, part_names[p], record->parts[p]);

    for (size_t g = 0; g < record->n_grids; g++) {
        const tl_source_grid *grid = &record->grids[g];
        stored.tensors[stored.count++] =
            coordinates_to_store(tensor_name(ctx, graph, g, "latitudes"), grid->latitudes, grid->count);
        stored.tensors[stored.count++] =
            coordinates_to_store(tensor_name(ctx, graph, g, "longitudes"), grid->longitudes, grid->count);

        json_t *masks = json_object();
        for (const tl_point_mask *mask = grid->masks; mask < grid->masks + grid->n_masks; mask++) {
            stored.tensors[stored.count++] =
                mask_to_store(ctx, tensor_name(ctx, graph, g, mask->name), *mask);
            json_object_set_new(masks, mask->name, json_integer((json_int_t)mask->count));
        }
        json_array_append_new(tl_json_at(stored.entry, "grids"),
                              json_pack("{sI sb so}", "points", (json_int_t)grid->count, "float32",
                                        grid->float32, "masks", masks));
    }
    return stored;
}

/* NULL after an error. */
static const void *read_words(tl_ctx *ctx, const tl_safetensors *file, const char *name, size_t count)
{
    const tl_stored_tensor *stored = tl_safetensors_find(file, name);
    if (!tl_require(ctx, stored && stored->type == TL_I32 && stored->count == count && count > 0,
                    "the tensor %s is missing or has the wrong size", name))
        return NULL;
    return tl_stored_integers(ctx, stored);
}

static tl_source_grid read_grid(tl_ctx *ctx, const tl_safetensors *file, const tl_graph *graph, size_t index,
                                const json_t *entry)
{
    tl_source_grid grid = {.count = (size_t)TL_MAX(tl_json_int(entry, "points", 0), 0),
                           .float32 = json_is_true(tl_json_at(entry, "float32"))};
    grid.latitudes = read_words(ctx, file, tensor_name(ctx, graph, index, "latitudes"), 2 * grid.count);
    grid.longitudes = read_words(ctx, file, tensor_name(ctx, graph, index, "longitudes"), 2 * grid.count);

    const char *name;
    json_t *size;
    json_object_foreach (tl_json_at(entry, "masks"), name, size) {
        int64_t count = TL_MIN(TL_MAX(json_integer_value(size), 0), INT32_MAX);
        const uint32_t *words =
            read_words(ctx, file, tensor_name(ctx, graph, index, name), (size_t)tl_divide_up(count, 32));
        if (!words || grid.n_masks == TL_MAX_POINT_MASKS)
            break;
        bool *keep = TL_NEW(ctx, bool, (size_t)count);
        for (int64_t i = 0; i < count; i++)
            keep[i] = words[i / 32] >> i % 32 & 1;
        grid.masks[grid.n_masks++] = (tl_point_mask){name, (size_t)count, keep};
    }
    return grid;
}

tl_data_record *tl_data_record_read(tl_ctx *ctx, const tl_checkpoint *checkpoint, size_t graph)
{
    if (!checkpoint->file)
        return tl_supporting_arrays_record(ctx, checkpoint);
    const json_t *entry = json_array_get(tl_json_at(checkpoint->description, "datasets"), graph);
    if (!json_is_object(entry))
        return NULL;

    tl_data_record *record = TL_NEW(ctx, tl_data_record, 1);
    for (int p = 0; p < TL_PARTS; p++)
        record->parts[p] = tl_json_at(entry, part_names[p]);

    const json_t *grids = tl_json_at(entry, "grids");
    tl_scope scope = tl_scope_labelled(ctx, checkpoint->path);
    record->n_grids = TL_MIN(json_array_size(grids), TL_MAX_SOURCE_GRIDS);
    for (size_t g = 0; g < record->n_grids; g++)
        record->grids[g] =
            read_grid(ctx, checkpoint->file, &checkpoint->graphs[graph], g, json_array_get(grids, g));
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? record : NULL;
}

tl_data_record *tl_data_record_of_model(tl_ctx *ctx, const tl_checkpoint *base, const tl_graph *graph,
                                        const json_t *may_lack)
{
    const tl_variables *variables = &base->config->variables;
    size_t count = (size_t)variables->count;
    tl_dataset dataset = {.n_fields = count, .fields = TL_NEW(ctx, tl_field, count)};
    bool *used = TL_NEW(ctx, bool, count);
    for (size_t v = 0; v < count; v++) {
        const tl_variable *variable = &variables->items[v];
        if (variable->regional || tl_json_has(may_lack, variable->name))
            tl_fail_usage(ctx,
                          "%s has no record of its datasets, and only they show where %s is masked; give the "
                          "folders that hold them as data.search=[FOLDER,...]",
                          base->path, variable->name);
        used[v] = true;
        dataset.fields[v] = (tl_field){.name = variable->name,
                                       .meaning = variable->meaning,
                                       .statistics = {variable->mean, variable->stdev, NAN, NAN},
                                       .rescaled = true};
    }

    tl_data_record *record = TL_NEW(ctx, tl_data_record, 1);
    record->parts[TL_GLOBE] = tl_record_part(ctx, &dataset, used, true);
    if (graph->n_regional > 0)
        record->parts[TL_REGION] = record->parts[TL_GLOBE];
    return record;
}
