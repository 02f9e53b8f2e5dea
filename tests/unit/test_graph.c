/* Thinning, cutouts, areas and graphs. */
#include "support.h"

#include "dataset/open.h"
#include "geo/kdtree.h"
#include "graph/area.h"
#include "graph/build.h"
#include "graph/features.h"
#include "graph/match.h"

static tl_dataset *empty_grid(size_t rows, size_t columns)
{
    tl_dataset *d = TL_NEW(ctx, tl_dataset, 1);
    size_t count = rows * columns;
    *d = (tl_dataset){.path = "test",
                      .n_points = count,
                      .rows = rows,
                      .columns = columns,
                      .latitudes = TL_NEW(ctx, double, count),
                      .longitudes = TL_NEW(ctx, double, count),
                      .places = TL_NEW(ctx, tl_vec, count)};
    return d;
}

static void set_point(tl_dataset *d, size_t i, double latitude, double longitude)
{
    d->latitudes[i] = latitude;
    d->longitudes[i] = fmod(longitude + 360, 360);
    d->places[i] = tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude));
}

/* With a whole row of points at each pole. */
static tl_dataset *regular_globe(size_t rows)
{
    tl_dataset *d = empty_grid(rows + 1, 2 * rows);
    for (size_t i = 0, row = 0; i < d->n_points; row += ++i % d->columns == 0)
        set_point(d, i, 90 - 180.0 * (double)row / (double)rows,
                  180.0 * (double)(i % d->columns) / (double)rows);
    return d;
}

/* A rectangle in the plane that touches the sphere at `centre`, so that its sides are great circles. */
typedef struct {
    tl_vec centre, u, v;
    double step;
    tl_dataset *dataset;
} box;

static box rotated_box(double latitude, double longitude, double turn, double step, size_t rows,
                       size_t columns)
{
    box b = {.centre = tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude)),
             .step = step,
             .dataset = empty_grid(rows, columns)};
    tl_vec east = tl_unit(0, TL_RADIANS(longitude + 90));
    b.u = tl_normalise(tl_along(east, tan(turn), tl_cross(b.centre, east)));
    b.v = tl_cross(b.centre, b.u);
    for (size_t i = 0, row = 0; i < rows * columns; row += ++i % columns == 0) {
        tl_vec p =
            tl_along(tl_along(b.centre, step * ((double)(i % columns) - (double)(columns - 1) / 2), b.u),
                     step * ((double)row - (double)(rows - 1) / 2), b.v);
        set_point(b.dataset, i, TL_DEGREES(atan2(p.z, hypot(p.x, p.y))), TL_DEGREES(atan2(p.y, p.x)));
    }
    return b;
}

/* Below 1 inside the box. */
static double distance_in_box(box b, tl_vec p)
{
    double ahead = tl_dot(p, b.centre) * b.step / 2;
    return ahead <= 0 ? INFINITY
                      : fmax(fabs(tl_dot(p, b.u)) / (double)(b.dataset->columns - 1),
                             fabs(tl_dot(p, b.v)) / (double)(b.dataset->rows - 1)) /
                            ahead;
}

static void the_tree_finds_what_a_full_search_finds(void **state)
{
    (void)state;
    const tl_dataset *globe = regular_globe(18);
    const tl_kdtree *tree = tl_kdtree_new(ctx, globe->places, globe->n_points);
    tl_random random = tl_random_stream(1, 0);
    for (int trial = 0; trial < 300; trial++) {
        double latitude = tl_random_uniform(&random, -M_PI / 2, M_PI / 2);
        tl_vec place = tl_unit(latitude, tl_random_uniform(&random, 0, 7));
        tl_neighbour near[40];
        size_t k = 1 + tl_random_index(&random, TL_COUNT(near)), nearer = 0, as_near = 0;
        assert_int_equal(tl_kdtree_nearest(tree, place, k, INFINITY, near), k);
        for (size_t i = 0; i < globe->n_points; i++) {
            nearer += tl_chord(place, globe->places[i]) < near[k - 1].chord - 1e-12;
            as_near += tl_chord(place, globe->places[i]) < near[k - 1].chord + 1e-12;
        }
        assert_true(nearer < k && as_near >= k);
    }
}

