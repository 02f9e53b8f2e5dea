#include "verify/forecast/models.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/collective.h"
#include "forecast/init_times.h"
#include "job/datasets.h"
#include "job/points.h"
#include "loader/audit.h"
#include "loader/ledger.h"
#include "track/mlflow.h"

static const json_t *stored_of(const tl_checkpoint *checkpoint)
{
    return tl_json_at(checkpoint->description, "recipe");
}

/* One recipe serves a base and its fine-tunes, so what it says of a model or a graph is left out. */
static json_t *settings_for(tl_ctx *ctx, const tl_verification *request, const tl_checkpoint *checkpoint,
                            bool regional)
{
    json_t *kept = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)request->settings, key, value) {
        const char *group = tl_format(ctx, "%.*s", (int)strcspn(key, "."), key);
        bool of_domain = tl_equal(group, "domains");
        if (of_domain ? regional && !tl_among(tl_last_part(key), "mesh_level margin_km loss_share")
                      : !tl_among(group, "graph model loss stages variables ensemble") ||
                            tl_after(key, "variables.rename"))
            json_object_set(kept, key, value);
    }
    return regional && request->domain ? tl_choose_domain(ctx, kept, stored_of(checkpoint), request->domain)
                                       : kept;
}

static bool is_regional(const tl_checkpoint *checkpoint)
{
    return checkpoint->graphs->n_regional > 0;
}

static const char *default_name(tl_ctx *ctx, const char *path)
{
    char *name = tl_path_name(ctx, tl_path_absolute(ctx, NULL, path)), *dot = strrchr(name, '.');
    if (dot && dot > name && !tl_is_folder(path))
        *dot = '\0';
    if (tl_among(name, "last best inference-last") && !tl_is_folder(path))
        return tl_format(ctx, "%s%s",
                         default_name(ctx, tl_path_parent(ctx, tl_path_absolute(ctx, NULL, path))),
                         tl_equal(name, "best") ? " best" : "");
    return tl_is_run_id(name) ? tl_format(ctx, "%.8s", name) : name;
}

tl_system *tl_name_systems(tl_ctx *ctx, const tl_verification *request)
{
    tl_words names = tl_split(ctx, request->names, ",");
    if (request->names && names.count != (size_t)request->count)
        tl_fail_usage(ctx, "--names has %zu names for %d checkpoints; give one for each", names.count,
                      request->count);
    tl_system *systems = TL_NEW(ctx, tl_system, (size_t)request->count + TL_BASELINES);
    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        const char *name = request->names ? names.items[c] : default_name(ctx, request->paths[c]);
        bool taken = tl_among(name, "persistence climatology analysis");
        for (int other = 0; other < c; other++)
            taken |= tl_equal(name, systems[other].name);
        systems[c] = (tl_system){taken ? tl_format(ctx, "%s (%d)", name, c + 1) : name, request->paths[c],
                                 .members = 1};
        tl_check(ctx, tl_is_utf8(name) && tl_is_utf8(request->paths[c]), "%s is not valid UTF-8; rename it",
                 name);
    }
    systems[request->count + TL_PERSISTENCE] = (tl_system){"persistence", .members = 1};
    systems[request->count + TL_CLIMATOLOGY] = (tl_system){"climatology", .members = 1};
    return systems;
}

/* A base's own path to its data is seldom one of this machine, and its fine-tune knows better. */
static void open_jobs(tl_ctx *ctx, const tl_verification *request, tl_job **jobs)
{
    const tl_checkpoint *checkpoints[TL_MOST_CHECKPOINTS] = {0};
    json_t *global = NULL;
    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        checkpoints[c] = tl_checkpoint_open_collective(ctx, NULL, request->paths[c], NULL);
        json_t *path = checkpoints[c] ? json_object_get(stored_of(checkpoints[c]), "global") : NULL;
        global = !global && json_is_string(path) && tl_path_exists(json_string_value(path)) ? path : global;
    }
    for (int c = 0; tl_ok(ctx) && c < request->count && checkpoints[c]; c++) {
        tl_scope scope = tl_scope_labelled(ctx, request->paths[c]);
        json_t *settings = settings_for(ctx, request, checkpoints[c], is_regional(checkpoints[c]));
        const char *own = json_string_value(json_object_get(stored_of(checkpoints[c]), "global"));
        if (settings && global && !json_object_get(settings, "global") && !(own && tl_path_exists(own)))
            json_object_set(settings, "global", global);
        jobs[c] = tl_job_new(ctx, TL_FORECAST, checkpoints[c], settings, 0);
        tl_check(ctx, jobs[c]->network->config->timestep == jobs[0]->network->config->timestep,
                 "its step is not that of %s; verify them apart", request->paths[0]);
        tl_scope_merge(ctx, scope);
    }
}

/* That with the most regional points, and of those the one with the most outputs. */
static const tl_job *choose_reference(tl_job *const *jobs, int count)
{
    const tl_job *best = jobs[0];
    for (int c = 1; c < count; c++) {
        int order = TL_COMPARE(jobs[c]->network->graphs->n_regional, best->network->graphs->n_regional);
        if (order > 0 || (order == 0 && jobs[c]->network->config->variables.n_outputs >
                                            best->network->config->variables.n_outputs))
            best = jobs[c];
    }
    return best;
}

/* Global models alone may be scored in a region too. */
static const tl_cutout *choose_grid(tl_ctx *ctx, const tl_job *reference, tl_recipe *recipe)
{
    const tl_cutout *grid = reference->domains->layout.grid;
    if (grid->parts[TL_REGION].dataset || !recipe->domains->name)
        return grid;
    if (recipe->n_domains > 1)
        tl_fail_usage(ctx, "there are several domains; choose one with --domain");
    const tl_dataset *regional = tl_ok(ctx) ? tl_open_regional(ctx, recipe->domains) : NULL;
    return regional
               ? tl_points_new(ctx, recipe->domains, grid->parts[TL_GLOBE].dataset, regional, NULL, false)
                     .grid
               : NULL;
}

