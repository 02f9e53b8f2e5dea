#include "optim/allreduce.h"

#include "parallel/comm.h"

/* The byte at which the shared gradients of this depth start. Beyond the last depth, it is where they all
 * end. */
static int64_t start_of(const tl_network *network, int depth)
{
    int64_t end = 0;
    for (const tl_parameter *p = network->parameters; p < network->parameters + network->n_parameters; p++) {
        if (p->set != TL_SETS)
            continue;
        if (p->depth >= depth)
            return p->gradient_start;
        end = p->gradient_end;
    }
    return end;
}

tl_allreduce tl_allreduce_new(const tl_network *network, size_t domain)
{
    int beyond_last = network->config->layers + 3;
    return (tl_allreduce){
        .network = network, .domain = domain, .depth = beyond_last, .end = start_of(network, beyond_last)};
}

static void sum(tl_workspace *w, tl_allreduce *r, int64_t start, int64_t end)
{
    r->bytes += end - start;
    if (w->block)
        tl_comm_start_sum(w, (float *)(r->network->gradients.block + start), (end - start) / 4);
}

void tl_allreduce_reach(tl_workspace *w, int depth, void *allreduce)
{
    tl_allreduce *r = allreduce;
    int64_t least_bucket_bytes = TL_MIN((int64_t)4 * TL_BUCKET, r->network->gradients.used.kept / 8);
    while (r->depth > depth) {
        r->depth--;
        int64_t start = start_of(r->network, r->depth);
        if (r->end - start < least_bucket_bytes && r->depth > 0)
            continue;
        sum(w, r, start, r->end);
        r->end = start;
    }
}

void tl_allreduce_finish(tl_workspace *w, tl_allreduce *r)
{
    tl_allreduce_reach(w, 0, r);
    for (const tl_parameter *p = r->network->parameters;
         p < r->network->parameters + r->network->n_parameters; p++)
        if (p->set < TL_SETS && p->domain == r->domain)
            sum(w, r, p->gradient_start, p->gradient_end);
    tl_comm_finish_sums(w);
}
