#include "support.h"

#include "geo/interpolate.h"
#include "geo/spline.h"
#include "graph/window_mesh.h"

enum { TARGETS = 1500 };

typedef struct {
    tl_vec *items;
    size_t count;
} places;

/* In degrees. */
typedef struct {
    double south, north, west, east;
} box;

static const box globe = {-90, 90, 0, 360}, region = {40, 60, 0, 30};

static void add_grid(places *all, box area, double step, const box *hole)
{
    for (int row = 0; area.south + row * step <= area.north; row++) {
        for (int column = 0; area.west + column * step < area.east; column++) {
            double latitude = area.south + row * step, longitude = area.west + column * step;
            if (hole && latitude >= hole->south && latitude <= hole->north && longitude >= hole->west &&
                longitude < hole->east)
                continue;
            all->items[all->count++] = tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude));
        }
    }
}

/* Of 3 degrees, with 120 points at each pole. A positive `regional_step` cuts a finer region into it. */
static places regular_grid(double regional_step)
{
    places all = {TL_NEW(ctx, tl_vec, 30000), 0};
    if (regional_step > 0)
        add_grid(&all, region, regional_step, NULL);
    add_grid(&all, globe, 3, regional_step > 0 ? &region : NULL);
    return all;
}

static places scattered(box area)
{
    tl_random random = tl_random_stream(3, 0);
    places all = {TL_NEW(ctx, tl_vec, TARGETS), TARGETS};
    for (size_t i = 0; i < all.count; i++) {
        double latitude = tl_random_uniform(&random, area.south, area.north);
        double longitude = tl_random_uniform(&random, area.west, area.east);
        all.items[i] = tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude));
    }
    return all;
}

/* Between -1 and 1, with crests about 25 degrees apart. */
static float wave(tl_vec p)
{
    return (float)(0.5 * sin(12 * p.x + 6 * p.y + 5 * p.z) + 0.5 * cos(5 * p.x - 11 * p.y + 7 * p.z));
}

static float *waves_at(places at)
{
    float *field = TL_NEW(ctx, float, at.count);
    for (size_t i = 0; i < at.count; i++)
        field[i] = wave(at.items[i]);
    return field;
}

static float *interpolated(places from, const float *field, places to)
{
    float *out = TL_NEW(ctx, float, to.count);
    tl_spline_apply(ctx, tl_spline_new(ctx, from.items, from.count, to.items, to.count), field, out);
    return out;
}

typedef struct {
    double spline, plane, worst; /* two RMSEs, and the spline's largest error */
} errors;

static errors errors_of(places from, const float *field, places to)
{
    const float *out = interpolated(from, field, to);
    const tl_stencil *planes = tl_interpolate_stencils(ctx, from.items, from.count, to.items, to.count);
    errors e = {0};
    for (size_t i = 0; i < to.count; i++) {
        double error = out[i] - wave(to.items[i]);
        e.spline += error * error / (double)to.count;
        e.plane += pow(tl_interpolate(&planes[i], field) - wave(to.items[i]), 2) / (double)to.count;
        e.worst = fmax(e.worst, fabs(error));
    }
    return (errors){sqrt(e.spline), sqrt(e.plane), e.worst};
}

static void waves_are_kept_on_any_grid_and_at_its_poles(void **state)
{
    (void)state;
    tl_nodes octahedral = tl_octahedral_nodes(ctx, 30);
    const places grids[] = {regular_grid(0), {octahedral.places, octahedral.count}};
    const box areas[] = {{-40, 40, 0, 360}, {55, 70, -30, 30}, {70, 84, 0, 360}, {-90, -84, 0, 360}};
    for (size_t g = 0; g < TL_COUNT(grids); g++) {
        for (size_t a = 0; a < TL_COUNT(areas); a++) {
            errors e = errors_of(grids[g], waves_at(grids[g]), scattered(areas[a]));
            /* A Gaussian grid leaves a hole at its pole. */
            bool in_hole = g == 1 && areas[a].south == -90;
            assert_true(e.spline < e.plane / (in_hole ? 1.5 : 5) && e.worst < 0.06);
        }
    }
}

/* The nearest neighbours of a place just outside all lie in the region, whose noise must not become a slope.
 */
