#include "train/validation/validate.h"

#include "base/lists.h"
#include "base/text.h"
#include "optim/schedule.h"
#include "parallel/comm.h"
#include "train/validation/base_scores.h"

#include <stdlib.h>

/* It has only the domains that have dates to validate on. */
struct tl_validator {
    tl_scored_samples domains[TL_MAX_DOMAINS];
    size_t count;
    const tl_validation_samples *samples; /* [domain of the job] */
    bool is_closing; /* it is no point of the curves, so it is not logged, and has no base beside it */
    const tl_known_sums *known; /* [domain of the job]; may be NULL */
};

tl_validator *tl_validator_new(tl_ctx *ctx, tl_job *job, const tl_validation_samples *samples)
{
    tl_validator *validator = TL_NEW(ctx, tl_validator, 1);
    validator->samples = samples;
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++)
        if (samples[d].validated.count > 0)
            validator->domains[validator->count++] = tl_error_sums_prepare(ctx, job, d, samples[d].validated);
    return tl_ok(ctx) && validator->count > 0 ? validator : NULL;
}

/* Where the scores of one domain go. */
typedef struct {
    const tl_scored_samples *scored;
    tl_validation *validation;
    tl_journal *journal; /* NULL if nothing is logged */
    tl_base_domain base; /* zeroed if there is none */
} report;

/* One output at one lead, under one weighting of the points. */
typedef struct {
    const tl_variable *variable;
    size_t output;
    int lead;
    tl_weighting weighting;
    tl_error_terms terms;
} cell;

/* Turns a sum of squares into a mean in the square of the variable's physical unit. */
static double to_physical_mean(const cell *c)
{
    return 1 / (c->terms.weight * c->variable->mul * c->variable->mul);
}

/* Keys follow Anemoi's: val_<dataset>_<metric>_metric/<dataset>/<variable>/<lead>. */
static void log_metric(tl_ctx *ctx, const report *r, const cell *c, const char *dataset, const char *metric,
                       double value)
{
    const char *key =
        tl_format(ctx, "val_%s_%s_metric/%s/%s/%d", dataset, metric, dataset, c->variable->name, c->lead);
    tl_journal_log(ctx, r->journal, key, r->validation->step, value);
}

/* This is the metric that Anemoi logs, and Anemoi calls its one dataset "data". */
static void log_weighted_mse(tl_ctx *ctx, const report *r, const cell *c)
{
    const char *dataset = r->scored->job->n_domains > 1 ? r->scored->domain->recipe->name : "data";
    log_metric(ctx, r, c, dataset, "mse", c->terms.model * to_physical_mean(c));
}

/* `side` is "" or "_outside". Both are the same at every step, so that a chart shows them as levels. */
static void add_baselines(tl_ctx *ctx, const report *r, const cell *c, const char *side,
                          tl_validation_score *score)
{
    if (isfinite(score->persistence))
        log_metric(ctx, r, c, score->domain, tl_format(ctx, "rmse%s_persistence", side), score->persistence);

    tl_base_errors sum = {0};
    tl_samples samples = r->scored->samples;
    for (size_t s = 0; s < samples.count; s++) {
        tl_base_errors errors = tl_base_scores_at(&r->base, samples.times[s], c->lead,
                                                  c->weighting == TL_OUTSIDE_REGION, c->output);
        sum.weight += errors.weight;
        sum.squared_error += errors.squared_error;
        sum.crps += errors.crps;
    }
    if (!tl_base_scores_cover(sum.weight, c->terms.weight))
        return;

    score->base_rmse = sqrt(sum.squared_error / sum.weight);
    log_metric(ctx, r, c, score->domain, tl_format(ctx, "rmse%s_base", side), score->base_rmse);
    if (!score->of_ensemble)
        return;
    score->base_crps = sum.crps / sum.weight;
    log_metric(ctx, r, c, score->domain, tl_format(ctx, "crps%s_base", side), score->base_crps);
}

/* `score` is any of that area and lead. */
static void log_ratio(tl_ctx *ctx, const report *r, const tl_validation_score *score, int lead)
{
    double ratio = tl_validation_ratio(r->validation, score);
    const char *side = tl_equal(score->area, score->domain) ? "" : "_outside";
    if (isfinite(ratio))
        tl_journal_log(ctx, r->journal,
                       tl_format(ctx, "val_rmse%s_over_base/%s/%d", side, score->domain, lead),
                       r->validation->step, ratio);
}

