#include "job/placement.h"

#include "base/text.h"
#include "parallel/comm.h"

tl_placement tl_place_recipe(tl_ctx *ctx, tl_recipe *recipe, bool only_planned)
{
    tl_team team = only_planned ? (tl_team){.local_size = 1} : tl_own_team();
    tl_placement on = tl_place(ctx, (tl_wish){recipe->device, recipe->precision, recipe->threads,
                                              only_planned, team.local_rank, team.local_size});
    recipe->device_chose_precision = tl_equal(recipe->precision, "auto");
    recipe->precision = on.products == TS_BFLOAT16 ? "bf16" : "fp32";
    return on;
}