static void a_border_is_crossed_without_extrapolating(void **state)
{
    (void)state;
    places stretched = regular_grid(0.2), outside = scattered((box){60, 63, 0, 30});
    float *field = waves_at(stretched);
    errors smooth = errors_of(stretched, field, outside);
    assert_true(smooth.spline < smooth.plane / 3 && smooth.worst < 0.04);

    const double noise = 0.02;
    tl_random random = tl_random_stream(4, 0);
    for (size_t i = 0; i < stretched.count; i++)
        field[i] += (float)tl_random_uniform(&random, -noise, noise);
    assert_true(errors_of(stretched, field, outside).spline < noise);
}

static void a_grid_keeps_its_own_values(void **state)
{
    (void)state;
    places grid = regular_grid(0);
    float *field = TL_NEW(ctx, float, grid.count);
    for (size_t i = 0; i < grid.count; i++)
        field[i] = i % 7 == 3 ? NAN : (float)i;
    assert_memory_equal(interpolated(grid, field, grid), field, grid.count * sizeof *field);

    places some = {grid.items + 1000, 500}, others = scattered(region);
    assert_memory_equal(interpolated(grid, field, some), field + 1000, some.count * sizeof *field);
    assert_false(tl_spline_interpolates(tl_spline_new(ctx, grid.items, grid.count, some.items, some.count)));
    assert_true(tl_spline_interpolates(tl_spline_new(ctx, grid.items, grid.count, others.items, 1)));
}

static void fractions_keep_their_bounds_and_dry_places_stay_dry(void **state)
{
    (void)state;
    places grid = regular_grid(0), to = scattered((box){-50, 50, 0, 360});
    float *cover = waves_at(grid);
    for (size_t i = 0; i < grid.count; i++)
        cover[i] = fminf(fmaxf(20 * cover[i], 0), 1);

    const float *out = interpolated(grid, cover, to);
    int dry = 0;
    for (size_t i = 0; i < to.count; i++) {
        assert_true(out[i] >= 0 && out[i] <= 1);
        if (wave(to.items[i]) < -0.7) {
            assert_true(out[i] == 0);
            dry++;
        }
    }
    assert_true(dry > 50);
}

/* All north of 30 degrees is masked, so the last row that is left lies there. */
static void values_reach_the_edge_of_a_mask(void **state)
{
    (void)state;
    places grid = regular_grid(0);
    float *field = waves_at(grid);
    for (size_t i = 0; i < grid.count; i++)
        field[i] = grid.items[i].z > 0.501 ? NAN : field[i];

    errors inside = errors_of(grid, field, scattered((box){24, 28, 0, 360}));
    assert_true(inside.spline < inside.plane / 5 && inside.worst < 0.04);
    places coast = scattered((box){28, 31.5, 0, 360}), land = scattered((box){33.5, 90, 0, 360});
    const float *at_coast = interpolated(grid, field, coast), *on_land = interpolated(grid, field, land);
    for (size_t i = 0; i < TARGETS; i++)
        assert_true(fabsf(at_coast[i] - wave(coast.items[i])) < 0.25 && isnan(on_land[i]));
}

static void few_points_and_points_in_a_line_give_values_in_their_range(void **state)
{
    (void)state;
    places line = {TL_NEW(ctx, tl_vec, 40), 0}, to = scattered(globe);
    add_grid(&line, (box){0, 0, 0, 40}, 1, NULL);
    const size_t counts[] = {1, 2, 3, 40};
    for (size_t c = 0; c < TL_COUNT(counts); c++) {
        line.count = counts[c];
        const float *out = interpolated(line, waves_at(line), to);
        for (size_t i = 0; i < to.count; i++)
            assert_true(fabsf(out[i]) <= 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(waves_are_kept_on_any_grid_and_at_its_poles),
                                       TEST(a_border_is_crossed_without_extrapolating),
                                       TEST(a_grid_keeps_its_own_values),
                                       TEST(fractions_keep_their_bounds_and_dry_places_stay_dry),
                                       TEST(values_reach_the_edge_of_a_mask),
                                       TEST(few_points_and_points_in_a_line_give_values_in_their_range)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
