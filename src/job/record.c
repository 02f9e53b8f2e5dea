#include "job/record.h"

#include "base/text.h"
#include "dataset/anemoi_store.h"
#include "dataset/definition_cutout.h"
#include "dataset/definition_operations.h"
#include "dataset/open.h"

static tl_source_grid grid_of(const tl_dataset *dataset)
{
    return (tl_source_grid){.count = dataset->n_points,
                            .latitudes = dataset->latitudes,
                            .longitudes =
                                dataset->stored_longitudes ? dataset->stored_longitudes : dataset->longitudes,
                            .float32 = dataset->float32_coordinates};
}

/* Keeps the mask, and those of the grid's points that it keeps. Anemoi has room for one mask of a name. */
static void apply_mask(tl_ctx *ctx, tl_source_grid *grid, const char *name, const bool *keep)
{
    size_t place = 0;
    while (place < grid->n_masks && !tl_equal(grid->masks[place].name, name))
        place++;
    grid->masks[place] = (tl_point_mask){name, grid->count, keep};
    grid->n_masks = TL_MAX(grid->n_masks, place + 1);

    double *latitudes = TL_NEW(ctx, double, grid->count),
           *longitudes = TL_NEW(ctx, double, grid->count);
    size_t kept = 0;
    for (size_t i = 0; i < grid->count; i++) {
        latitudes[kept] = grid->latitudes[i];
        longitudes[kept] = grid->longitudes[i];
        kept += keep[i];
    }
    grid->count = kept;
    grid->latitudes = latitudes;
    grid->longitudes = longitudes;
}

static const char *mask_name(const json_t *operation)
{
    if (tl_json_at(operation, "trim_edge"))
        return "trimedge_mask";
    if (tl_json_at(operation, "thinning"))
        return "thinning_mask";
    return tl_json_at(operation, "area") ? "cropping_mask" : "masking_mask";
}

/* Repeats the definition's operations on points one by one, to see what each keeps. `whole` is the open
 * definition. */
static tl_source_grid trace_grid(tl_ctx *ctx, const json_t *definition, const tl_dataset *whole)
{
    tl_point_history history = tl_definition_points(ctx, definition);
    if (json_array_size(history.operations) == 0)
        return grid_of(whole);

    const json_t *stage = history.leaf;
    const tl_dataset *stored = tl_dataset_open_definition(ctx, stage, (tl_search){0});
    tl_source_grid grid = grid_of(stored ? stored : whole);
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(history.operations); i++) {
        const json_t *operation = json_array_get(history.operations, i);
        stage = tl_definition_under(ctx, stage, operation);
        const tl_dataset *cut = tl_dataset_open_definition(ctx, stage, (tl_search){0});
        if (!cut)
            break;
        bool *keep = TL_NEW(ctx, bool, grid.count);
        tl_record_match(&grid, (tl_point_list){cut->latitudes, cut->longitudes, cut->n_points}, keep);
        apply_mask(ctx, &grid, mask_name(operation), keep);
    }

    /* The first member does not have all the points where a definition puts grids side by side. */
    return grid.count == whole->n_points ? grid : grid_of(whole);
}

static bool has_mask(const tl_source_grid *grid, const char *name)
{
    for (size_t m = 0; m < grid->n_masks; m++)
        if (tl_equal(grid->masks[m].name, name))
            return true;
    return false;
}

static void add_regions(tl_ctx *ctx, tl_data_record *record, const json_t *definition,
                        const tl_domain *domain)
{
    const tl_part *region = &domain->layout.grid->parts[TL_REGION];
    const json_t *nested = tl_cutout_members_of(ctx, definition).members;
    tl_check(ctx, json_array_size(nested) < TL_MAX_SOURCE_GRIDS, "the cutout has over %d regions",
             TL_MAX_SOURCE_GRIDS - 1);
    for (size_t m = 0; tl_ok(ctx) && m < json_array_size(nested); m++) {
        const tl_dataset *member = tl_dataset_open_definition(ctx, json_array_get(nested, m), (tl_search){0});
        if (member)
            record->grids[record->n_grids++] = trace_grid(ctx, json_array_get(nested, m), member);
    }
    if (nested)
        return;

    /* A region always has a thinning mask, so that one config of anemoi-inference serves all exports. */
    tl_source_grid *grid = &record->grids[record->n_grids++];
    *grid = trace_grid(ctx, definition, region->dataset);
    bool *keep = TL_NEW(ctx, bool, grid->count);
    tl_part thinned =
        domain->recipe->rim > 0 ? *region : tl_cutout_thin(ctx, region->dataset, domain->recipe->thinning);
    for (size_t i = 0; i < thinned.count; i++)
        keep[thinned.index[i]] = true;
    if (thinned.count < grid->count || !has_mask(grid, "thinning_mask"))
        apply_mask(ctx, grid, "thinning_mask", keep);
}

static json_t *note_other_kind(tl_ctx *ctx, const char *key, const char *leaf, void *is_anemoi)
{
    if (!tl_among(key, "mask cache") && !tl_anemoi_store_recognises(ctx, leaf))
        *(bool *)is_anemoi = false;
    return NULL;
}

static json_t *part_of(tl_ctx *ctx, const json_t *definition, const tl_dataset *dataset,
                       const tl_variables *variables)
{
    bool *used = TL_NEW(ctx, bool, dataset->n_fields);
    for (int v = 0; v < variables->count; v++) {
        int field = tl_variable_map_find_field(dataset, &variables->items[v]);
        if (field >= 0)
            used[field] = true;
    }

    bool is_anemoi = true;
    tl_definition_replace(ctx, definition, note_other_kind, &is_anemoi);
    return tl_record_part(ctx, dataset, used, is_anemoi);
}

const json_t *tl_job_definition(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, int part)
{
    const char *text =
        part == TL_GLOBE && domain->recipe->rim == 0 ? job->recipe->global : domain->recipe->dataset;
    return text && domain->layout.grid->parts[part].dataset ? tl_definition_parse(ctx, text) : NULL;
}

tl_data_record *tl_job_record(tl_ctx *ctx, const tl_job *job, const tl_domain *domain)
{
    tl_data_record *record = TL_NEW(ctx, tl_data_record, 1);
    for (int p = 0; tl_ok(ctx) && p < TL_PARTS; p++) {
        const tl_part *part = &domain->layout.grid->parts[p];
        const json_t *definition = tl_job_definition(ctx, job, domain, p);
        if (!definition)
            continue;

        record->parts[p] = part_of(ctx, definition, part->dataset, domain->source.variables);
        if (p == TL_REGION)
            add_regions(ctx, record, definition, domain);
        else
            record->grids[record->n_grids++] = trace_grid(ctx, definition, part->dataset);
    }
    return tl_ok(ctx) ? record : NULL;
}

void tl_job_keep_records(tl_ctx *ctx, const tl_job *job)
{
    for (size_t d = 0; d < job->n_domains; d++)
        job->domains[d].layout.graph->data =
            job->rank == 0 ? tl_job_record(ctx, job, &job->domains[d]) : NULL;
}
