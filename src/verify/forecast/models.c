#include "verify/forecast/models.h"

#include "forecast/init_times.h"
#include "job/datasets.h"
#include "loader/derived_fields.h"
#include "loader/integrity.h"
#include "loader/preflight.h"
#include "verify/forecast/areas.h"
#include "verify/forecast/checkpoints.h"
#include "verify/forecast/limited.h"
#include "verify/forecast/quantities.h"
#include "verify/forecast/truth.h"

#include <stdlib.h>

/* The models, in the order of the systems. jobs: [checkpoint]. */
static void open_models(tl_ctx *ctx, const tl_verify_request *request, tl_job *const *jobs,
                        const tl_systems *systems, tl_verified_models *models)
{
    models->count = systems->n_models;
    for (int m = 0; tl_ok(ctx) && m < models->count; m++) {
        tl_system *system = &systems->items[m];
        tl_verified_model *model = &models->items[m];
        model->name = system->name;
        if (!system->of_files) {
            *model = tl_verified_model_of_job(ctx, system->name, jobs[system->number]);
            system->members = model->job->network->config->noise.channels > 0 ? request->members : 1;
            continue;
        }

        model->stored =
            tl_stored_open(ctx, &request->forecasts[system->number], request->most_stored_members);
        if (model->stored) {
            model->grid = model->stored->grid;
            model->variables = &model->stored->variables;
            system->members = model->stored->members;
        }
    }
}

static tl_period verified_period(tl_ctx *ctx, const tl_verify_request *request, const tl_recipe *recipe)
{
    if (recipe->domains->validate)
        return *recipe->domains->validate;
    if (recipe->split.validate)
        return *recipe->split.validate;

    if (request->count > 0)
        tl_note(ctx, "warning     split.validate is not set, so all dates count, those of training too");
    return (tl_period){.first = INT64_MIN, .last = INT64_MAX};
}

/* The analyses, of which a sample spans the inputs of every checkpoint. */
static tl_analysis *open_analysis(tl_ctx *ctx, const tl_schedule *schedule, const tl_job *reference,
                                  const tl_recipe *recipe)
{
    tl_source like = {.timestep = schedule->step,
                      .input_times = 1,
                      .policy = tl_datasets_policy(reference ? reference->recipe : recipe)};
    for (const tl_verified_model *m = schedule->models; m < schedule->models + schedule->n_models; m++) {
        const tl_source *own = m->job ? &m->job->domains->source : &like;
        like.input_times =
            TL_MAX(like.input_times, 1 + (int)((own->input_times - 1) * own->timestep / like.timestep));
    }

    /* Sums that state no period cover the time between the dates, as they do for a model of that step. */
    tl_variable_map_rules rules = tl_variable_map_rules_of(recipe, recipe->domains);
    int64_t frequency = schedule->truth->parts[TL_GLOBE].dataset->frequency;
    if (rules.unstated_period == 0 && reference && frequency < schedule->step &&
        reference->domains->source.timestep == frequency)
        rules.unstated_period = frequency;
    return tl_analysis_new(ctx, schedule->truth, &like, schedule->quantities, rules);
}

/* The starts of the period for which the analyses have all states. */
static tl_samples starts_with_truth(tl_ctx *ctx, const tl_schedule *schedule, const tl_source *truth,
                                    int steps)
{
    const tl_verify_request *request = schedule->request;
    tl_samples all = tl_source_samples(ctx, truth, schedule->period, NULL, steps, "split.validate");
    bool only_bounds = !json_object_get(request->settings, "split.validate") || request->n_forecasts > 0;
    if (tl_ok(ctx) && request->count > 0)
        tl_preflight_coverage(ctx, truth, schedule->period, all, "split.validate", only_bounds);
    return all;
}

