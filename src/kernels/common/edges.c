/* From nodes to their edges, and back. kernels/jobs.h says what each kernel does. */
#include "kernels/common/thread.h"

DEVICE void add_ends(const tl_ends_job *job, thread t)
{
    int64_t edge = job->tile.first_edge + t.item, target = job->tile.target[edge] - job->tile.first,
            source = job->tile.source[edge];
    RUNS (c, t, job->out.columns) {
        run sum = load_run(job->of_targets, target, c);
        if (job->of_edges.columns > 0)
            sum = plus(sum, 1, load_run(job->of_edges, t.item, c));
        if (job->of_sources.columns > 0)
            sum = plus(sum, 1, load_run(job->of_sources, source, c));
        store_run(job->out, t.item, c, sum);
    }
}
KERNEL(add_ends, tl_ends_job)

DEVICE void sum_edges(const tl_edge_sums_job *job, thread t)
{
    int64_t row = job->out_rows ? job->out_rows[t.item] : t.item;
    int32_t first = job->start[t.item], end = job->start[t.item + 1];
    RUNS (c, t, job->out.columns) {
        run sum = job->add ? load_run(job->out, row, c) : zeros();
        for (int32_t i = first; i < end; i++)
            sum =
                plus(sum, 1, load_run(job->of_edges, (job->order ? job->order[i] : i) - job->first_edge, c));
        store_run(job->out, row, c, sum);
    }
}
KERNEL(sum_edges, tl_edge_sums_job)
