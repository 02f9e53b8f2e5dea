#include "train/validate.h"

#include "train/error_sums.h"
#include "train/intake.h"

/* It has only the domains that have dates to validate on. */
struct tl_validator {
    tl_scored_samples domains[TL_MAX_DOMAINS];
    size_t count;
};

tl_validator *tl_validator_new(tl_ctx *ctx, tl_job *job)
{
    tl_validator *validator = TL_NEW(ctx, tl_validator, 1);
    for (size_t d = 0; d < job->n_domains; d++) {
        tl_samples samples = tl_intake_validation_samples(ctx, job, d);
        if (tl_ok(ctx) && samples.count > 0)
            validator->domains[validator->count++] = tl_error_sums_prepare(ctx, job, d, samples);
    }
    return tl_ok(ctx) && validator->count > 0 ? validator : NULL;
}

/* Where the scores of one domain go. */
typedef struct {
    const tl_scored_samples *scored;
    tl_validation *validation;
    tl_journal *journal; /* NULL if nothing is logged */
} report;

/* One output at one lead, under one weighting of the points. */
typedef struct {
    const tl_variable *variable;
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
        for (size_t output = 0; output < sums->n_outputs; output++) {
            cell c = {.variable = &variables->items[(size_t)variables->n_forcings + output],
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

const tl_validation *tl_validate(tl_ctx *ctx, const tl_validator *validator, tl_journal *journal,
                                 int64_t step, const tl_stop *stop)
{
    tl_validation *validation = TL_NEW(ctx, tl_validation, 1);
    validation->step = step;
    tl_error_sums sums[TL_MAX_DOMAINS];
    size_t most_scores = 0;
    for (size_t d = 0; d < validator->count; d++) {
        const tl_scored_samples *scored = &validator->domains[d];
        if (!tl_error_sums_compute(ctx, scored, stop, &sums[d]))
            return NULL;
        validation->loss += mean_loss(scored, &sums[d]);
        validation->forecasts += (int64_t)scored->samples.count;
        most_scores += (size_t)scored->samples.steps * TL_WEIGHTINGS * sums[d].n_outputs;
    }
    validation->loss /= (double)validator->count;

    validation->scores = TL_NEW(ctx, tl_validation_score, most_scores);
    report r = {.validation = validation, .journal = isfinite(validation->loss) ? journal : NULL};
    for (size_t d = 0; d < validator->count; d++) {
        r.scored = &validator->domains[d];
        report_domain(ctx, &r, &sums[d]);
    }
    report_parts(ctx, validator, sums, &r);
    tl_journal_log(ctx, r.journal, TL_KEY_VALIDATION_LOSS, step, validation->loss);
    return validation;
}
