#include "verify/forecast/models.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/collective.h"
#include "forecast/init_times.h"
#include "job/data_dates.h"
#include "job/datasets.h"
#include "job/locate.h"
#include "job/points.h"
#include "loader/integrity.h"
#include "loader/preflight.h"
#include "verify/forecast/areas.h"
#include "verify/forecast/limited.h"

static const json_t *stored_recipe(const tl_checkpoint *checkpoint)
{
    return tl_json_at(checkpoint->description, "recipe");
}

static bool is_regional(const tl_checkpoint *checkpoint)
{
    return checkpoint->graphs->n_regional > 0;
}

/* One recipe serves a base and its fine-tunes, so what it says of a model or a graph is left out. */
static bool is_about_data(tl_ctx *ctx, const char *key, bool with_domains)
{
    const char *group = tl_format(ctx, "%.*s", (int)strcspn(key, "."), key);
    if (tl_equal(group, "domains"))
        return with_domains && !tl_among(tl_last_part(key),
                                         "mesh_level margin_km loss_share boundary_km rim max_distance_km");
    return tl_after(key, "variables.rename") ||
           !tl_among(group, "graph model loss stages variables ensemble");
}

static json_t *settings_for(tl_ctx *ctx, const tl_verify_request *request, const tl_checkpoint *checkpoint,
                            bool with_domains)
{
    json_t *kept = tl_json_own(ctx, json_object());
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)request->settings, key, value)
        if (is_about_data(ctx, key, with_domains))
            json_object_set(kept, key, value);

    if (with_domains && request->domain)
        return tl_domain_choose(ctx, kept, stored_recipe(checkpoint), request->domain);
    return kept;
}

/* The global dataset that the checkpoint was trained on, if this machine has it; otherwise NULL. */
static json_t *own_global_dataset(tl_ctx *ctx, const tl_verify_request *request,
                                  const tl_checkpoint *checkpoint)
{
    json_t *dataset = json_object_get(stored_recipe(checkpoint), "global");
    return tl_locate_finds(ctx, dataset, json_object_get(request->settings, "data.search")) ? dataset : NULL;
}

/* Returns whether all of them opened. */
static bool open_jobs(tl_ctx *ctx, const tl_verify_request *request, tl_job **jobs)
{
    /* A base's path to its data is seldom one of this machine, so it may borrow that of its fine-tune. */
    const tl_checkpoint *checkpoints[TL_MOST_CHECKPOINTS] = {0};
    json_t *borrowed_global = NULL;
    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        checkpoints[c] = tl_checkpoint_open_collective(ctx, NULL, request->paths[c], NULL);
        if (checkpoints[c] && !borrowed_global)
            borrowed_global = own_global_dataset(ctx, request, checkpoints[c]);
    }

    for (int c = 0; c < request->count; c++) {
        if (!tl_ok(ctx) || !checkpoints[c])
            return false;

        tl_scope scope = tl_scope_labelled(ctx, request->paths[c]);
        json_t *settings = settings_for(ctx, request, checkpoints[c], is_regional(checkpoints[c]));
        bool lacks_global =
            !json_object_get(settings, "global") && !own_global_dataset(ctx, request, checkpoints[c]);
        if (settings && borrowed_global && lacks_global)
            json_object_set(settings, "global", borrowed_global);

        jobs[c] = tl_job_new(ctx, TL_FORECAST, checkpoints[c], settings, 0);
        tl_check(ctx, jobs[c]->network->config->timestep == jobs[0]->network->config->timestep,
                 "its step is not that of %s; verify them apart", request->paths[0]);
        tl_scope_merge(ctx, scope);
    }
    return tl_ok(ctx);
}

/* The job whose points and variables are scored: that with the most regional points, and of those the one
 * with the most outputs. */
static const tl_job *choose_reference(tl_job *const *jobs, int count)
{
    const tl_job *best = jobs[0];
    for (int c = 1; c < count; c++) {
        int order = TL_COMPARE(jobs[c]->network->graphs->n_regional, best->network->graphs->n_regional);
        if (order == 0)
            order = TL_COMPARE(jobs[c]->network->config->variables.n_outputs,
                               best->network->config->variables.n_outputs);
        if (order > 0)
            best = jobs[c];
    }
    return best;
}

/* The reference's own grid. If all models are global, the settings may still give a region to score them in.
 */
static const tl_cutout *choose_grid(tl_ctx *ctx, const tl_job *reference, tl_recipe *recipe)
{
    const tl_cutout *grid = reference->domains->layout.grid;
    if (grid->parts[TL_REGION].dataset || !recipe->domains->name)
        return grid;

    if (recipe->n_domains > 1) {
        tl_fail_usage(ctx, "there are several domains; choose one with --domain");
        return NULL;
    }
    recipe->global = reference->recipe->global;
    tl_locate_datasets(ctx, recipe, NULL);
    tl_data_dates_admit_all(ctx, recipe);
    const tl_dataset *regional = tl_datasets_open_regional(ctx, recipe->domains);
    if (!regional)
        return NULL;
    return tl_points_new(ctx, recipe->domains, grid->parts[TL_GLOBE].dataset, regional, NULL, false).grid;
}

static tl_period verified_period(tl_ctx *ctx, const tl_recipe *recipe)
{
    if (recipe->domains->validate)
        return *recipe->domains->validate;
    if (recipe->split.validate)
        return *recipe->split.validate;

    tl_note(ctx, "warning     split.validate is not set, so all dates count, those of training too");
    return (tl_period){.first = INT64_MIN, .last = INT64_MAX};
}

