/* The shortcuts of matching and partitioning give what a search and a sort would. */
#include "support.h"

#include "base/random.h"
#include "graph/match.h"
#include "graph/partition.h"

/* On a coarse lattice with its poles, so that many share a place. */
static tl_nodes random_nodes(tl_random *random, size_t count)
{
    double *latitudes = TL_NEW(ctx, double, count), *longitudes = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++) {
        latitudes[i] = 45.0 * (double)tl_random_index(random, 5) - 90;
        longitudes[i] = 90.0 * (double)tl_random_index(random, 5);
    }
    return tl_nodes_from_degrees(ctx, latitudes, longitudes, count);
}

/* The nodes after one that no base has, so that all are searched for. */
static tl_nodes after_a_stranger(tl_nodes nodes)
{
    float *radians = TL_NEW(ctx, float, 2 * nodes.count + 2);
    radians[0] = radians[1] = 0.1F;
    memcpy(radians + 2, nodes.radians, 2 * nodes.count * sizeof *radians);
    return tl_nodes_new(ctx, radians, nodes.count + 1);
}

static void nodes_in_order_are_paired_as_a_search_pairs_them(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        tl_random random = tl_random_stream(seed, 0);
        tl_nodes base = random_nodes(&random, 1 + tl_random_index(&random, 40));
        tl_nodes nodes = random_nodes(&random, 1 + tl_random_index(&random, 40));
        size_t shared = tl_random_index(&random, TL_MIN(base.count, nodes.count) + 1);
        memcpy(nodes.radians, base.radians, 2 * shared * sizeof(float));
        nodes = tl_nodes_new(ctx, nodes.radians, nodes.count);

        tl_nodes shifted = after_a_stranger(nodes);
        assert_memory_equal(tl_match_nodes(ctx, &nodes, &base), tl_match_nodes(ctx, &shifted, &base) + 1,
                            nodes.count * sizeof(int32_t));
    }
    assert_ok();
}

/* In a sequence, a point's key is the node that it is decoded from. */
static void shards_take_the_points_in_the_order_of_their_keys(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        tl_random random = tl_random_stream(seed, 1);
        int shards = 2 + (int)tl_random_index(&random, 7);
        size_t count = 8 + tl_random_index(&random, 60);
        tl_graph graph = {.points = random_nodes(&random, count), .mesh = random_nodes(&random, 8)};
        tl_edges *decoder = &graph.edges[TL_DECODER];
        *decoder = tl_edges_new(ctx, count);
        for (size_t i = 0; i < count; i++)
            tl_edges_add(decoder, (int32_t)tl_random_index(&random, 8), (int32_t)i);

        const int32_t *owners = tl_partition_new(ctx, &graph, shards).points;
        size_t *sizes = TL_NEW(ctx, size_t, (size_t)shards);
        for (size_t i = 0; i < count; i++) {
            sizes[owners[i]]++;
            for (size_t j = i + 1; j < count; j++)
                assert_true(decoder->source[i] <= decoder->source[j] ? owners[i] <= owners[j]
                                                                     : owners[i] >= owners[j]);
        }
        for (int shard = 0; shard < shards; shard++)
            assert_uint_in_range(sizes[shard], count / (size_t)shards, count / (size_t)shards + 1);
    }
    assert_ok();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(nodes_in_order_are_paired_as_a_search_pairs_them),
        TEST(shards_take_the_points_in_the_order_of_their_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