/* The starts that the analyses and all models have. It counts in the systems those that files lack. */
static tl_samples shared_starts(tl_ctx *ctx, const tl_schedule *schedule, const tl_analysis *analysis,
                                const tl_systems *systems)
{
    int64_t last_lead = schedule->leads[schedule->n_leads - 1];
    tl_samples starts = {.times = TL_NEW(ctx, int64_t, schedule->n_starts),
                         .steps = (int)(last_lead / schedule->step)};
    tl_samples analysed =
        analysis ? starts_with_truth(ctx, schedule, &analysis->source, starts.steps) : starts;
    for (size_t s = 0; tl_ok(ctx) && s < schedule->n_starts; s++) {
        const int64_t *time = &schedule->starts[s];
        bool has_truth =
            analysis ? bsearch(time, analysed.times, analysed.count, sizeof *time, tl_compare_times) != NULL
                     : *time + last_lead <= schedule->period.last;
        for (int m = 0; has_truth && m < schedule->n_models; m++)
            systems->items[m].lacking_starts += schedule->lacked[s] >> m & 1;
        if (has_truth && !schedule->lacked[s])
            starts.times[starts.count++] = *time;
    }

    for (const tl_system *system = systems->items; system < systems->items + systems->n_models; system++)
        if (system->lacking_starts > 0)
            tl_note(ctx,
                    "starts      %d left out for all models, since %s lacks them, or a lead, member or "
                    "variable of them",
                    system->lacking_starts, system->name);
    tl_check(ctx, starts.count > 0,
             "no start of split.validate has the inputs of every checkpoint%s%s; choose other dates%s",
             schedule->request->n_forecasts > 0 ? " and all leads in the files" : "",
             schedule->request->every ? " and suits --every" : "",
             schedule->request->n_forecasts > 0 ? ", or fewer --steps" : "");
    return starts;
}

/* Drops the starts whose truth, or whose inputs to any checkpoint, touch a damaged date. */
static void keep_sound_starts(tl_ctx *ctx, const tl_verified_models *models, tl_samples *starts)
{
    tl_preflight_keep_intact(ctx, &models->analysis->source, starts, "split.validate");
    tl_integrity_limit_damage(ctx, &models->analysis->source);

    tl_samples inputs = {.times = starts->times, .count = starts->count};
    for (const tl_verified_model *m = models->items; m < models->items + models->count; m++) {
        if (!m->job)
            continue;
        tl_preflight_keep_intact(ctx, &m->job->domains->source, &inputs, NULL);
        tl_integrity_limit_damage(ctx, &m->job->domains->source);
        if (tl_ok(ctx))
            tl_integrity_list_damage(ctx, &m->job->domains->source, models->damaged_dates);
    }
    starts->count = inputs.count;
}

/* Sets what follows from the starts and the analyses: the leakage and the climatology. */
static void relate_to_analyses(tl_ctx *ctx, const tl_verify_request *request, tl_verified_models *models,
                               const tl_systems *systems, tl_samples starts)
{
    const tl_source *truth = &models->analysis->source;
    tl_scored scored = {.periods = tl_leakage_sample_periods(ctx, truth, starts)};
    for (int m = 0; m < models->count; m++)
        if (models->items[m].job)
            systems->items[m].leakage =
                tl_leakage_of_checkpoint(ctx, models->items[m].job->base, systems->items[m].name, scored);

    tl_period used = {.first = starts.times[0] - (truth->input_times - 1) * truth->timestep,
                      .last = starts.times[starts.count - 1] + starts.steps * truth->timestep};
    models->climatology = tl_climatology_new(ctx, models->analysis, request->climate, used);
}

static void choose_dates(tl_ctx *ctx, const tl_schedule *schedule, tl_verified_models *models,
                         tl_accumulator *accumulator)
{
    tl_samples starts = shared_starts(ctx, schedule, models->analysis, &accumulator->systems);
    if (tl_ok(ctx) && models->analysis)
        keep_sound_starts(ctx, models, &starts);
    if (!tl_ok(ctx))
        return;
    if (models->analysis)
        relate_to_analyses(ctx, schedule->request, models, &accumulator->systems, starts);

    accumulator->starts = starts.times;
    accumulator->n_starts = starts.count;
    accumulator->leads = schedule->n_leads;
    accumulator->lead_seconds = schedule->leads;
    accumulator->timestep = schedule->step;

    int64_t last_lead = schedule->leads[schedule->n_leads - 1];
    int64_t block =
        tl_duration_option(ctx, "block", schedule->request->block, TL_MAX(TL_USUAL_BLOCK_SECONDS, last_lead));
    if (tl_ok(ctx))
        accumulator->blocks =
            tl_bootstrap_blocks_by_time(ctx, starts.times, starts.count, schedule->step, block);
    if (schedule->request->n_forecasts > 0)
        tl_note(ctx, "shared      %zu starts, and %d leads from %s to %s", starts.count, schedule->n_leads,
                tl_duration_label((double)schedule->leads[0]).text,
                tl_duration_label((double)last_lead).text);
}