/* The starts of the period that suit --every, and from which every checkpoint can start. */
static tl_samples shared_starts(tl_ctx *ctx, const tl_verify_request *request,
                                const tl_verified_models *models, tl_period period)
{
    const tl_source *truth = &models->analysis->source;
    tl_samples all = tl_source_samples(ctx, truth, period, NULL, request->steps, "split.validate");
    bool is_inherited = !json_object_get(request->settings, "split.validate");
    if (tl_ok(ctx))
        tl_preflight_coverage(ctx, truth, period, all, "split.validate", is_inherited);

    int64_t every = tl_duration_option(ctx, "every", request->every, 1);
    tl_samples starts = {.times = all.times, .steps = request->steps};
    for (size_t s = 0; s < all.count; s++) {
        bool usable = all.times[s] % every < truth->timestep;
        for (int c = 0; c < request->count; c++)
            usable &= tl_has_inputs(&models->jobs[c]->domains->source, all.times[s]);
        if (usable)
            starts.times[starts.count++] = all.times[s];
    }
    tl_check(ctx, starts.count > 0,
             "no start of split.validate has the inputs of every checkpoint%s; choose other dates",
             request->every ? " and suits --every" : "");
    return starts;
}

/* Drops the starts whose truth, or whose inputs to any checkpoint, touch a damaged date. */
static void keep_sound_starts(tl_ctx *ctx, tl_verified_models *models, int count, tl_samples *starts)
{
    tl_preflight_keep_intact(ctx, &models->analysis->source, starts, "split.validate");
    tl_integrity_limit_damage(ctx, &models->analysis->source);

    tl_samples inputs = {.times = starts->times, .count = starts->count};
    for (int c = 0; c < count; c++) {
        tl_preflight_keep_intact(ctx, &models->jobs[c]->domains->source, &inputs, NULL);
        tl_integrity_limit_damage(ctx, &models->jobs[c]->domains->source);
    }
    starts->count = inputs.count;

    models->damaged_dates = tl_json_own(ctx, json_array());
    for (int c = 0; tl_ok(ctx) && c < count; c++)
        tl_integrity_list_damage(ctx, &models->jobs[c]->domains->source, models->damaged_dates);
}

/* Chooses the starts, and sets what follows from them: the leakage, the climatology and the blocks. */
static void choose_dates(tl_ctx *ctx, const tl_verify_request *request, tl_period period,
                         tl_verified_models *models, tl_accumulator *accumulator)
{
    tl_source *truth = &models->analysis->source;
    for (int c = 0; c < request->count; c++)
        truth->input_times = TL_MAX(truth->input_times, models->jobs[c]->network->config->input_times);
    tl_samples starts = shared_starts(ctx, request, models, period);
    keep_sound_starts(ctx, models, request->count, &starts);
    if (!tl_ok(ctx))
        return;
    accumulator->starts = starts.times;
    accumulator->n_starts = starts.count;

    tl_scored scored = {.periods = tl_leakage_sample_periods(ctx, truth, starts)};
    for (int c = 0; c < request->count; c++) {
        tl_system *system = &accumulator->systems.items[c];
        system->leakage = tl_leakage_of_checkpoint(ctx, models->jobs[c]->base, system->name, scored);
    }

    int64_t last_lead = request->steps * truth->timestep;
    tl_period used = {.first = starts.times[0] - (truth->input_times - 1) * truth->timestep,
                      .last = starts.times[starts.count - 1] + last_lead};
    models->climatology = tl_climatology_new(ctx, models->analysis, request->climate, used);

    int64_t block =
        tl_duration_option(ctx, "block", request->block, TL_MAX(TL_USUAL_BLOCK_SECONDS, last_lead));
    if (tl_ok(ctx))
        accumulator->blocks =
            tl_bootstrap_blocks_by_time(ctx, starts.times, starts.count, truth->timestep, block);
}

tl_verified_models tl_verified_models_open(tl_ctx *ctx, const tl_verify_request *request,
                                           tl_accumulator *accumulator)
{
    tl_verified_models models = {0};
    accumulator->systems = tl_systems_new(ctx, request, TL_BASELINES);
    bool opened = open_jobs(ctx, request, models.jobs);
    if (!opened)
        return models;
    for (int c = 0; c < request->count; c++)
        if (models.jobs[c]->network->config->noise.channels > 0)
            accumulator->systems.items[c].members = request->members;

    const tl_job *reference = choose_reference(models.jobs, request->count);
    const tl_checkpoint *base = reference->base;
    json_t *settings = settings_for(ctx, request, base, is_regional(base) || !request->domain);
    tl_recipe *recipe = tl_recipe_new(ctx, settings, stored_recipe(base), TL_OF_MODEL | TL_OF_RUN);
    const tl_cutout *grid = recipe && tl_ok(ctx) ? choose_grid(ctx, reference, recipe) : NULL;
    tl_limited_note_boundaries(ctx, request, models.jobs, &accumulator->systems);
    if (grid && tl_ok(ctx))
        grid = tl_limited_scored_grid(ctx, grid, models.jobs, request->count);
    accumulator->quantities =

        tl_quantities_new(ctx, &base->config->variables, request->variables, request->thresholds);
    if (!tl_ok(ctx) || !grid)
        return models;

    models.analysis = tl_analysis_new(ctx, grid, &reference->domains->source, accumulator->quantities,
                                      tl_variable_map_rules_of(recipe, recipe->domains));
    accumulator->areas = tl_areas_of_grid(ctx, grid, recipe->domains->name, request->areas);
    accumulator->leads = request->steps;
    accumulator->timestep = reference->domains->source.timestep;

    tl_period period = verified_period(ctx, recipe);
    if (models.analysis)
        choose_dates(ctx, request, period, &models, accumulator);
    return models;
}
