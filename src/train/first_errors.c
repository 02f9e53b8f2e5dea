#include "train/first_errors.h"

#include "job/balance.h"
#include "train/error_sums.h"
#include "train/probe.h"

/* The errors are those of so many probes, each from its own part of the record. */
enum { PROBES = 3 };

static tl_samples choose_samples(tl_ctx *ctx, const tl_job *job, size_t domain, tl_samples all)
{
    /* A short record is one part, since a probe fails if all its candidates are damaged. */
    size_t parts = all.count >= (size_t)8 * PROBES * TL_PROBED_SAMPLES ? PROBES : 1;
    tl_samples chosen = {.times = TL_NEW(ctx, int64_t, parts * TL_PROBED_SAMPLES), .steps = 1};
    for (size_t part = 0; part < parts; part++) {
        size_t first = part * all.count / parts, end = (part + 1) * all.count / parts;
        tl_samples found = tl_probe_choose(ctx, job, domain,
                                           (tl_samples){.times = all.times + first, .count = end - first}, 1);
        for (size_t i = 0; i < found.count; i++)
            chosen.times[chosen.count++] = found.times[i];
    }
    return chosen;
}

/* Of a single member. NaN where the output has no targets. */
static double mean_squared_error(const tl_error_sums *sums, int lead, tl_weighting area, size_t output)
{
    tl_error_terms terms = tl_error_sums_at(sums, lead, area, output);
    return (terms.model + terms.variance) / terms.weight;
}

/* Sets both [output]: the normalised RMSE outside the region, and that inside it over this. */
static void measure_errors(tl_ctx *ctx, tl_job *job, size_t domain, tl_samples all, double *outside,
                           double *ratios)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_scored_samples scored = tl_error_sums_prepare(ctx, job, domain, choose_samples(ctx, job, domain, all));
    scored.skips_loss = true;
    tl_error_sums sums;
    bool is_scored = tl_ok(ctx) && tl_error_sums_compute(ctx, &scored, NULL, &sums);
    for (size_t output = 0; is_scored && output < sums.n_outputs; output++) {
        outside[output] = sqrt(mean_squared_error(&sums, 1, TL_OUTSIDE_REGION, output));
        ratios[output] = sqrt(mean_squared_error(&sums, 1, TL_INSIDE_REGION, output)) / outside[output];
    }
    tl_scope_close(ctx, scope);
}

void tl_first_errors_balance(tl_ctx *ctx, tl_job *job, const tl_samples *samples)
{
    size_t outputs = (size_t)job->network->config->variables.n_outputs;
    double *outside = TL_NEW(ctx, double, outputs), *ratios = TL_NEW(ctx, double, outputs);
    bool is_first = true;
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++) {
        if (!tl_balance_awaits_errors(ctx, job, d))
            continue;
        measure_errors(ctx, job, d, samples[d], outside, ratios);

        /* The domains share the weights, and most of what lies outside them. */
        if (tl_ok(ctx) && is_first)
            tl_balance_lower_weights(ctx, job, outside);
        is_first = false;
        if (tl_ok(ctx) && job->domains[d].layout.graph->n_regional > 0)
            tl_balance_raise_scales(ctx, job, d, ratios);
    }
}

/* The power of the lead with which squared errors grow, as a mean over the outputs. It is taken outside the
 * region, where the model has its skill already, unless that is a limited area's boundary. NaN if no output
 * tells. */
static double measure_growth(tl_ctx *ctx, tl_job *job, size_t domain, tl_samples all)
{
    int leads = job->recipe->train.rollout;
    tl_weighting area = job->domains[domain].layout.graph->output_mask ? TL_AS_IN_LOSS : TL_OUTSIDE_REGION;
    tl_scope scope = tl_scope_open(ctx);
    tl_scored_samples scored =
        tl_error_sums_prepare(ctx, job, domain, tl_probe_choose(ctx, job, domain, all, leads));
    scored.skips_loss = true;

    double sum = 0, count = 0;
    tl_error_sums sums;
    bool is_scored = tl_ok(ctx) && tl_error_sums_compute(ctx, &scored, NULL, &sums);
    for (size_t output = 0; is_scored && output < sums.n_outputs; output++) {
        double growth =
            log(mean_squared_error(&sums, leads, area, output) / mean_squared_error(&sums, 1, area, output));
        if (isfinite(growth)) {
            sum += growth / log(leads);
            count++;
        }
    }
    tl_scope_close(ctx, scope);
    return count > 0 ? sum / count : NAN;
}

void tl_first_errors_weigh_leads(tl_ctx *ctx, tl_job *job, const tl_samples *samples)
{
    tl_recipe *recipe = job->recipe;
    if (!tl_ok(ctx) || !recipe->train.open.rollout || !recipe->train.open.lead_power ||
        recipe->train.rollout == 1)
        return;
    double growth = 0;
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++)
        growth += measure_growth(ctx, job, d, samples[d]) / (double)job->n_domains;
    if (!tl_ok(ctx) || isnan(growth))
        return;

    /* It is rounded up to a half, so that ranks and devices, which round otherwise, choose alike. */
    const double highest = 3;
    double of_loss = job->network->config->loss.parts->kind->degree == 1 ? growth / 2 : growth;
    recipe->train.lead_power = of_loss > 0 ? fmin(ceil(2 * of_loss) / 2, highest) : 0;
    for (size_t d = 0; d < job->n_domains; d++)
        job->network->models[d]->loss.lead_power = recipe->train.lead_power;
    tl_note(ctx, "default     train.lead_power=%g: the base's loss grows as the lead to the power of %.1f",
            recipe->train.lead_power, of_loss);
}
