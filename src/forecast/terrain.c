#include "forecast/terrain.h"

#include "base/text.h"
#include "dataset/variable_map.h"

/* The factor from the field's present units to metres, or to a fraction of land. */
static double scale_of(tl_ctx *ctx, const tl_field *field, bool is_height)
{
    const char *units = field->meaning.units;
    if (!*units)
        units = tl_usual_units(field->name);

    tl_conversion to = TL_SAME_UNITS;
    bool converts = tl_units_convert(ctx, units, is_height ? "m" : "1", is_height ? "z" : "", &to);
    return converts ? to.scale : 1;
}

/* `name` is z or lsm. */
static float *read_field(tl_ctx *ctx, const tl_cutout *grid, const char *name, tl_terrain_reader *read)
{
    float *values = TL_NEW(ctx, float, grid->count), *to = values;
    bool has_any = false;
    for (const tl_part *part = grid->parts; tl_ok(ctx) && part < grid->parts + TL_PARTS; part++) {
        if (part->count == 0)
            continue;
        const tl_dataset *dataset = part->dataset;
        int field = tl_variable_map_find_field(dataset, &(tl_variable){.name = name});

        tl_scope scope = tl_scope_open(ctx);
        float *stored = TL_NEW(ctx, float, dataset->n_points);
        bool found = field >= 0 && read(ctx, dataset, field, stored);
        double scale = found ? scale_of(ctx, &dataset->fields[field], tl_equal(name, "z")) : NAN;
        for (size_t i = 0; i < part->count; i++)
            *to++ = (float)(stored[part->index[i]] * scale);
        has_any |= found;
        tl_scope_close(ctx, scope);
    }
    return has_any ? values : NULL;
}

tl_terrain tl_terrain_read(tl_ctx *ctx, const tl_cutout *grid, tl_terrain_reader *read)
{
    return (tl_terrain){.metres = read_field(ctx, grid, "z", read),
                        .land = read_field(ctx, grid, "lsm", read)};
}

static bool read_latest_date(tl_ctx *ctx, const tl_dataset *dataset, int field, float *values)
{
    size_t end = dataset->n_dates;
    while (end > 0 && dataset->missing[end - 1])
        end--;
    if (end == 0)
        return false;

    size_t stretches = tl_stretches(dataset->n_points);
    bool *wanted = TL_NEW(ctx, bool, dataset->n_fields * stretches);
    memset(wanted + (size_t)field * stretches, true, stretches);
    float *all = TL_NEW(ctx, float, dataset->n_fields * dataset->n_points);
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
    tl_dataset_read_wanted(ctx, dataset, end - 1, wanted, all, scratch);
    memcpy(values, all + (size_t)field * dataset->n_points, dataset->n_points * sizeof *values);
    return true;
}

tl_terrain tl_terrain_of_grid(tl_ctx *ctx, const tl_cutout *grid)
{
    return tl_terrain_read(ctx, grid, read_latest_date);
}
