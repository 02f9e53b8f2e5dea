#include "plan/divisions.h"

static bool allows_groups(const tl_job *job, int groups)
{
    int wanted = job->recipe->parallel.member_groups;
    return wanted <= 0 || job->ranks == 1 || groups == wanted;
}

static tl_divisions require_any(tl_ctx *ctx, const tl_job *job, tl_divisions divisions)
{
    if (divisions.count == 0)
        tl_fail_usage(ctx,
                      "parallel.member_groups (%d) must divide the members and, with parallel.shards, the %d "
                      "ranks; change it, or leave it out",
                      job->recipe->parallel.member_groups, job->ranks);
    return tl_ok(ctx) ? divisions : (tl_divisions){0};
}

/* The most groups into which so many ranks can divide a training sample; 0 if the settings allow none. */
static int most_groups(const tl_job *job, int ranks_of_a_sample)
{
    const tl_recipe *recipe = job->recipe;
    for (int groups = ranks_of_a_sample; groups > 0; groups--) {
        bool divides = ranks_of_a_sample % groups == 0 && recipe->ensemble.members % groups == 0;
        bool allows_shards =
            recipe->parallel.shards <= 0 || ranks_of_a_sample / groups == recipe->parallel.shards;
        if (divides && allows_shards && allows_groups(job, groups))
            return groups;
    }
    return 0;
}

tl_divisions tl_divisions_for_training(tl_ctx *ctx, const tl_job *job)
{
    tl_divisions divisions = {.items = TL_NEW(ctx, tl_division, (size_t)job->ranks)};
    /* With fewer ranks to a sample, some replicas would have no sample. Such a division is the last resort.
     */
    int fewest_busy = (int)tl_divide_up(job->ranks, job->recipe->train.batch);
    bool previous_idles = false;

    for (int ranks = 1; ranks <= job->ranks; ranks++) {
        int groups = job->ranks % ranks == 0 ? most_groups(job, ranks) : 0;
        if (groups == 0)
            continue;
        if (previous_idles)
            divisions.count = 0;
        divisions.items[divisions.count++] = (tl_division){.shards = ranks / groups, .groups = groups};
        previous_idles = ranks < fewest_busy;
    }
    return require_any(ctx, job, divisions);
}

tl_divisions tl_divisions_for_forecast(tl_ctx *ctx, const tl_job *job)
{
    tl_divisions divisions = {.items = TL_NEW(ctx, tl_division, (size_t)job->ranks)};
    for (int groups = job->ranks; groups > 0; groups--) {
        bool all_have_members = (groups - 1) * TL_MAX(job->at_once, 1) < TL_MAX(job->forecast_members, 1);
        if (job->ranks % groups == 0 && all_have_members && allows_groups(job, groups))
            divisions.items[divisions.count++] =
                (tl_division){.shards = job->ranks / groups, .groups = groups};
    }
    return require_any(ctx, job, divisions);
}
