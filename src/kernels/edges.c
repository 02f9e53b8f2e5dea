#include "kernels/edges.h"

/* Instructions for sm_90, after those of `combine` in rows.c: of a thread outside its loops, of a run of
 * TL_LANES columns, and of each further term of that run. */
enum { OF_THREAD = 65, OF_RUN = 115, OF_TERM = 50 };

static bool in_vectors(const tl_workspace *w, int64_t columns)
{
    return !tl_like_gpu(w->on) && columns % TL_WIDEST_VECTOR == 0;
}

void tl_edges_add_ends(tl_workspace *w, tl_ends_job job)
{
    if (!tl_has(job.out))
        return;

    int64_t columns = job.out.columns, further_terms = tl_has(job.of_edges) + tl_has(job.of_sources);
    double bytes = tl_bytes_of(job.out) + tl_bytes_of(job.of_edges) + tl_bytes_of(job.of_targets) +
                   tl_bytes_of(tl_rows(job.of_sources, 0, job.tile.n_sources));
    tl_charge(w, (tl_cost){TL_COST_COPIES, bytes,
                           .instructions = tl_row_instructions(job.tile.n_edges, columns, OF_THREAD,
                                                               (double)(OF_RUN + further_terms * OF_TERM))});

    job.group = tl_group_for(columns);
    const tl_kernels *kernels = w->on.kernels;
    tl_launch(w, in_vectors(w, columns) ? kernels->add_ends_in_vectors : kernels->add_ends, &job,
              job.tile.n_edges, columns);
}

static void sum_at(tl_workspace *w, const tl_tile *tile, int64_t nodes, tl_edge_sums_job job)
{
    if (!tl_has(job.out) || nodes == 0)
        return;

    int64_t columns = job.out.columns, degree = tl_divide_up(tile->n_edges, nodes);
    double bytes = tl_bytes_of(job.of_edges) + (1 + job.add) * tl_bytes_of(tl_rows(job.out, 0, nodes));
    tl_charge(w, (tl_cost){TL_COST_COPIES, bytes,
                           .instructions = tl_row_instructions(nodes, columns, OF_THREAD,
                                                               (double)(OF_RUN + degree * OF_TERM)),
                           .waits = degree * tl_divide_up(columns, (int64_t)TL_WARP * TL_LANES)});

    job.group = tl_group_for(columns);
    job.first_edge = tile->first_edge;
    const tl_kernels *kernels = w->on.kernels;
    tl_launch(w, in_vectors(w, columns) ? kernels->sum_edges_in_vectors : kernels->sum_edges, &job, nodes,
              degree * columns);
}

void tl_edges_sum_at_targets(tl_workspace *w, const tl_tile *tile, tl_matrix of_edges, tl_matrix out,
                             bool add)
{
    sum_at(w, tile, tile->count,
           (tl_edge_sums_job){.add = add, .out = out, .of_edges = of_edges, .start = tile->target_start});
}

void tl_edges_sum_at_sources(tl_workspace *w, const tl_tile *tile, tl_matrix of_edges, tl_matrix out,
                             bool add)
{
    sum_at(w, tile, tile->n_sources,
           (tl_edge_sums_job){.add = add,
                              .out = out,
                              .of_edges = of_edges,
                              .start = tile->source_start,
                              .order = tile->by_source,
                              .out_rows = tile->gathered ? NULL : tile->sources});
}