static void thinning_equals_explicit_strides(void **state)
{
    (void)state;
    const tl_dataset *region = rotated_box(50, 5, 0.3, 0.01, 13, 17).dataset;
    for (int thinning = 2; thinning <= 7; thinning++) {
        tl_part part = tl_cutout_thin(ctx, region, thinning);
        size_t count = 0;
        for (int row = 0; row < 13; row += thinning)
            for (int column = 0; column < 17; column += thinning)
                assert_int_equal(part.index[count++], row * 17 + column);
        assert_true(part.count == count && part.rows * part.columns == count);
    }
    tl_cutout_thin(ctx, rotated_box(50, 5, 0, 0.01, 1, 3).dataset, 1);
    assert_error("has 3 points");
}

static void cutouts_equal_anemois(void **state)
{
    (void)state;
    const tl_dataset *global = tl_dataset_open(ctx, shared("anemoi/data/global.zarr")),
                     *regional = tl_dataset_open(ctx, shared("anemoi/data/regional.zarr"));
    for (int i = 0; i < 6; i++) {
        double distance = i % 2 ? NAN : 0;
        const char *name = tl_format(ctx, "thin%d_%s", 1 + i / 2, i % 2 ? "default" : "min0"),
                   *path = shared("anemoi/data/cutout.npz");
        tl_part region = tl_cutout_thin(ctx, regional, 1 + i / 2);
        const tl_cutout *grid =
            tl_cutout_new(ctx, global, tl_cutout_mask(ctx, global, &region, &distance), region);
        array latitudes = read_npz(path, tl_format(ctx, "%s/latitudes", name)),
              longitudes = read_npz(path, tl_format(ctx, "%s/longitudes", name));
        assert_int_equal(grid->count, latitudes.count);
        assert_memory_equal(grid->latitudes, latitudes.values, grid->count * sizeof(double));
        assert_memory_equal(grid->longitudes, longitudes.values, grid->count * sizeof(double));
    }
}

static void a_cutout_removes_just_the_global_points_inside(void **state)
{
    (void)state;
    const tl_dataset *globe = regular_globe(120);
    const box boxes[] = {rotated_box(-40, 179, 0.6, 0.01, 31, 47), rotated_box(88, 30, 0.2, 0.02, 23, 19),
                         rotated_box(-90, 0, 1, 0.05, 8, 8),
                         rotated_box(61, 1, -0.4, 0.5 / TL_EARTH_KM, 500, 400)};
    for (size_t b = 0; b < TL_COUNT(boxes); b++) {
        tl_part region = tl_cutout_thin(ctx, boxes[b].dataset, 1);
        const bool *keep = tl_cutout_mask(ctx, globe, &region, &(double){0});
        size_t removed = 0;
        for (size_t i = 0; i < globe->n_points; i++) {
            assert_int_equal(keep[i], distance_in_box(boxes[b], globe->places[i]) > 1);
            removed += !keep[i];
        }
        assert_true(removed > 0);
    }
}

static tl_graph *build_on(const tl_dataset *globe, const tl_dataset *regional, tl_graph_settings settings,
                          const tl_graph *base)
{
    tl_part region = regional ? tl_cutout_thin(ctx, regional, 1) : (tl_part){0};
    const tl_cutout *grid = tl_cutout_new(
        ctx, globe, regional ? tl_cutout_mask(ctx, globe, &region, &(double){0}) : NULL, region);
    tl_graph *graph =
        tl_graph_build(ctx, tl_nodes_from_degrees(ctx, grid->latitudes, grid->longitudes, grid->count),
                       region.count, &settings, base);
    assert_ok();
    return graph;
}

static void areas_cover_the_sphere_despite_repeated_poles(void **state)
{
    (void)state;
    const tl_dataset *globe = regular_globe(36);
    const tl_graph *graph = build_on(globe, rotated_box(40, -3, 0.2, 2.5 / TL_EARTH_KM, 90, 110).dataset,
                                     (tl_graph_settings){.levels = {1, 3, 9},
                                                         .margin_km = 11,
                                                         .loss_share = 0.3,
                                                         .encoder_neighbours = 12,
                                                         .decoder_neighbours = 3},
                                     NULL);
    const double *areas = tl_voronoi_areas(ctx, graph->points.places, graph->points.count, 0);
    double total = 0, regional = 0, all = 0;
    for (size_t i = 0; i < graph->points.count; i++) {
        assert_true(areas[i] > 0);
        assert_true(i >= graph->n_regional || graph->weights[i] == graph->weights[0]);
        total += areas[i];
        all += graph->weights[i];
        regional += i < graph->n_regional ? graph->weights[i] : 0;
    }
    assert_double_equal(total, 4 * M_PI, 1e-6);
    assert_double_equal(areas[45 * 110 + 55] * TL_EARTH_KM * TL_EARTH_KM, 2.5 * 2.5, 0.02);
    assert_double_equal(areas[graph->n_regional + 7] * 72 / (2 * M_PI * (1 - cos(TL_RADIANS(2.5)))), 1, 0.01);
    assert_double_equal(regional, 0.3, 1e-6);
    assert_double_equal(all, 1, 1e-6);
}

