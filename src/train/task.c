#include "train/task.h"

#include "parallel/comm.h"

#include <zlib.h>

tl_period tl_task_sampled_period(const tl_training *t, size_t domain)
{
    const tl_sample_record *record = &t->state->samples[domain];
    return (tl_period){record->first, record->last};
}

void tl_task_record_samples(tl_ctx *ctx, tl_training *t, size_t domain, const int64_t *times, size_t count)
{
    tl_sample_record *record = &t->state->samples[domain];
    if (!tl_require(ctx, count > 0 && (record->count == 0 || count == record->count),
                    "the data now gives %zu samples where the run had %zu, so it cannot continue exactly; "
                    "restore the data, or use tl-fork",
                    count, record->count))
        return;

    int64_t checksum = (int64_t)crc32_z(0, (const Bytef *)times, count * sizeof *times);
    if (!tl_require(
            ctx, record->checksum < 0 || checksum == record->checksum,
            "the data now gives samples at other dates than the run had, so it cannot continue exactly; "
            "restore the data, or use tl-fork"))
        return;

    tl_comm_compare(ctx, times, count * sizeof *times, "samples");
    *record =
        (tl_sample_record){.count = count, .first = times[0], .last = times[count - 1], .checksum = checksum};
}

void tl_task_replay_turns(tl_training *t)
{
    const tl_recipe *recipe = t->job->recipe;
    t->turns = (tl_turns){.count = recipe->n_domains};
    for (size_t d = 0; d < t->turns.count; d++) {
        double given = recipe->domains[d].weight;
        t->turns.weights[d] = isnan(given) ? (double)t->state->samples[d].count : given;
    }
    for (int64_t step = 0; step < t->state->step; step++)
        tl_schedule_take_turn(&t->turns);
}

tl_snapshot tl_task_snapshot(tl_ctx *ctx, const tl_training *t)
{
    tl_snapshot snapshot = {.job = t->job,
                            .state = t->state,
                            .task_fields = tl_json_own(ctx, json_object()),
                            .optimiser = t->optimiser->state};
    t->task->store(ctx, t, snapshot.task_fields);

    if (t->state->step == 0) {
        snapshot.optimiser.n_others = 0;
        if (t->optimiser->inherited <= 0)
            snapshot.optimiser.moments = NULL;
    }
    return snapshot;
}
