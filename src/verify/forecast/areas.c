#include "verify/forecast/areas.h"

#include "base/lists.h"
#include "base/text.h"
#include "graph/area.h"

/* Degrees. The edges belong to the box. */
typedef struct {
    double north, west, south, east;
} box;

typedef struct {
    const tl_cutout *grid;
    const double *weights; /* [point] */
    tl_areas areas;
} builder;

enum { MOST_USUAL_AREAS = 4 };

static box zone(double north, double south)
{
    return (box){.north = north, .west = 0, .south = south, .east = 360};
}

static bool is_in_box(box b, double latitude, double longitude)
{
    const double slack = 1e-6;
    double width = b.east - b.west + (b.east < b.west ? 360 : 0);
    double from_west = longitude - b.west + slack;
    from_west -= 360 * floor(from_west / 360);
    return latitude <= b.north + slack && latitude >= b.south - slack && from_west <= width + 2 * slack;
}

/* Adds the area of those points from `first` up to `end` that lie in the box. */
static tl_area *add_area(tl_ctx *ctx, builder *b, const char *name, size_t first, size_t end, box bounds)
{
    for (int a = 0; a < b->areas.count; a++)
        if (tl_equal(b->areas.items[a].name, name))
            tl_fail_usage(ctx, "two areas are named %s; rename one", name);

    int32_t *index = TL_NEW(ctx, int32_t, end - first);
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        if (tl_cutout_forecasts(b->grid, i) &&
            is_in_box(bounds, b->grid->latitudes[i], b->grid->longitudes[i]))
            index[count++] = (int32_t)i;

    tl_area *area = &b->areas.items[b->areas.count++];
    *area = (tl_area){.name = name, .index = index, .count = count, .weights = b->weights};
    return area;
}

static void add_region(tl_ctx *ctx, builder *b, const char *name)
{
    const tl_part *region = &b->grid->parts[TL_REGION];
    tl_area *area = add_area(ctx, b, name, 0, region->count, zone(91, -91));
    if (area->count == region->count) {
        area->rows = region->rows;
        area->columns = region->columns;
    }

    if (tl_cutout_forecasts_in(b->grid, TL_GLOBE))
        add_area(ctx, b, "outside", region->count, b->grid->count, zone(91, -91));
}

static void add_globe(tl_ctx *ctx, builder *b)
{
    size_t count = b->grid->count;
    const tl_dataset *globe = b->grid->parts[TL_GLOBE].dataset;
    tl_area *area = add_area(ctx, b, "global", 0, count, zone(91, -91));
    area->rows = globe->rows;
    area->columns = globe->columns;

    /* Points at exactly 20 degrees belong to the north and the south. */
    const double tropic = 20 - 1e-4;
    add_area(ctx, b, "north", 0, count, zone(91, 20));
    add_area(ctx, b, "tropics", 0, count, zone(tropic, -tropic));
    add_area(ctx, b, "south", 0, count, zone(-20, -91));
}

tl_areas tl_areas_of_grid(tl_ctx *ctx, const tl_cutout *grid, const char *region, const char *boxes)
{
    tl_named_list given =
        tl_named_numbers(ctx, boxes, 4, "areas", "alps=48/5/43/17, for north, west, south and east");
    builder b = {.grid = grid,
                 .weights = tl_grid_areas(ctx, grid),
                 .areas.items = TL_NEW(ctx, tl_area, (size_t)given.count + MOST_USUAL_AREAS)};

    if (grid->parts[TL_REGION].dataset)
        add_region(ctx, &b, region);
    else if (grid->output_mask)
        add_area(ctx, &b, "area", 0, grid->count, zone(91, -91));
    else
        add_globe(ctx, &b);

    for (const tl_named *named = given.items; named < given.items + given.count; named++) {
        const double *n = named->numbers;
        box bounds = {.north = n[0], .west = n[1], .south = n[2], .east = n[3]};
        const tl_area *area = add_area(ctx, &b, named->name, 0, grid->count, bounds);
        if (area->count == 0)
            tl_fail_usage(ctx, "--areas: %s has no points; give north, west, south and east, in that order",
                          named->name);
    }
    return b.areas;
}