static const tl_period *validated(const tl_recipe *recipe)
{
    return recipe->domains->validate ? recipe->domains->validate : recipe->split.validate;
}

/* Those that every checkpoint can start from, and whose inputs and truth are sound. */
static tl_samples usable_starts(tl_ctx *ctx, const tl_verification *request, tl_job *const *jobs,
                                const tl_source *truth, tl_period period)
{
    tl_samples all = tl_source_samples(ctx, truth, period, NULL, request->steps, "split.validate"),
               starts = {all.times, .steps = request->steps};
    if (tl_ok(ctx))
        tl_check_shortfall(ctx, truth, period, all, "split.validate",
                           !json_object_get(request->settings, "split.validate"));
    int64_t every = tl_duration_option(ctx, "every", request->every, 1);
    for (size_t s = 0; s < all.count; s++) {
        bool usable = all.times[s] % every < truth->timestep;
        for (int c = 0; c < request->count; c++)
            usable &= tl_has_inputs(&jobs[c]->domains->source, all.times[s]);
        if (usable)
            starts.times[starts.count++] = all.times[s];
    }
    tl_check(ctx, starts.count > 0,
             "no start of split.validate has the inputs of every checkpoint%s; choose other dates",
             request->every ? " and suits --every" : "");

    tl_keep_sound_samples(ctx, truth, &starts, "split.validate");
    tl_limit_damage(ctx, truth);
    tl_samples inputs = {starts.times, .count = starts.count};
    for (int c = 0; c < request->count; c++) {
        tl_keep_sound_samples(ctx, &jobs[c]->domains->source, &inputs, NULL);
        tl_limit_damage(ctx, &jobs[c]->domains->source);
    }
    starts.count = inputs.count;
    return starts;
}

static void choose_starts(tl_ctx *ctx, const tl_verification *request, tl_job *const *jobs, tl_period period,
                          tl_accumulator *accumulator)
{
    tl_source *source = &accumulator->truth->source;
    for (int c = 0; c < request->count; c++)
        source->input_times = TL_MAX(source->input_times, jobs[c]->network->config->input_times);
    accumulator->starts = usable_starts(ctx, request, jobs, source, period);
    if (!tl_ok(ctx))
        return;
    accumulator->damaged_inputs = tl_json_own(ctx, json_array());
    for (int c = 0; c < request->count; c++)
        tl_list_damage(ctx, &jobs[c]->domains->source, accumulator->damaged_inputs);

    const int64_t *times = accumulator->starts.times;
    tl_period used = {times[0] - (source->input_times - 1) * source->timestep,
                      times[accumulator->starts.count - 1] + request->steps * source->timestep};
    tl_scored scored = {.periods = tl_sample_periods(ctx, source, accumulator->starts)};
    for (int c = 0; c < request->count; c++)
        accumulator->systems[c].leakage =
            tl_leakage_of_checkpoint(ctx, jobs[c]->base, accumulator->systems[c].name, scored);
    tl_words ends = tl_split(ctx, request->climate, ",[]");
    if (request->climate && (ends.count < 1 || ends.count > 2))
        tl_fail_usage(ctx, "--climate is '%s'; give its first and last date, like 2021,2023-06",
                      request->climate);
    tl_period climate = ends.count > 0
                            ? (tl_period){tl_date_option(ctx, "climate", ends.items[0]).first,
                                          tl_date_option(ctx, "climate", ends.items[ends.count - 1]).last}
                            : used;
    tl_choose_climate(ctx, accumulator->truth, request->climate ? &climate : NULL, used);
    accumulator->block_seconds = tl_duration_option(
        ctx, "block", request->block, TL_MAX((int64_t)2 * 86400, request->steps * source->timestep));
}

void tl_enter_checkpoints(tl_ctx *ctx, const tl_verification *request, tl_job **jobs,
                          tl_accumulator *accumulator)
{
    accumulator->systems = tl_name_systems(ctx, request);
    accumulator->n_checkpoints = request->count;
    open_jobs(ctx, request, jobs);
    if (!tl_ok(ctx))
        return;
    for (int c = 0; c < request->count; c++)
        accumulator->systems[c].members = jobs[c]->network->config->noise.channels > 0 ? request->members : 1;
    const tl_job *reference = choose_reference(jobs, request->count);
    const tl_checkpoint *base = reference->base;
    tl_recipe *recipe =
        tl_recipe_new(ctx, settings_for(ctx, request, base, is_regional(base) || !request->domain),
                      stored_of(base), TL_OF_MODEL | TL_OF_RUN);
    const tl_cutout *grid = recipe ? choose_grid(ctx, reference, recipe) : NULL;
    tl_quantities quantities =
        tl_quantities_new(ctx, &base->config->variables, request->variables, request->thresholds);
    if (!tl_ok(ctx) || !grid)
        return;
    accumulator->truth = tl_analysis_new(ctx, grid, &reference->domains->source, quantities,
                                         tl_variable_map_rules_of(recipe, recipe->domains));
    accumulator->areas = tl_areas_new(ctx, grid, recipe->domains->name, request->areas);
    const tl_period *period = validated(recipe);
    if (!period)
        tl_note(ctx, "warning     split.validate is not set, so all dates count, those of training too");
    if (accumulator->truth)
        choose_starts(ctx, request, jobs, period ? *period : (tl_period){INT64_MIN, INT64_MAX}, accumulator);
}
