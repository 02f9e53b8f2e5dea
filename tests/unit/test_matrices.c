/* The matrices of a truncation and of the noise, on other graphs than their own. */
#include "support.h"

#include "graph/noise_matrix.h"
#include "graph/truncation.h"
#include "graph/window_mesh.h"

/* The covariance of two mesh nodes under standard white noise. */
static double covariance(const tl_noise_matrix *matrix, int32_t one, int32_t other)
{
    const tl_edges *weights = &matrix->weights;
    double sum = 0;
    for (size_t e = tl_edges_first(weights, one); e < tl_edges_first(weights, one + 1); e++) {
        int32_t shared_entry = tl_edges_find(weights, weights->source[e], other);
        sum += shared_entry < 0 ? 0 : weights->features[e] * weights->features[shared_entry];
    }
    return sum;
}

/* The mean over all pairs of nodes whose chord is within 0.03 of the given one. Nodes crowd towards the
 * poles, so it leaves those regions out. */
static double covariance_at(const tl_noise_matrix *matrix, const tl_nodes *mesh, double chord)
{
    double sum = 0, pairs = 0;
    for (size_t i = 0; i < mesh->count; i += 29) {
        for (size_t j = 0; j < mesh->count; j++) {
            if (fabs(mesh->places[i].z) > 0.7 ||
                fabs(tl_chord(mesh->places[i], mesh->places[j]) - chord) > 0.03)
                continue;
            sum += covariance(matrix, (int32_t)i, (int32_t)j);
            pairs++;
        }
    }
    return sum / pairs;
}

static void noise_keeps_its_variance_and_its_scale_on_another_mesh(void **state)
{
    (void)state;
    tl_graph base = {.mesh = tl_octahedral_nodes(ctx, 16)};
    base.noise = tl_noise_matrix_new(ctx, &base.mesh, 3);
    tl_nodes finer = tl_octahedral_nodes(ctx, 23);
    tl_noise_matrix moved = tl_noise_matrix_move(ctx, &finer, &base);
    assert_ok();

    assert_int_equal(moved.nodes, base.noise.nodes);
    for (int32_t node = 0; node < (int32_t)finer.count; node++)
        assert_double_equal(covariance(&moved, node, node), 1, 1e-5);
    for (int step = 1; step <= 3; step++)
        assert_double_equal(covariance_at(&moved, &finer, 0.2 * step),
                            covariance_at(&base.noise, &base.mesh, 0.2 * step), 0.1);
    assert_true(covariance_at(&moved, &finer, 0.2) > 0.4 && covariance_at(&moved, &finer, 1) < 0.05);
}

static void noise_is_unchanged_on_the_same_mesh(void **state)
{
    (void)state;
    tl_graph base = {.mesh = tl_octahedral_nodes(ctx, 6)};
    base.noise = tl_noise_matrix_new(ctx, &base.mesh, 2);
    tl_edges moved = tl_noise_matrix_move(ctx, &base.mesh, &base).weights;
    assert_int_equal(moved.count, base.noise.weights.count);
    assert_memory_equal(moved.source, base.noise.weights.source, moved.count * sizeof(int32_t));
    assert_memory_equal(moved.features, base.noise.weights.features, moved.count * sizeof(float));
}

static void the_reach_of_a_truncation_gives_its_grid(void **state)
{
    (void)state;
    tl_graph graph = {.points = tl_octahedral_nodes(ctx, 32)};
    tl_dataset globe = {.n_points = graph.points.count};
    tl_cutout grid = {.parts[TL_GLOBE].dataset = &globe};
    for (int size = 8; size <= 16; size += 8) {
        graph.truncation = tl_truncation_new(ctx, &graph, &grid, size);
        int found = tl_truncation_size_by_reach(ctx, &graph);
        print_message("O%d smooths like O%d\n", size, found);
        assert_double_equal(found, size, 0.25 * size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(noise_keeps_its_variance_and_its_scale_on_another_mesh),
        TEST(noise_is_unchanged_on_the_same_mesh),
        TEST(the_reach_of_a_truncation_gives_its_grid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
