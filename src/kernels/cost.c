#include "kernels/cost.h"

#include "base/ctx.h"

#include <math.h>

const char *const tl_cost_names[TL_COST_PARTS] = {[TL_COST_PRODUCTS] = "products",
                                                  [TL_COST_WINDOW] = "window_attention",
                                                  [TL_COST_GRAPH] = "graph_attention",
                                                  [TL_COST_NORMS] = "norms",
                                                  [TL_COST_GELU] = "gelu",
                                                  [TL_COST_SUMS] = "column_sums",
                                                  [TL_COST_COPIES] = "copies",
                                                  [TL_COST_OTHER] = "other"};

/* The SXM cards of 80 GB, at the same shares of their peaks: 78% for memory, 60% for instructions and 69% for
 * products. Flash attention is version 2, which does not use the H100's own instructions. */
const tl_gpu tl_gpus[TL_GPUS] = {
    {.name = "A100",
     .multiprocessors = 108,
     .bytes = 1.58e12,
     .instructions = 11.7e12,
     .operations = {[TL_FP32_PRODUCT] = 13.4e12, [TL_BF16_PRODUCT] = 215e12, [TL_FLASH_PRODUCT] = 150e12},
     .host_bytes = 25e9},
    {.name = "H100",
     .multiprocessors = 132,
     .bytes = 2.6e12,
     .instructions = 18e12,
     .operations = {[TL_FP32_PRODUCT] = 46e12, [TL_BF16_PRODUCT] = 680e12, [TL_FLASH_PRODUCT] = 280e12},
     .host_bytes = 50e9}};

/* In seconds: filling and draining the GPU for a kernel; a trip to memory; and the host's time to queue one.
 */
static const double LAUNCH = 3e-6, WAIT = 0.5e-6, QUEUEING = 8e-6;

/* The deterministic backward deals each head's blocks of keys to so many blocks of threads that every
 * multiprocessor gets one. A multiprocessor holds one at a time, so any that are left over make a second
 * wave. Each has a copy of dq to sum into, which is zeroed first and read at the end. */
static double ordered_seconds(const tl_gpu *gpu, tl_cost cost, double unordered)
{
    int64_t splits = tl_divide_up(gpu->multiprocessors, cost.ordered_heads),
            places = tl_round_up(splits * cost.ordered_heads, gpu->multiprocessors),
            turns = tl_divide_up(cost.ordered_blocks, splits);
    double busy = (double)(cost.ordered_heads * cost.ordered_blocks) / (double)(places * turns);
    return unordered / busy + 2 * (double)(splits - 1) * cost.ordered_bytes / gpu->bytes;
}

static double seconds_on(const tl_gpu *gpu, tl_cost cost)
{
    double moving = fmax(cost.bytes / gpu->bytes, cost.host_bytes / gpu->host_bytes),
           computing =
               fmax(cost.instructions / gpu->instructions, cost.operations / gpu->operations[cost.product]),
           busy = fmax(fmax(moving, computing), (double)cost.waits * WAIT);
    return (double)(1 + cost.more_launches) * LAUNCH +
           (cost.ordered_heads > 0 ? ordered_seconds(gpu, cost, busy) : busy);
}

void tl_bill_add(tl_bill *bill, tl_cost cost)
{
    tl_total *total = &bill->parts[cost.part];
    total->launches += (double)(1 + cost.more_launches);
    total->bytes += cost.bytes;
    total->instructions += cost.instructions;
    total->operations += cost.operations;
    for (int gpu = 0; gpu < TL_GPUS; gpu++)
        total->seconds[gpu] += seconds_on(&tl_gpus[gpu], cost);
}

void tl_bill_merge(tl_bill *bill, const tl_bill *other, double share)
{
    for (tl_cost_part part = 0; part < TL_COST_PARTS; part++) {
        tl_total *to = &bill->parts[part];
        const tl_total *from = &other->parts[part];
        to->launches += share * from->launches;
        to->bytes += share * from->bytes;
        to->instructions += share * from->instructions;
        to->operations += share * from->operations;
        for (int gpu = 0; gpu < TL_GPUS; gpu++)
            to->seconds[gpu] += share * from->seconds[gpu];
    }
}

double tl_bill_launches(const tl_bill *bill)
{
    double launches = 0;
    for (tl_cost_part part = 0; part < TL_COST_PARTS; part++)
        launches += bill->parts[part].launches;
    return launches;
}

double tl_bill_seconds(const tl_bill *bill, int gpu)
{
    double seconds = 0;
    for (tl_cost_part part = 0; part < TL_COST_PARTS; part++)
        seconds += bill->parts[part].seconds[gpu];
    return fmax(seconds, tl_bill_launches(bill) * QUEUEING);
}