static void add_score(tl_ctx *ctx, const report *r, const cell *c)
{
    const tl_model *model = r->scored->domain->model;
    const char *region = r->scored->domain->recipe->name;
    const char *domain = region ? region : "global";
    bool outside = region && c->weighting == TL_OUTSIDE_REGION;
    int members = model->members.total;
    double unit = to_physical_mean(c);

    tl_validation_score *score = &r->validation->scores[r->validation->n_scores++];
    *score = (tl_validation_score){.domain = domain,
                                   .area = outside ? "outside" : domain,
                                   .variable = c->variable->name,
                                   .lead_hours = (double)(c->lead * model->config->timestep) / 3600,
                                   .rmse = sqrt(c->terms.model * unit),
                                   .persistence = sqrt(c->terms.persistence * unit),
                                   .of_ensemble = members > 1,
                                   .base_rmse = NAN,
                                   .base_crps = NAN};
    log_metric(ctx, r, c, domain, outside ? "rmse_outside" : "rmse", score->rmse);
    if (r->scored->job->recipe->train.compare_samples > 0)
        add_baselines(ctx, r, c, outside ? "_outside" : "", score);
    if (!score->of_ensemble)
        return;

    score->crps = tl_error_terms_crps(c->terms, members, 1) * unit * fabsf(c->variable->mul);
    score->spread = sqrt(c->terms.variance * unit);
    log_metric(ctx, r, c, domain, outside ? "crps_outside" : "crps", score->crps);
    log_metric(ctx, r, c, domain, outside ? "spread_outside" : "spread", score->spread);
}

static void report_lead(tl_ctx *ctx, const report *r, const tl_error_sums *sums, int lead)
{
    const tl_variables *variables = &r->scored->domain->model->config->variables;
    tl_weighting first = r->scored->domain->recipe->name ? TL_INSIDE_REGION : TL_OUTSIDE_REGION;
    for (tl_weighting weighting = first; weighting <= TL_AS_IN_LOSS; weighting++) {
        size_t earlier_scores = r->validation->n_scores;
        for (size_t output = 0; output < sums->n_outputs; output++) {
            cell c = {.variable = &variables->items[(size_t)variables->n_forcings + output],
                      .output = output,
                      .lead = lead,
                      .weighting = weighting,
                      .terms = tl_error_sums_at(sums, lead, weighting, output)};
            if (c.terms.weight == 0)
                continue;
            if (weighting == TL_AS_IN_LOSS)
                log_weighted_mse(ctx, r, &c);
            else
                add_score(ctx, r, &c);
        }
        if (r->validation->n_scores > earlier_scores)
            log_ratio(ctx, r, &r->validation->scores[earlier_scores], lead);
    }
}

static double mean_part(const tl_scored_samples *scored, const tl_error_sums *sums, int part)
{
    return tl_error_sums_loss(sums, part) / ((double)scored->samples.count * scored->samples.steps);
}

static double mean_loss(const tl_scored_samples *scored, const tl_error_sums *sums)
{
    double loss = 0;
    for (int part = 0; part < scored->domain->model->loss.count; part++)
        loss += mean_part(scored, sums, part);
    return loss;
}

/* Like the whole loss, each part is a mean over the domains. */
static void report_parts(tl_ctx *ctx, const tl_validator *validator, const tl_error_sums *sums,
                         const report *r)
{
    tl_loss loss = validator->domains->domain->model->loss;
    for (int part = 0; loss.count > 1 && part < loss.count; part++) {
        double sum = 0;
        for (size_t d = 0; d < validator->count; d++)
            sum += mean_part(&validator->domains[d], &sums[d], part);
        tl_journal_log(ctx, r->journal, tl_format(ctx, "val_loss_parts/%s", loss.terms[part].part->name),
                       r->validation->step, sum / (double)validator->count);
    }
}

static void report_domain(tl_ctx *ctx, const report *r, const tl_error_sums *sums)
{
    tl_scope scope = tl_scope_open(ctx);
    for (int lead = 1; lead <= r->scored->samples.steps; lead++)
        report_lead(ctx, r, sums, lead);
    if (r->scored->job->n_domains > 1)
        tl_journal_log(ctx, r->journal, tl_format(ctx, "val_loss/%s", r->scored->domain->recipe->name),
                       r->validation->step, mean_loss(r->scored, sums));
    tl_scope_close(ctx, scope);
}

/* Those of `all` that are not among `some`. */
static tl_samples other_samples(tl_ctx *ctx, tl_samples all, tl_samples some)
{
    tl_samples others = {.times = TL_NEW(ctx, int64_t, all.count), .steps = all.steps};
    for (size_t i = 0; i < all.count; i++)
        if (!bsearch(&all.times[i], some.times, some.count, sizeof *some.times, tl_compare_times))
            others.times[others.count++] = all.times[i];
    return others;
}