/* Sets the schedule's quantities, starts and leads, and the models' variables. */
static void make_schedule(tl_ctx *ctx, tl_schedule *schedule, tl_verified_models *models, const tl_job *job)
{
    const tl_verified_model *reference = NULL;
    for (int m = 0; job && m < models->count; m++)
        if (models->items[m].job == job)
            reference = &models->items[m];

    tl_variables *variables =
        tl_verified_variables(ctx, reference, schedule->truth, models->items, models->count);
    models->variables = variables;
    for (int m = 0; m < models->count; m++)
        if (models->items[m].stored)
            tl_stored_derive(ctx, models->items[m].stored, variables);
    tl_verified_quantities_choose(ctx, schedule, variables, reference);
    if (tl_ok(ctx))
        tl_schedule_choose(ctx, schedule);
    if (tl_ok(ctx))
        tl_verified_quantities_settle_periods(ctx, schedule, variables);
}

/* Derives what the models forecast and the analyses lack. The reference has done so for its own datasets. */
static void complete_truth(tl_ctx *ctx, const tl_cutout *grid, const tl_job *reference,
                           const tl_verified_models *models)
{
    for (int p = 0; grid && p < TL_PARTS; p++) {
        const tl_dataset *dataset = grid->parts[p].dataset;
        if (!dataset || (reference && dataset == reference->domains->layout.grid->parts[p].dataset))
            continue;
        const json_t *may_lack = p == TL_REGION ? models->recipe->domains->may_lack : NULL;
        for (int m = 0; m < models->count; m++)
            tl_derived_fields_add(
                ctx, dataset,
                tl_derived_fields_lacking(ctx, dataset, models->items[m].variables, may_lack, false));
    }
}

tl_verified_models tl_verified_models_open(tl_ctx *ctx, const tl_verify_request *request,
                                           tl_accumulator *accumulator)
{
    tl_verified_models models = {.damaged_dates = tl_json_own(ctx, json_array())};
    tl_job *jobs[TL_MOST_CHECKPOINTS] = {0};
    accumulator->systems = tl_systems_new(ctx, request, TL_BASELINES);
    if (!tl_checkpoints_open(ctx, request, jobs))
        return models;

    const tl_job *reference = tl_checkpoints_reference(jobs, request->count);
    tl_recipe *recipe = tl_checkpoints_recipe(ctx, request, reference);
    models.recipe = recipe;
    const tl_cutout *grid = recipe && tl_ok(ctx) ? tl_truth_grid(ctx, reference, recipe) : NULL;
    if (!grid && request->n_observations == 0)
        tl_fail_usage(ctx, "there is nothing to score against; give analyses as global=DATASET or "
                           "domains.NAME.dataset=DATASET, or reports as --observations");
    open_models(ctx, request, jobs, &accumulator->systems, &models);
    if (!tl_ok(ctx) || !recipe)
        return models;

    complete_truth(ctx, grid, reference, &models);
    tl_limited_note_boundaries(ctx, request, models.items, &accumulator->systems);
    tl_schedule schedule = {.request = request,
                            .models = models.items,
                            .n_models = models.count,
                            .truth =
                                grid ? tl_limited_scored_grid(ctx, grid, models.items, models.count) : NULL,
                            .period = verified_period(ctx, request, recipe)};
    if (tl_ok(ctx))
        make_schedule(ctx, &schedule, &models, reference);
    if (!tl_ok(ctx))
        return models;

    accumulator->quantities = schedule.quantities;
    if (grid) {
        models.analysis = open_analysis(ctx, &schedule, reference, recipe);
        const char *region = recipe->domains->name ? recipe->domains->name : "region";
        accumulator->areas = tl_areas_of_grid(ctx, schedule.truth, region, request->areas);
    }
    if (tl_ok(ctx))
        choose_dates(ctx, &schedule, &models, accumulator);
    return models;
}
