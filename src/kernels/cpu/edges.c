/* The kernels of common/edges.c in whole vectors, for widths that are a multiple of LANES. */
#include "kernels/cpu/vector.h"

/* The next rows of sources lie anywhere, so the processor cannot foresee them. */
TL_INLINE void fetch_row(tl_matrix m, int64_t row)
{
    enum { LINE = 64 };
    const char *at = typed_row_of(m, row).data;
    for (int64_t byte = 0; byte < m.columns * tl_type_size(m.type); byte += LINE)
        __builtin_prefetch(at + byte);
}

void TL_VARIANT(tl_add_ends_in_vectors)(void *payload, int64_t begin, int64_t end)
{
    const tl_ends_job job = *(tl_ends_job *)payload;
    const int32_t *target = job.tile.target + job.tile.first_edge,
                  *source = job.tile.source + job.tile.first_edge;
    for (int64_t e = begin; e < end; e++) {
        typed_row out = typed_row_of(job.out, e), own = optional_row_of(job.of_edges, e),
                  of_target = typed_row_of(job.of_targets, target[e] - job.tile.first),
                  of_source = optional_row_of(job.of_sources, source[e]);
        if (of_source.data && e + 2 < end)
            fetch_row(job.of_sources, source[e + 2]);

        for (int64_t c = 0; c < job.out.columns; c += LANES) {
            vec sum = load_typed(of_target, c);
            if (own.data)
                sum += load_typed(own, c);
            if (of_source.data)
                sum += load_typed(of_source, c);
            store_typed(out, c, sum);
        }
    }
}

enum { MOST_VECTORS = 8 };

/* Sums so many vectors of a node's edges, from a column on. `count` is a constant, so that they stay in
 * registers. */
TL_INLINE void sum_columns(const tl_edge_sums_job *job, int64_t node, typed_row out, int64_t column,
                           int64_t count)
{
    vec sums[MOST_VECTORS];
    for (int64_t v = 0; v < count; v++)
        sums[v] = job->add ? load_typed(out, column + v * LANES) : (vec){0};
    for (int32_t i = job->start[node]; i < job->start[node + 1]; i++) {
        typed_row edge = typed_row_of(job->of_edges, (job->order ? job->order[i] : i) - job->first_edge);
        for (int64_t v = 0; v < count; v++)
            sums[v] += load_typed(edge, column + v * LANES);
    }
    for (int64_t v = 0; v < count; v++)
        store_typed(out, column + v * LANES, sums[v]);
}

void TL_VARIANT(tl_sum_edges_in_vectors)(void *payload, int64_t begin, int64_t end)
{
    const tl_edge_sums_job job = *(tl_edge_sums_job *)payload;
    for (int64_t node = begin; node < end; node++) {
        typed_row out = typed_row_of(job.out, job.out_rows ? job.out_rows[node] : node);
        if (job.out_rows && node + 1 < end)
            fetch_row(job.out, job.out_rows[node + 1]);

        int64_t c = 0, run = (int64_t)MOST_VECTORS * LANES;
        for (; c + run <= job.out.columns; c += run)
            sum_columns(&job, node, out, c, MOST_VECTORS);
        for (; c < job.out.columns; c += LANES)
            sum_columns(&job, node, out, c, 1);
    }
}
