#include "stations/sampler.h"

#include "stations/numbers.h"

const char *const tl_interpolation_names[TL_INTERPOLATIONS] = {
    [TL_BILINEAR] = "bilinear", [TL_NEAREST_POINT] = "nearest", [TL_NEAREST_LAND] = "nearest-land"};

/* Of the standard atmosphere, in K per metre. */
static const double standard_lapse_rate = 0.0065;

tl_sampler_method tl_sampler_method_of(tl_ctx *ctx, tl_station_options options)
{
    tl_sampler_method method = {.interpolation = TL_BILINEAR, .lapse_rate = standard_lapse_rate};
    if (options.interpolation) {
        while (method.interpolation < TL_INTERPOLATIONS &&
               !tl_equal(options.interpolation, tl_interpolation_names[method.interpolation]))
            method.interpolation++;
        if (method.interpolation == TL_INTERPOLATIONS)
            tl_fail_usage(ctx, "--interpolation is '%s'; give bilinear, nearest or nearest-land",
                          options.interpolation);
    }

    if (options.lapse_rate) {
        double per_km;
        tl_number_parse(options.lapse_rate, 0, &per_km);
        if (!(per_km == 0 || (per_km >= 0.1 && per_km <= 20)))
            tl_fail_usage(ctx,
                          "--lapse-rate is '%s'; give the cooling in K per km, such as 6.5, or 0 for none",
                          options.lapse_rate);
        method.lapse_rate = per_km / 1000;
    }
    return method;
}

/* The points of a grid that are forecast. */
typedef struct {
    tl_vec *places;
    int32_t *index; /* [place], in the grid */
    const tl_kdtree *tree;
} usable_points;

static usable_points usable_points_of(tl_ctx *ctx, const tl_cutout *grid)
{
    usable_points usable = {.places = TL_NEW(ctx, tl_vec, grid->count),
                            .index = TL_NEW(ctx, int32_t, grid->count)};
    size_t point = 0, count = 0;
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++) {
        for (size_t i = 0; i < part->count; i++, point++) {
            usable.places[count] = part->places[i];
            usable.index[count] = (int32_t)point;
            count += tl_cutout_forecasts(grid, point);
        }
    }
    usable.tree = tl_kdtree_new(ctx, usable.places, count);
    return usable;
}

/* The nearest point that is mostly land, among those that are no farther than the cell is across. Without
 * one, or without a mask, it is the nearest of all. */
static int32_t nearest_point(const usable_points *usable, const tl_bilinear *cell, tl_vec place,
                             const float *land)
{
    double across = 0;
    for (int a = 0; a < cell->count; a++)
        for (int b = 0; b < a; b++)
            across = fmax(across, tl_chord(usable->places[cell->index[a]], usable->places[cell->index[b]]));

    tl_neighbour near[32];
    size_t count = tl_kdtree_nearest(usable->tree, place, TL_COUNT(near), INFINITY, near);
    /* A place on a point or on a side has fewer corners, so the ring around it gives the cell's size. */
    if (cell->count < 4)
        across = near[TL_MIN(count, 9) - 1].chord;
    for (size_t n = 0; land && n < count && near[n].chord <= across; n++)
        if (land[usable->index[near[n].index]] >= 0.5F)
            return near[n].index;
    return near[0].index;
}

tl_sampler tl_sampler_new(tl_ctx *ctx, tl_sampler_method method, const tl_sites *sites, const tl_cutout *grid,
                          const float *metres, const float *land)
{
    tl_sampler sampler = {.method = method,
                          .sites = sites,
                          .cells = TL_NEW(ctx, tl_bilinear, sites->count),
                          .ground = TL_NEW(ctx, float, sites->count)};
    tl_check(ctx, land || method.interpolation != TL_NEAREST_LAND,
             "it has no land-sea mask, lsm, for nearest-land; give --interpolation nearest or bilinear");

    tl_scope scope = tl_scope_open(ctx);
    usable_points usable = usable_points_of(ctx, grid);
    for (size_t s = 0; tl_ok(ctx) && s < sites->count; s++) {
        tl_vec place = tl_site_place(&sites->items[s]);
        tl_bilinear cell = tl_bilinear_at(usable.tree, usable.places, place);
        if (cell.count > 0 && method.interpolation != TL_BILINEAR) {
            const float *mask = method.interpolation == TL_NEAREST_LAND ? land : NULL;
            cell = (tl_bilinear){
                .count = 1, .index = {nearest_point(&usable, &cell, place, mask)}, .weight = {1}};
        }

        for (int c = 0; c < cell.count; c++)
            cell.index[c] = usable.index[cell.index[c]];
        sampler.cells[s] = cell;
        sampler.ground[s] = metres ? tl_bilinear_apply(&cell, metres) : NAN;
    }
    tl_scope_close(ctx, scope);
    return sampler;
}

void tl_sampler_interpolate(const tl_sampler *sampler, const float *field, float *values)
{
    for (size_t s = 0; s < sampler->sites->count; s++)
        values[s] = tl_bilinear_apply(&sampler->cells[s], field);
}

void tl_sampler_correct(const tl_sampler *sampler, const tl_station_parameter *parameter,
                        const float *temperatures, float *values)
{
    const double gravity = 9.80665, gas_constant = 287.05, standard_temperature = 288.15;
    if (!parameter || parameter->correction == TL_UNCORRECTED)
        return;

    for (size_t s = 0; s < sampler->sites->count; s++) {
        double ground = sampler->ground[s], rise = sampler->sites->items[s].elevation - ground;
        if (parameter->correction == TL_BY_LAPSE_RATE) {
            values[s] = isnan(rise) ? values[s] : (float)(values[s] - sampler->method.lapse_rate * rise);
            continue;
        }

        /* The hypsometric equation, with the mean temperature of the layer between the two heights. */
        double at_ground =
            temperatures ? temperatures[s] : standard_temperature - standard_lapse_rate * ground;
        double mean = at_ground - standard_lapse_rate * rise / 2;
        values[s] = (float)(values[s] * exp(-gravity * rise / (gas_constant * mean)));
    }
}
