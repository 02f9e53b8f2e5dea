#include "job/placement.h"

#include "base/text.h"
#include "parallel/comm.h"

tl_placement tl_placement_of_recipe(tl_ctx *ctx, tl_recipe *recipe, bool only_planned)
{
    tl_comm comm = only_planned ? (tl_comm){.local_size = 1} : tl_comm_own();
    tl_device_request request = {.device = recipe->device,
                                 .precision = recipe->precision,
                                 .threads = recipe->threads,
                                 .only_planned = only_planned,
                                 .local_rank = comm.local_rank,
                                 .local_size = comm.local_size};
    tl_placement on = tl_device_place(ctx, request);

    recipe->device_chose_precision = tl_equal(recipe->precision, "auto");
    recipe->precision = on.products == TS_BFLOAT16 ? "bf16" : "fp32";
    return on;
}
