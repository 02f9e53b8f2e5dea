#include "verify/area.h"

#include "base/lists.h"
#include "base/text.h"
#include "graph/area.h"

typedef struct {
    size_t first, end; /* of the points that may belong */
    double north, west, south, east;
} bounds;

static void add_area(tl_ctx *ctx, tl_areas *areas, const tl_cutout *grid, const double *weights,
                     const char *name, bounds b)
{
    const double slack = 1e-6;
    int32_t *index = TL_NEW(ctx, int32_t, b.end - b.first);
    size_t count = 0;
    double width = b.east - b.west + (b.east < b.west ? 360 : 0);
    for (size_t i = b.first; i < b.end; i++) {
        double from_west = grid->longitudes[i] - b.west + slack;
        if (grid->latitudes[i] <= b.north + slack && grid->latitudes[i] >= b.south - slack &&
            from_west - 360 * floor(from_west / 360) <= width + 2 * slack)
            index[count++] = (int32_t)i;
    }
    for (int a = 0; a < areas->count; a++)
        if (tl_equal(areas->items[a].name, name))
            tl_fail_usage(ctx, "two areas are named %s; rename one", name);
    areas->items[areas->count++] = (tl_area){name, index, count, .weights = weights};
}

tl_areas tl_areas_new(tl_ctx *ctx, const tl_cutout *grid, const char *region, const char *boxes)
{
    tl_named_list given =
        tl_named_numbers(ctx, boxes, 4, "areas", "alps=48/5/43/17, for north, west, south and east");
    tl_areas areas = {TL_NEW(ctx, tl_area, (size_t)given.count + 4), 0};
    const double *weights = tl_grid_areas(ctx, grid), edge = 20 - 1e-4;
    const tl_part *part = &grid->parts[TL_REGION];
    if (part->dataset) {
        add_area(ctx, &areas, grid, weights, region, (bounds){0, part->count, 91, 0, -91, 360});
        add_area(ctx, &areas, grid, weights, "outside", (bounds){part->count, grid->count, 91, 0, -91, 360});
        areas.items->rows = part->rows;
        areas.items->columns = part->columns;
    } else {
        add_area(ctx, &areas, grid, weights, "global", (bounds){0, grid->count, 91, 0, -91, 360});
        add_area(ctx, &areas, grid, weights, "north", (bounds){0, grid->count, 91, 0, 20, 360});
        add_area(ctx, &areas, grid, weights, "tropics", (bounds){0, grid->count, edge, 0, -edge, 360});
        add_area(ctx, &areas, grid, weights, "south", (bounds){0, grid->count, -20, 0, -91, 360});
        areas.items->rows = grid->parts[TL_GLOBE].dataset->rows;
        areas.items->columns = grid->parts[TL_GLOBE].dataset->columns;
    }
    for (const tl_named *box = given.items; box < given.items + given.count; box++) {
        const double *n = box->numbers;
        add_area(ctx, &areas, grid, weights, box->name, (bounds){0, grid->count, n[0], n[1], n[2], n[3]});
        if (areas.items[areas.count - 1].count == 0)
            tl_fail_usage(ctx, "--areas: %s has no points; give north, west, south and east, in that order",
                          box->name);
    }
    return areas;
}
