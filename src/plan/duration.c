#include "plan/duration.h"

#include "optim/muon.h"
#include "optim/schedule.h"

/* For each trained value, the gradient's norm reads one float, and AdamW reads four and writes four. */
static tl_bill update_of(const tl_job *job)
{
    const tl_network *network = job->network;
    tl_bill bill = {0};
    for (const tl_parameter *p = network->parameters; p < network->parameters + network->n_parameters; p++) {
        if (!p->trained)
            continue;
        tl_cost adamw = {TL_COST_OTHER, .bytes = 9 * sizeof(float) * (double)tl_parameter_size(p),
                         .more_launches = 2};
        bool is_muon = tl_optimiser_uses_muon(job->recipe, p);
        tl_bill_add(&bill, is_muon ? tl_muon_cost(job->work.on, p->shape[0], p->shape[1]) : adamw);
    }
    return bill;
}

/* The mean rollout of the run, as a share of its longest, from evenly spaced steps. */
static double rollout_share(const tl_recipe *recipe)
{
    int64_t steps = recipe->train.steps, probes = TL_MIN(steps, 10000), sum = 0;
    for (int64_t i = 0; i < probes; i++)
        sum += tl_schedule_rollout(recipe, i * steps / probes);
    return probes > 0 ? (double)sum / (double)(probes * recipe->train.rollout) : 0;
}

static json_t *gpu_json(const tl_job *job, const tl_bill *sample, int gpu)
{
    const tl_recipe *recipe = job->recipe;
    json_t *parts = json_object();
    for (tl_cost_part part = 0; part < TL_COST_PARTS; part++)
        json_object_set_new(parts, tl_cost_names[part], json_real(sample->parts[part].seconds[gpu]));

    tl_bill update = update_of(job);
    double sample_seconds = tl_bill_seconds(sample, gpu);
    double update_seconds = tl_bill_seconds(&update, gpu);
    double batch_seconds = sample_seconds * (double)tl_divide_up(recipe->train.batch, job->replicas);
    double run_hours = recipe->train.steps * (batch_seconds * rollout_share(recipe) + update_seconds) / 3600;
    return json_pack("{sb sf sf sf so}", "calibrated", tl_gpus[gpu].calibrated, "sample_seconds",
                     sample_seconds, "step_seconds", batch_seconds + update_seconds, "run_hours", run_hours,
                     "parts", parts);
}

json_t *tl_duration_json(const tl_job *job, const tl_estimate *estimate)
{
    json_t *gpus = json_object(), *work = json_object();
    for (int gpu = 0; gpu < TL_GPUS; gpu++)
        json_object_set_new(gpus, tl_gpus[gpu].name, gpu_json(job, &estimate->sample, gpu));
    for (tl_cost_part part = 0; part < TL_COST_PARTS; part++) {
        const tl_total *total = &estimate->sample.parts[part];
        json_object_set_new(work, tl_cost_names[part],
                            json_pack("{sf sf sf sf}", "launches", total->launches, "bytes", total->bytes,
                                      "operations", total->operations, "instructions", total->instructions));
    }
    return json_pack("{so sf so}", "gpus", gpus, "launches", tl_bill_launches(&estimate->sample), "work",
                     work);
}

json_t *tl_duration_of_stages(const json_t *duration, const json_t *stages)
{
    json_t *whole = json_deep_copy(duration), *gpu, *stage;
    const char *name, *stage_name;
    json_object_foreach (json_object_get(whole, "gpus"), name, gpu) {
        double hours = 0;
        json_object_foreach ((json_t *)stages, stage_name, stage)
            hours +=
                tl_json_number(json_object_get(tl_json_at(stage, "estimate.gpus"), name), "run_hours", 0);
        json_object_set_new(gpu, "run_hours", json_real(hours));
    }
    return whole;
}
