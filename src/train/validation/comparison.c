#include "train/validation/comparison.h"

#include "forecast/outputs.h"
#include "parallel/comm.h"
#include "train/validation/base_scores.h"
#include "verify/verdicts.h"

/* The sums of one output at one lead in one area, in physical units. An error is squared, or else the CRPS.
 */
enum { MODEL_WEIGHT, MODEL_ERROR, PERSISTENCE_ERROR, BASE_WEIGHT, BASE_ERROR, SUMS };

typedef struct {
    tl_scored_samples scored;
    tl_error_sums model; /* by block */
    tl_base_domain base;
    const tl_bootstrap *bootstrap;
    int members;
} compared_domain;

typedef struct {
    int lead;
    tl_weighting side;
    size_t output;
} cell;

/* sums: [block, SUMS] */
static void collect(const compared_domain *c, cell at, double *sums)
{
    double mul = fabsf(tl_output(&c->scored.domain->model->config->variables, (int)at.output)->mul);
    for (int block = 0; block < c->scored.blocks.count; block++) {
        tl_error_sums of_block = tl_error_sums_of_block(&c->model, block);
        tl_error_terms terms = tl_error_sums_at(&of_block, at.lead, at.side, at.output);
        double *own = sums + (size_t)block * SUMS;
        own[MODEL_WEIGHT] = terms.weight;
        own[MODEL_ERROR] =
            c->members > 1 ? tl_error_terms_crps(terms, c->members, 1) / mul : terms.model / (mul * mul);
        own[PERSISTENCE_ERROR] = terms.persistence / (mul * mul);
    }

    tl_samples samples = c->scored.samples;
    for (size_t s = 0; s < samples.count; s++) {
        tl_base_errors errors =
            tl_base_scores_at(&c->base, samples.times[s], at.lead, at.side == TL_OUTSIDE_REGION, at.output);
        double *own = sums + (size_t)c->scored.blocks.of_start[s] * SUMS;
        own[BASE_WEIGHT] += errors.weight;
        own[BASE_ERROR] += c->members > 1 ? errors.crps : errors.squared_error;
    }
}

static double score_of(const compared_domain *c, double error, double weight)
{
    return c->members > 1 ? error / weight : sqrt(error / weight);
}

static double half_interval(const compared_domain *c, const double *sums)
{
    double model[TL_RESAMPLES], base[TL_RESAMPLES];
    for (int r = 0; r < TL_RESAMPLES; r++) {
        double drawn[SUMS];
        tl_bootstrap_resample(c->bootstrap, r, sums, SUMS, drawn);
        model[r] = score_of(c, drawn[MODEL_ERROR], drawn[MODEL_WEIGHT]);
        base[r] = score_of(c, drawn[BASE_ERROR], drawn[BASE_WEIGHT]);
    }
    return tl_bootstrap_half_interval(c->bootstrap, model, base);
}

static void add_row(const compared_domain *c, cell at, json_t *rows)
{
    double sums[TL_MOST_BLOCKS * SUMS] = {0}, all[SUMS] = {0};
    collect(c, at, sums);
    for (int i = 0; i < c->scored.blocks.count * SUMS; i++)
        all[i % SUMS] += sums[i];
    if (all[MODEL_WEIGHT] == 0)
        return;

    double model = score_of(c, all[MODEL_ERROR], all[MODEL_WEIGHT]), base = NAN;
    tl_difference difference = {NAN, NAN};
    if (tl_base_scores_cover(all[BASE_WEIGHT], all[MODEL_WEIGHT])) {
        base = score_of(c, all[BASE_ERROR], all[BASE_WEIGHT]);
        difference = (tl_difference){model - base, half_interval(c, sums)};
    }

    const tl_domain *domain = c->scored.domain;
    const char *name = domain->recipe->name ? domain->recipe->name : "global";
    double persistence = c->members > 1 ? NAN : score_of(c, all[PERSISTENCE_ERROR], all[MODEL_WEIGHT]);
    json_array_append_new(
        rows, json_pack("{ss ss ss sf so so so so so ss?}", "domain", name, "area",
                        domain->recipe->name && at.side == TL_OUTSIDE_REGION ? "outside" : name, "variable",
                        tl_output(&domain->model->config->variables, (int)at.output)->name, "lead_hours",
                        (double)(at.lead * domain->source.timestep) / 3600, "model", tl_json_real(model),
                        "base", tl_json_real(base), "persistence", tl_json_real(persistence), "low",
                        tl_json_real(difference.value - difference.half_interval), "high",
                        tl_json_real(difference.value + difference.half_interval), "verdict",
                        tl_verdict_names[tl_verdict_of(TL_METRIC_RMSE, difference, base)]));
}

static void add_note(json_t *comparison, const char *text)
{
    json_t *notes = tl_json_at(comparison, "notes");
    if (!tl_json_has(notes, text))
        json_array_append_new(notes, json_string_nocheck(text));
}