static double edge_length(const tl_graph *graph, tl_set stage, size_t e)
{
    return tl_chord(tl_sources(graph, stage)->places[graph->edges[stage].source[e]],
                    tl_targets(graph, stage)->places[graph->edges[stage].target[e]]);
}

/* An edge that Anemoi lacks must be tied with the longest that it has into the same node. */
static void assert_same_edges(const tl_graph *ours, const tl_graph *theirs, const tl_match *match,
                              tl_set stage)
{
    const tl_edges *edges = &ours->edges[stage], *known = &theirs->edges[stage];
    assert_int_equal(edges->count, known->count);
    for (size_t e = 0; e < edges->count; e++) {
        if (match->in_base[stage][e] >= 0)
            continue;
        assert_int_not_equal(stage, TL_PROCESSOR);
        int32_t target = tl_matched_targets(match, stage)[edges->target[e]];
        double longest = 0;
        for (size_t k = tl_edges_first(known, target); k < known->count && known->target[k] == target; k++)
            longest = fmax(longest, edge_length(theirs, stage, k));
        assert_double_equal(edge_length(ours, stage, e), longest, 2e-6);
    }
}

/* Computed afresh, in the style that was fitted to Anemoi's. */
static void assert_same_features(tl_graph *ours, const tl_graph *theirs, const tl_match *match, tl_set stage,
                                 bool quarter_turn)
{
    tl_edge_style style;
    assert_true(tl_edge_style_fit(theirs, stage, &style));
    assert_int_equal(style.quarter_turn, quarter_turn);
    tl_edge_features(ctx, ours, stage, style);
    for (size_t e = 0; e < ours->edges[stage].count; e++) {
        int32_t same = match->in_base[stage][e];
        bool into_pole = fabs(tl_targets(ours, stage)->places[ours->edges[stage].target[e]].z) > 0.999999;
        for (size_t f = 0; same >= 0 && f < (edge_length(ours, stage, e) > 1e-3 ? TL_USUAL_EDGE_WIDTH : 1);
             f++)
            assert_double_equal(ours->edges[stage].features[e * TL_USUAL_EDGE_WIDTH + f],
                                theirs->edges[stage].features[(size_t)same * TL_USUAL_EDGE_WIDTH + f],
                                into_pole && quarter_turn ? 1e-2 : 5e-4);
    }
}

static void one_cell_of_each_row_gives_the_areas_of_a_regular_grid(void **state)
{
    (void)state;
    tl_dataset globe = *regular_globe(12);
    for (int uneven = 0; uneven <= 1; uneven++) {
        globe.longitudes[100] += uneven;
        globe.places[100] = tl_unit(TL_RADIANS(globe.latitudes[100]), TL_RADIANS(globe.longitudes[100]));
        const double *areas = tl_grid_areas(ctx, tl_cutout_new(ctx, &globe, NULL, (tl_part){0}));
        const double *cells = tl_voronoi_areas(ctx, globe.places, globe.n_points, 0);
        for (size_t i = 0; i < globe.n_points; i++)
            assert_double_equal(areas[i] / cells[i], 1, 1e-9);
    }
}

