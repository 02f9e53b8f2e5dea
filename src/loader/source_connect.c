/* Maps a source's datasets to the model's variables, and checks them as wholes. Declared in source.h. */
#include "checks/agreement.h"
#include "checks/scale.h"
#include "loader/source.h"
#include "loader/source_ahead.h"

tl_limits tl_source_limits(tl_ctx *ctx, const tl_source *source, const tl_variable *variable,
                           const tl_field *field, int part)
{
    if (source->policy.any_values)
        return tl_screen_loose_limits(variable);
    return tl_screen_limits(ctx, variable, field, part);
}

/* Returns [variable]. */
static const tl_limits *limits_of_part(tl_ctx *ctx, const tl_source *source, int part)
{
    const tl_variables *variables = source->variables;
    tl_limits *limits = TL_NEW(ctx, tl_limits, (size_t)variables->count);
    for (int v = 0; v < variables->count; v++) {
        int index = source->maps[part][v].field;
        if (index < 0)
            continue;
        const tl_field *field = &tl_source_dataset(source, part)->fields[index];
        limits[v] = tl_source_limits(ctx, source, &variables->items[v], field,
                                     source->grid->lacks_globe ? TL_REGION : part);

        bool gaps_matter = v < variables->n_inputs && source->policy.nan_inputs != TL_FILL_NAN;
        bool imputed = !isnan(variables->items[v].fill);
        limits[v].refuses_nan = gaps_matter && !imputed;
        limits[v].needs_value = gaps_matter && imputed && !field->typical.empty;
    }
    return limits;
}

static bool has_date(const void *source, int part, int64_t time)
{
    return tl_source_has(source, part, time);
}

static tl_screened_fields read_date(tl_ctx *ctx, const void *source, int part, int64_t time, void *scratch)
{
    return tl_source_read_fields(ctx, source, part, time, scratch);
}

static void fetch_ahead(const void *source, int part, int64_t time)
{
    tl_source_part_ahead(source, part, time);
}

static void compare_region_with_globe(tl_ctx *ctx, tl_source *source, tl_variable_map_rules rules)
{
    source->overlap = tl_overlap_new(ctx, source->grid);
    tl_dataset_pair pair = {
        .overlap = source->overlap,
        .variables = source->variables,
        .maps = {[TL_REGION] = source->maps[TL_REGION], [TL_GLOBE] = source->maps[TL_GLOBE]},
        .regional_limits = source->limits[TL_REGION],
        .timestep = source->timestep,
        .reader = source,
        .has = has_date,
        .read = read_date,
        .ahead = fetch_ahead,
        .scratch_bytes = tl_source_scratch_bytes(source)};
    source->usual_distances = tl_agreement_check(ctx, &pair, rules);
}

static void connect_part(tl_ctx *ctx, tl_source *source, int part, tl_variable_map_rules rules)
{
    /* Domains share the maps of their global dataset, which is checked only once. */
    const tl_dataset *dataset = tl_source_dataset(source, part);
    bool is_new = !source->maps[part];
    if (is_new)
        source->maps[part] = tl_variable_maps_new(ctx, dataset, source->variables, rules);
    if (!tl_ok(ctx) || dataset->described)
        return;

    source->limits[part] = limits_of_part(ctx, source, part);
    source->place_hashes[part] = tl_field_summary_place_hashes(ctx, dataset);

    /* The comparison with the globe comes first, since it tells the cause of a fault best. */
    if (part == TL_REGION && rules.globe && !rules.globe->described && !rules.any_statistics)
        compare_region_with_globe(ctx, source, rules);
    rules.global &= !source->grid->lacks_globe;
    if (is_new)
        tl_scale_check(ctx, dataset, source->variables, source->maps[part], rules);
}

/* The rim of a limited area, which takes the globe's place, is read as its region is. */
static void connect_with_rim(tl_ctx *ctx, tl_source *source, tl_variable_map_rules rules)
{
    connect_part(ctx, source, TL_REGION, rules);
    source->maps[TL_GLOBE] = source->maps[TL_REGION];
    source->limits[TL_GLOBE] = source->limits[TL_REGION];
    source->place_hashes[TL_GLOBE] = source->place_hashes[TL_REGION];
}

void tl_source_connect(tl_ctx *ctx, tl_source *source, tl_variable_map_rules rules)
{
    if (!tl_ok(ctx))
        return;
    rules.timestep = source->timestep;
    source->date_log = tl_date_log_new(ctx, tl_source_dataset(source, TL_GLOBE)->n_dates);
    if (tl_source_dataset(source, TL_GLOBE) == tl_source_dataset(source, TL_REGION)) {
        connect_with_rim(ctx, source, rules);
        return;
    }

    rules.global = true;
    connect_part(ctx, source, TL_GLOBE, rules);

    rules.global = false;
    rules.globe = tl_source_dataset(source, TL_GLOBE);
    if (tl_ok(ctx) && tl_source_dataset(source, TL_REGION))
        connect_part(ctx, source, TL_REGION, rules);
}
