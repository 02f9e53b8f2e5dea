#include "verify/forecast/truth.h"

#include "base/memory.h"
#include "dataset/plausible.h"
#include "job/data_dates.h"
#include "job/datasets.h"
#include "job/locate.h"
#include "job/placement.h"
#include "job/points.h"
#include "parallel/comm.h"

/* The dataset takes the globe's place too, with none of its points, as it does in a limited area. */
static const tl_cutout *region_alone(tl_ctx *ctx, const tl_dataset *dataset, int thinning)
{
    tl_part region = tl_cutout_thin(ctx, dataset, thinning);
    tl_cutout *grid = TL_NEW(ctx, tl_cutout, 1);
    *grid = (tl_cutout){.parts = {[TL_REGION] = region, [TL_GLOBE] = {.dataset = dataset}},
                        .count = region.count,
                        .latitudes = TL_NEW(ctx, double, region.count),
                        .longitudes = TL_NEW(ctx, double, region.count),
                        .lacks_globe = true};
    for (size_t i = 0; i < region.count; i++) {
        grid->latitudes[i] = dataset->latitudes[region.index[i]];
        grid->longitudes[i] = dataset->longitudes[region.index[i]];
    }
    return tl_ok(ctx) ? grid : NULL;
}

/* A job does this for itself. Files are scored on the CPU. */
static void start_threads_and_ranks(tl_ctx *ctx, tl_recipe *recipe)
{
    tl_keep_freed_memory();
    recipe->device = "cpu";
    tl_placement placement = tl_placement_of_recipe(ctx, recipe, false);
    if (tl_comm_own().size > 1)
        tl_comm_connect(ctx, placement);
}

static const tl_cutout *grid_of_datasets(tl_ctx *ctx, tl_recipe *recipe, const tl_dataset *global)
{
    tl_domain_recipe *domain = recipe->domains;
    const tl_dataset *regional = domain->dataset ? tl_datasets_open_regional(ctx, domain) : NULL;
    if (!tl_ok(ctx) || (!global && !regional))
        return NULL;

    if (!global)
        return region_alone(ctx, regional, domain->thinning);
    if (!regional && !tl_points_cover_globe(ctx, global))
        return region_alone(ctx, global, 1);
    return tl_points_new(ctx, domain, global, regional, NULL, false).grid;
}

const tl_cutout *tl_truth_grid(tl_ctx *ctx, const tl_job *reference, tl_recipe *recipe)
{
    const tl_cutout *own = reference ? reference->domains->layout.grid : NULL;
    if (own && (own->parts[TL_REGION].dataset || !recipe->domains->name))
        return own;
    if (recipe->n_domains > 1) {
        tl_fail_usage(ctx, "there are several domains; choose one with --domain");
        return NULL;
    }

    if (reference)
        recipe->global = reference->recipe->global;
    else
        start_threads_and_ranks(ctx, recipe);
    tl_locate_datasets(ctx, recipe, NULL);
    tl_data_dates_admit_all(ctx, recipe);

    if (own)
        return grid_of_datasets(ctx, recipe, own->parts[TL_GLOBE].dataset);
    return grid_of_datasets(ctx, recipe, recipe->global ? tl_datasets_open_global(ctx, recipe) : NULL);
}

static tl_variable variable_of(tl_ctx *ctx, const tl_field *field)
{
    tl_variable variable = {.name = field->name,
                            .role = TL_DIAGNOSTIC,
                            .mul = 1,
                            .mean = field->statistics.mean,
                            .stdev = field->statistics.stdev,
                            .fill = NAN,
                            .meaning = field->meaning};
    if (!*variable.meaning.units)
        variable.meaning.units = tl_plausible_for(ctx, &variable).units;
    return variable;
}

tl_variables tl_truth_variables(tl_ctx *ctx, const tl_cutout *grid)
{
    const tl_dataset *globe = grid->parts[TL_GLOBE].dataset, *region = grid->parts[TL_REGION].dataset;
    tl_variables all = {.items = TL_NEW(ctx, tl_variable, globe->n_fields + (region ? region->n_fields : 0))};
    for (int p = TL_GLOBE; p >= TL_REGION; p--) {
        const tl_dataset *dataset = grid->parts[p].dataset;
        for (size_t f = 0; dataset && f < dataset->n_fields; f++) {
            const tl_field *field = &dataset->fields[f];
            bool is_weather = !field->forcing && !tl_is_static(field->name) && !tl_forcing_named(field->name);
            if (is_weather && tl_variables_find(&all, field->name) < 0)
                all.items[all.count++] = variable_of(ctx, field);
        }
    }
    all.n_outputs = all.count;
    return all;
}

bool tl_truth_has_date(const tl_cutout *grid, int64_t time)
{
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++)
        if (part->dataset && tl_dataset_date(part->dataset, time) < 0)
            return false;
    return true;
}

bool tl_truth_sums_to(const tl_cutout *grid, const tl_variable *variable, int64_t period)
{
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++) {
        int field = part->dataset ? tl_variable_map_find_field(part->dataset, variable) : -1;
        int64_t own = field >= 0 ? part->dataset->fields[field].meaning.period : 0;
        if (own <= 0 || own == period)
            continue;
        if (period % own != 0 || own % TL_MAX(part->dataset->frequency, 1) != 0)
            return false;
    }
    return true;
}
