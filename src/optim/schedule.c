#include "optim/schedule.h"

#include "base/text.h"

double tl_schedule_rate(const tl_recipe *recipe, int64_t done)
{
    int warmup = recipe->train.warmup < 0 ? TL_MIN(recipe->train.steps / 10, 1000) : recipe->train.warmup;
    double peak = recipe->train.lr, least = fmin(recipe->train.min_lr, peak);
    if (done < warmup)
        return peak * (double)done / warmup;

    int length = recipe->train.cosine_steps > 0 ? recipe->train.cosine_steps : recipe->train.steps;
    if (tl_equal(recipe->train.schedule, "trapezoid"))
        return least + (peak - least) * fmin(2 * (double)TL_MAX(length - done, 0) / length, 1);
    return least + (peak - least) * (1 + cos(M_PI * (double)TL_MIN(done, length) / length)) / 2;
}

int tl_schedule_rollout(const tl_recipe *recipe, int64_t done)
{
    int first = recipe->train.rollout_start, last = recipe->train.rollout;
    int64_t length = recipe->train.steps;
    if (recipe->train.rollout_share < 1) {
        length = llround(recipe->train.rollout_share * recipe->train.steps);
        done -= recipe->train.steps - length;
        if (done < 0)
            return 1;
        if (first < 0)
            first = 2;
    }
    if (first < 0)
        return last;

    /* By default, each length gets as many steps. */
    int64_t increases = recipe->train.rollout_every > 0 ? done / recipe->train.rollout_every
                                                        : done * (last - first + 1) / TL_MAX(length, 1);
    return (int)TL_MIN(first + increases, last);
}

int tl_schedule_validated_steps(const tl_recipe *recipe)
{
    return recipe->train.validate_rollout < 0 ? recipe->train.rollout : recipe->train.validate_rollout;
}

size_t tl_schedule_take_turn(tl_turns *turns)
{
    /* Sainte-Lague's rule. */
    size_t next = 0;
    for (size_t d = 1; d < turns->count; d++)
        if (((double)turns->taken[d] + 0.5) / turns->weights[d] <
            ((double)turns->taken[next] + 0.5) / turns->weights[next])
            next = d;
    turns->taken[next]++;
    return next;
}