/* Known sums serve if all their forecasts are wanted. An ensemble's do not, since the noise of a forecast
 * depends on its place in the list. */
static bool compute_sums(tl_ctx *ctx, const tl_validator *validator, const tl_scored_samples *scored,
                         const tl_stop *stop, tl_error_sums *sums)
{
    const tl_known_sums *known =
        validator->known ? &validator->known[scored->domain - scored->job->domains] : NULL;
    if (!known || known->samples.count == 0 || known->samples.steps != scored->samples.steps ||
        tl_model_is_ensemble(scored->domain->model->config))
        return tl_error_sums_compute(ctx, scored, stop, sums);

    tl_scored_samples rest = *scored;
    rest.samples = other_samples(ctx, scored->samples, known->samples);
    if (rest.samples.count + known->samples.count != scored->samples.count)
        return tl_error_sums_compute(ctx, scored, stop, sums);

    *sums = known->sums;
    if (rest.samples.count == 0)
        return tl_ok(ctx);
    bool is_whole = tl_error_sums_compute(ctx, &rest, stop, sums);
    tl_error_sums_add(sums, known->sums);
    return is_whole;
}

const tl_validation *tl_validate(tl_ctx *ctx, const tl_validator *validator, const tl_training *t)
{
    int64_t step = t->state->step;
    tl_validation *validation = TL_NEW(ctx, tl_validation, 1);
    validation->step = step;
    tl_error_sums sums[TL_MAX_DOMAINS];
    size_t most_scores = 0;
    for (size_t d = 0; d < validator->count; d++) {
        const tl_scored_samples *scored = &validator->domains[d];
        if (!compute_sums(ctx, validator, scored, t->stop, &sums[d]))
            return NULL;
        validation->loss += mean_loss(scored, &sums[d]);
        validation->forecasts += (int64_t)scored->samples.count;
        most_scores += (size_t)scored->samples.steps * TL_WEIGHTINGS * sums[d].n_outputs;
    }
    validation->loss /= (double)validator->count;

    validation->scores = TL_NEW(ctx, tl_validation_score, most_scores);
    bool is_logged = !validator->is_closing && isfinite(validation->loss);
    report r = {.validation = validation, .journal = is_logged ? t->run->journal : NULL};
    bool has_base = !validator->is_closing && t->state->parent && t->job->recipe->train.compare_samples > 0 &&
                    tl_comm_is_root();
    for (size_t d = 0; d < validator->count; d++) {
        tl_scope scope = tl_scope_open(ctx);
        r.scored = &validator->domains[d];
        size_t index = (size_t)(r.scored->domain - t->job->domains);
        if (has_base)
            r.base = tl_base_scores_load(ctx, t->run->folder, t->job, index, &validator->samples[index]);
        report_domain(ctx, &r, &sums[d]);
        tl_scope_close(ctx, scope);
    }
    report_parts(ctx, validator, sums, &r);
    tl_journal_log(ctx, r.journal, TL_KEY_VALIDATION_LOSS, step, validation->loss);
    return validation;
}

bool tl_validate_closing(tl_ctx *ctx, const tl_validator *validator, tl_training *t, const json_t *chosen,
                         const tl_known_sums *known)
{
    const tl_recipe *recipe = t->job->recipe;
    int usual_steps = tl_schedule_validated_steps(recipe);
    int steps = tl_json_has(chosen, "train.validate_rollout") ? recipe->train.rollout : usual_steps;
    int most = tl_json_has(chosen, "train.validate_samples") ? 0 : recipe->train.validate_samples;
    if (steps >= usual_steps && most == recipe->train.validate_samples)
        return true;

    tl_scope scope = tl_scope_open(ctx);
    tl_validator closing = *validator;
    closing.is_closing = true;
    closing.known = known;
    for (size_t d = 0; tl_ok(ctx) && d < validator->count; d++) {
        size_t index = (size_t)(validator->domains[d].domain - t->job->domains);
        tl_samples samples =
            tl_intake_closing_samples(ctx, t->job, index, TL_MIN(steps, usual_steps), (size_t)most);
        closing.domains[d] = tl_error_sums_prepare(ctx, t->job, index, samples);
    }
    const tl_validation *result = tl_ok(ctx) ? tl_validate(ctx, &closing, t) : NULL;
    tl_check(ctx, !result || isfinite(result->loss), "the validation loss is not finite after step %lld",
             (long long)t->state->step);
    bool is_whole = result && tl_ok(ctx);
    if (is_whole)
        tl_run_state_set_validation(t->state, result);
    tl_scope_close(ctx, scope);
    return is_whole;
}