static void assert_rebuilt(const char *path, bool quarter_turn, bool voronoi)
{
    const tl_checkpoint *base = tl_checkpoint_open(ctx, path);
    assert_ok();
    const tl_graph *theirs = base->graphs;
    const tl_recipe *r =
        tl_recipe_new(ctx, tl_json_own(ctx, json_pack("{ss}", "domains.region.dataset", "any")),
                      tl_json_at(base->description, "recipe"), TL_OF_MODEL);
    tl_graph_settings settings = {.levels = {r->graph.lowest_level, r->graph.mesh_level,
                                             TL_MAX(r->domains->mesh_level, r->graph.mesh_level)},
                                  .margin_km = r->domains->margin_km,
                                  .loss_share = r->domains->loss_share,
                                  .encoder_neighbours = r->graph.encoder_neighbours,
                                  .decoder_neighbours = r->graph.decoder_neighbours,
                                  .encoder_cutoff = r->graph.encoder_cutoff};
    tl_graph *ours = tl_graph_build(ctx, theirs->points, theirs->n_regional, &settings, NULL);
    assert_ok();
    tl_match match = tl_match_graphs(ctx, ours, theirs);
    assert_true(tl_match_is_complete(ctx, match.in_base[TL_MESH], ours->mesh.count, theirs->mesh.count));
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        assert_same_edges(ours, theirs, &match, stage);
        assert_same_features(ours, theirs, &match, stage, quarter_turn);
    }
    for (size_t i = 0; voronoi && i < ours->points.count; i++)
        assert_double_equal(ours->weights[i] / theirs->weights[i], 1, 1e-3);

    /* Given the base, even its ties come out the same. */
    ours = tl_graph_build(ctx, theirs->points, theirs->n_regional, &settings, theirs);
    match = tl_match_graphs(ctx, ours, theirs);
    for (tl_set set = 0; set < TL_SETS; set++)
        assert_true(
            tl_match_is_complete(ctx, match.in_base[set], tl_set_size(ours, set), tl_set_size(theirs, set)));
}

static void graphs_equal_anemois_as_sets(void **state)
{
    (void)state;
    assert_rebuilt(shared("anemoi/2025-02/last.ckpt"), true, true);
    assert_rebuilt(shared("anemoi/2026-08/last.ckpt"), false, true);
    assert_rebuilt(shared("era5-base/last.ckpt"), false, false);
    assert_rebuilt(shared("data/met-norway/checkpoint.ckpt"), true, false);
}

static void a_cut_off_graph_over_the_date_line_equals_anemois(void **state)
{
    (void)state;
    assert_rebuilt("tests/data/odd/last.ckpt", false, true);
}

static void rows_move_by_place_and_new_edges_start_at_zero(void **state)
{
    (void)state;
    const tl_dataset *globe = regular_globe(24);
    const tl_graph *base = build_on(globe, NULL,
                                    (tl_graph_settings){.levels = {1, 3, 3},
                                                        .margin_km = 0,
                                                        .loss_share = 0,
                                                        .encoder_neighbours = 6,
                                                        .decoder_neighbours = 3},
                                    NULL);
    const tl_graph *graph = build_on(globe, rotated_box(20, 100, 0.5, 0.02, 15, 15).dataset,
                                     (tl_graph_settings){.levels = {1, 3, 5},
                                                         .margin_km = 100,
                                                         .loss_share = 0.25,
                                                         .encoder_neighbours = 6,
                                                         .decoder_neighbours = 3},
                                     base);
    tl_match match = tl_match_graphs(ctx, graph, base);
    for (tl_set set = 0; set < TL_SETS; set++) {
        /* Each row holds a smooth function of its place, or of that of its target. */
        float *before = TL_NEW(ctx, float, tl_set_size(base, set)),
              *after = TL_NEW(ctx, float, tl_set_size(graph, set));
        const tl_graph *both[] = {base, graph};
        size_t copied = 0, exact = 0;
        for (int g = 0; g < 2; g++) {
            const tl_nodes *nodes = set == TL_POINTS || set == TL_DECODER ? &both[g]->points : &both[g]->mesh;
            for (size_t i = 0; i < tl_set_size(both[g], set); i++) {
                float value =
                    (float)(2 + nodes->places[set < TL_STAGES ? (size_t)both[g]->edges[set].target[i] : i].x);
                bool is_new = g == 1 && match.in_base[set][i] < 0;
                exact += g == 1 && !is_new;
                if (g == 0)
                    before[i] = value;
                else
                    assert_double_equal(after[i], is_new && set < TL_STAGES ? 0 : value,
                                        is_new ? 0.05 : 1e-6);
            }
            copied = tl_match_remap_rows(ctx, graph, base, &match, set, 1, before, after);
        }
        assert_true(copied == exact && copied > tl_set_size(base, set) * 9 / 10 &&
                    copied < tl_set_size(graph, set));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_tree_finds_what_a_full_search_finds),
        TEST(thinning_equals_explicit_strides),
        TEST(cutouts_equal_anemois),
        TEST(a_cutout_removes_just_the_global_points_inside),
        TEST(areas_cover_the_sphere_despite_repeated_poles),
        TEST(one_cell_of_each_row_gives_the_areas_of_a_regular_grid),
        TEST(graphs_equal_anemois_as_sets),
        TEST(a_cut_off_graph_over_the_date_line_equals_anemois),
        TEST(rows_move_by_place_and_new_edges_start_at_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