static void add_domain(tl_ctx *ctx, compared_domain *c, json_t *comparison)
{
    const tl_domain *domain = c->scored.domain;
    if (c->base.obstacle) {
        const char *name = domain->model->graph->domain;
        add_note(comparison, tl_format(ctx, "not compared with the base%s%s: %s", name ? " in " : "",
                                       name ? name : "", c->base.obstacle));
        return;
    }

    c->bootstrap = tl_bootstrap_new(ctx, c->scored.blocks.count);
    cell at;
    for (at.side = TL_INSIDE_REGION; at.side <= TL_OUTSIDE_REGION; at.side++)
        for (at.output = 0; at.output < c->model.n_outputs; at.output++)
            for (at.lead = 1; at.lead <= c->scored.samples.steps; at.lead++)
                add_row(c, at, tl_json_at(comparison, "scores"));

    json_t *forecasts = tl_json_at(comparison, "forecasts");
    json_integer_set(forecasts, json_integer_value(forecasts) + (json_int_t)c->scored.samples.count);
    if (c->scored.blocks.count < TL_FEWEST_BLOCKS)
        add_note(comparison, tl_format(ctx, "a verdict needs forecasts from %d stretches of two days or more",
                                       TL_FEWEST_BLOCKS));
    if (domain->model->graph->output_mask && c->scored.samples.steps > 1)
        add_note(comparison, "the boundary of the limited area is " TL_ANALYSED_BOUNDARY);
}

/* `comparison` is NULL where nothing is compared. The sums of all blocks are added to `total`. */
static bool compare_domain(tl_ctx *ctx, tl_training *t, size_t index, const tl_validation_samples *samples,
                           tl_pictures pictures, json_t *comparison, tl_error_sums *total)
{
    tl_job *job = t->job;
    tl_samples compared = samples->compared;
    compared_domain c = {.scored = tl_error_sums_prepare(ctx, job, index, compared),
                         .members = job->recipe->ensemble.members};
    if (comparison)
        c.base = tl_base_scores_load(ctx, t->run->folder, job, index, samples);

    pictures.domain = c.scored.domain;
    pictures.start = compared.times[0];
    pictures.base = tl_shown_fields_of(c.scored.domain, compared.steps);
    pictures.base.values = c.base.shown.values;
    c.scored.visit_first = tl_pictures_draw;
    c.scored.payload = &pictures;

    int64_t timestep = job->network->config->timestep;
    c.scored.blocks = tl_bootstrap_blocks_by_time(ctx, compared.times, compared.count, timestep,
                                                  TL_MAX(TL_USUAL_BLOCK_SECONDS, compared.steps * timestep));
    if (!tl_ok(ctx) || !tl_error_sums_compute(ctx, &c.scored, t->stop, &c.model))
        return false;
    for (int block = 0; block < c.scored.blocks.count; block++)
        tl_error_sums_add(total, tl_error_sums_of_block(&c.model, block));
    if (comparison)
        add_domain(ctx, &c, comparison);
    return tl_ok(ctx);
}

bool tl_comparison_make(tl_ctx *ctx, tl_training *t, const tl_validation_samples *samples,
                        tl_known_sums *known)
{
    const tl_recipe *recipe = t->job->recipe;
    json_t *comparison = NULL;
    if (t->state->parent && tl_comm_is_root() &&
        (recipe->train.steps > 0 || recipe->train.compare_samples > 0))
        comparison = tl_json_own(ctx, json_pack("{sI ss si s[] s[]}", "step", (json_int_t)t->state->step,
                                                "metric", recipe->ensemble.members > 1 ? "crps" : "rmse",
                                                "forecasts", 0, "scores", "notes"));
    if (comparison && recipe->train.compare_samples == 0)
        add_note(comparison,
                 "not compared with the base: train.compare_samples is 0, which is its default in a "
                 "very short run; tl-verify compares the two");
    if (comparison && t->state->dates.leakage == TL_LEAKAGE && recipe->train.compare_samples > 0)
        add_note(comparison, "the run or one of its ancestors was trained on dates of the validation");

    tl_pictures pictures = {.maps = tl_sheet_new(ctx), .spectra = tl_sheet_new(ctx), .step = t->state->step};
    bool is_whole = tl_ok(ctx);
    for (size_t d = 0; is_whole && d < t->job->n_domains; d++) {
        tl_samples compared = samples[d].compared;
        if (compared.count == 0)
            continue;
        known[d] = (tl_known_sums){
            .samples = compared, .sums = tl_error_sums_new(ctx, t->job->domains[d].model, compared.steps, 1)};
        tl_scope scope = tl_scope_open(ctx);
        is_whole = compare_domain(ctx, t, d, &samples[d], pictures, comparison, &known[d].sums);
        tl_scope_close(ctx, scope);
    }
    if (!is_whole)
        return false;

    tl_sheet_publish(ctx, pictures.maps, tl_run_path(ctx, t->run, "maps.svg"));
    tl_sheet_publish(ctx, pictures.spectra, tl_run_path(ctx, t->run, "spectra.svg"));
    tl_run_state_set_comparison(t->state, comparison);
    return tl_ok(ctx);
}
