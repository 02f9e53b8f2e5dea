#include "train/validation/base_scores.h"

#include "base/lists.h"
#include "base/memory.h"
#include "base/text.h"
#include "forecast/init_times.h"
#include "job/datasets.h"
#include "parallel/comm.h"
#include "train/forecast_state.h"
#include "verify/forecast/areas.h"
#include "verify/forecast/fields.h"
#include "verify/forecast/to_grid.h"
#include "verify/partial_sums.h"

#include <float.h>
#include <stdlib.h>

#define FILE_NAME "base-scores.safetensors"
/* The file takes only finite numbers, so this stands for NaN in the fields. */
#define GAP FLT_MAX

/* The sums of a domain are [sample, lead, side, output, term]. A global model has only the outside. */
enum { INSIDE, OUTSIDE, SIDES };
enum { WEIGHT, SQUARED_ERROR, CRPS, TERMS };

struct tl_base_scores {
    tl_ctx memory;   /* owns the rest */
    json_t *domains; /* each has its "times", and any "obstacle" */
    tl_to_store tensors[2 * TL_MAX_DOMAINS];
    size_t n_tensors;
};

static size_t place_of(tl_samples samples, size_t outputs, size_t sample, int lead, int side, size_t output)
{
    size_t row = (sample * (size_t)samples.steps + (size_t)(lead - 1)) * SIDES + (size_t)side;
    return (row * outputs + output) * TERMS;
}

static size_t count_sums(tl_samples samples, size_t outputs)
{
    return place_of(samples, outputs, samples.count, 1, 0, 0);
}

/* The larger of the two lists holds the other. */
static tl_samples all_of(const tl_validation_samples *samples)
{
    return samples->validated.count > samples->compared.count ? samples->validated : samples->compared;
}

/* The base's job */

/* Whose datasets the base is tried on, in this order. Its own may be gone, or may lack the dates. */
typedef enum { RUNS_DATA, RUNS_GLOBE, OWN_DATA, CHOICES } data_choice;

static bool is_passed_on(tl_ctx *ctx, const char *key, const tl_domain *domain, data_choice choice)
{
    if (tl_among(key, "device precision threads train.seed train.host_memory_limit data.search data.threads "
                      "data.missing_inputs data.check_statistics data.check_dates"))
        return true;
    if (tl_equal(key, "global") || tl_after(key, "data.") || tl_after(key, "variables.rename."))
        return choice != OWN_DATA;

    const char *name = domain->recipe->name;
    const char *of_domain = name ? tl_after(key, tl_format(ctx, "domains.%s.", name)) : NULL;
    return of_domain && choice == RUNS_DATA &&
           (tl_among(of_domain, "dataset may_lack accumulated_over") || tl_after(of_domain, "units."));
}

static tl_job *open_on(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, data_choice choice)
{
    json_t *settings = tl_json_own(ctx, json_object()), *all = tl_recipe_json(ctx, job->recipe, 0), *value;
    const char *key;
    json_object_foreach (all, key, value)
        if (is_passed_on(ctx, key, domain, choice))
            json_object_set(settings, key, value);
    const char *own_domain = choice == RUNS_DATA ? NULL : job->base->graphs[domain->layout.origin].domain;
    return tl_job_for_forecast(ctx, job->base, settings, own_domain);
}

/* Fails with the reason of the first choice if none gives the base its inputs. No rank waits for another
 * while it has an error, which would end the work of their GPUs. */
static tl_job *open_base(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, tl_samples samples)
{
    bool both_have_regions = domain->recipe->name && job->base->graphs[domain->layout.origin].n_regional > 0;
    char first_problem[sizeof ctx->message] = "";
    for (data_choice choice = both_have_regions ? RUNS_DATA : RUNS_GLOBE; choice < CHOICES; choice++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_job *base = open_on(ctx, job, domain, choice);
        for (size_t s = 0; base && tl_ok(ctx) && s < samples.count; s++)
            tl_check(ctx, tl_has_inputs(&base->domains->source, samples.times[s]),
                     "its data lacks the inputs of %s", tl_date_label(samples.times[s]).text);

        const char *problem = tl_ok(ctx) ? NULL : tl_recover(ctx);
        if (!tl_comm_any(ctx, problem != NULL)) {
            tl_scope_merge(ctx, scope);
            return base;
        }
        /* The remedy of the message is that of tl-forecast. */
        problem = problem ? problem : "another rank cannot open its data";
        if (!*first_problem)
            snprintf(first_problem, sizeof first_problem, "%.*s", (int)strcspn(problem, ";"), problem);
        tl_scope_close(ctx, scope);
    }
    tl_fail(ctx, "%s", first_problem);
    return NULL;
}

/* Its forecasts */

typedef struct {
    const tl_variables *variables; /* the run's */
    tl_samples samples;
    int members;
    tl_analysis *analysis;
    tl_areas areas;
    bool has_region;
    float *sums;
    tl_shown_fields shown;
} scorer;

static void *prepare(tl_ctx *ctx, int system, const tl_verified_model *model, void *payload)
{
    (void)system;
    return tl_to_grid_new(ctx, model, ((const scorer *)payload)->analysis->source.grid);
}

static void read_truth(tl_ctx *ctx, size_t start, int lead, void *payload)
{
    const scorer *s = payload;
    tl_analysis_read(ctx, s->analysis, s->samples.times[start] + lead * s->analysis->source.timestep);
}

static void score_case(tl_ctx *ctx, tl_case_id id, const float *values, void *payload)
{
    const scorer *s = payload;
    int output = (int)(s->analysis->quantities.items[id.quantity].parts[0] - s->variables->items) -
                 s->variables->n_forcings;
    tl_case c = {.points = s->analysis->points,
                 .members = s->members,
                 .values = values,
                 .truth = s->analysis->fields + (size_t)id.quantity * s->analysis->points};
    tl_case_summarise(ctx, &c);

    /* The areas of a grid start with its region and what lies outside that, or else with the whole of it. */
    int first_side = s->has_region ? INSIDE : OUTSIDE;
    for (int a = 0; tl_ok(ctx) && a < TL_MIN(s->areas.count, SIDES - first_side); a++) {
        double sums[TL_VALUE_SUMS] = {0};
        tl_partial_sums_add_values(&c, &s->areas.items[a], sums);
        float *kept = s->sums + place_of(s->samples, (size_t)s->variables->n_outputs, id.start, id.lead,
                                         first_side + a, (size_t)output);
        kept[WEIGHT] = (float)sums[TL_SUM_WEIGHT];
        kept[SQUARED_ERROR] = (float)fmin(sums[TL_SUM_SQUARED_ERROR], FLT_MAX);
        kept[CRPS] = (float)fmin(sums[TL_SUM_FAIR_CRPS], FLT_MAX);
    }

    for (int which = 0; id.start == 0 && which < TL_SHOWN_LEADS; which++) {
        float *field = tl_shown_field(&s->shown, output, which);
        for (size_t i = 0; field && s->shown.leads[which] == id.lead && i < s->shown.points; i++)
            field[i] = isfinite(values[i]) ? values[i] : GAP;
    }
}

/* The run's outputs that the base has too. */
static tl_quantities shared_outputs(tl_ctx *ctx, const tl_variables *variables, const tl_variables *of_base)
{
    tl_quantities all = tl_quantities_new(ctx, variables, NULL, NULL), shared = {.items = all.items};
    for (int q = 0; q < all.count; q++)
        if (!all.items[q].parts[1] && tl_same_output(of_base, all.items[q].parts[0]) >= 0)
            shared.items[shared.count++] = all.items[q];
    tl_check(ctx, shared.count > 0, "it forecasts none of the model's variables");
    return shared;
}

static void forecast(tl_ctx *ctx, const tl_job *job, tl_job *base, scorer *s)
{
    tl_system system = {.name = "base", .members = s->members};
    tl_accumulator accumulator = {.systems = {.items = &system, .count = 1, .n_models = 1},
                                  .starts = s->samples.times,
                                  .n_starts = s->samples.count,
                                  .leads = s->samples.steps,
                                  .timestep = base->domains->source.timestep};
    tl_verified_models models = {.items = {tl_verified_model_of_job(ctx, system.name, base)}, .count = 1};
    /* An ensemble's members start from the same inputs, as those of a validation do. */
    tl_verify_request request = {.count = 1, .perturbations = "none"};
    tl_field_sink sink = {.quantities = s->analysis->quantities,
                          .points = s->analysis->points,
                          .prepare = prepare,
                          .interpolate = tl_to_grid_interpolate,
                          .begin_lead = read_truth,
                          .take = score_case,
                          .payload = s};
    tl_field_run run = {
        .request = &request, .accumulator = &accumulator, .models = &models, .sinks = {sink}, .n_sinks = 1};
    tl_draft beside = {.path = tl_format(ctx, "%s/members", job->recipe->output)};
    if (tl_comm_is_root()) {
        /* The memory plan counts the pages of the analysis once they are in use. */
        read_truth(ctx, 0, 1, s);
        run.beside = &beside;
        if (s->members > 1)
            tl_path_make_folder(ctx, job->recipe->output);
    }
    if (tl_ok(ctx))
        tl_fields_forecast(ctx, &run);
}

/* After an error amid the forecasts, the ranks have to find each other again. */
static const char *recover_together(tl_ctx *ctx, const tl_job *job)
{
    tl_comm_settle(ctx);
    if (tl_ok(ctx))
        return NULL;
    const char *problem = tl_recover(ctx);
    bool gpus_are_parted = job->ranks > 1 && job->work.on.device == TS_CUDA;
    if (gpus_are_parted || !tl_comm_regroup(ctx))
        tl_fail(ctx, "%s. That was in a forecast of the base; train.compare_samples=0 trains without those",
                problem);
    return tl_format(ctx, "%.*s", (int)strcspn(problem, ";"), problem);
}

/* Returns the obstacle, or NULL. */
static const char *score_domain(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, int64_t memory_limit,
                                scorer *s)
{
    tl_job *base = open_base(ctx, job, domain, s->samples);
    if (!base)
        return tl_recover(ctx);
    base->recipe->train.memory_limit = memory_limit;
    s->members = base->network->config->noise.channels > 0 ? job->recipe->ensemble.members : 1;

    const tl_cutout *grid = domain->layout.grid;
    tl_quantities quantities = shared_outputs(ctx, s->variables, &base->network->config->variables);
    if (tl_ok(ctx))
        s->analysis = tl_analysis_new(ctx, grid, &domain->source, quantities,
                                      tl_variable_map_rules_of(job->recipe, domain->recipe));
    s->has_region = grid->parts[TL_REGION].dataset != NULL;
    /* The name only has to differ from those of the other areas. */
    s->areas = tl_areas_of_grid(ctx, grid, "region", NULL);
    if (s->analysis && tl_ok(ctx))
        forecast(ctx, job, base, s);
    return recover_together(ctx, job);
}

static void add_tensor(tl_base_scores *scores, const char *what, size_t domain, const float *values,
                       size_t count)
{
    scores->tensors[scores->n_tensors++] =
        (tl_to_store){.name = tl_format(&scores->memory, "%s.%zu", what, domain),
                      .type = TL_F32,
                      .rank = 1,
                      .shape = {(int64_t)count},
                      .values = values};
}

static void add_domain(tl_ctx *ctx, tl_base_scores *scores, const tl_job *job, size_t index,
                       tl_samples samples, int64_t memory_limit)
{
    const tl_domain *domain = &job->domains[index];
    json_t *entry = json_pack("{so}", "times", tl_samples_json(samples));
    json_array_append_new(scores->domains, entry);
    if (samples.count == 0)
        return;

    scorer s = {.variables = &job->network->config->variables,
                .samples = samples,
                .shown = tl_shown_fields_of(domain, samples.steps)};
    size_t n_sums = count_sums(samples, (size_t)s.variables->n_outputs), n_shown = tl_shown_size(&s.shown);
    s.sums = TL_NEW(&scores->memory, float, n_sums);
    s.shown.values = TL_NEW(&scores->memory, float, n_shown);
    for (size_t i = 0; tl_comm_is_root() && i < n_shown; i++)
        s.shown.values[i] = GAP;

    /* What the base's job would say of its data has been said of the run's. */
    tl_scope scope = tl_scope_open(ctx);
    FILE *log = ctx->log;
    ctx->log = NULL;
    const char *obstacle = score_domain(ctx, job, domain, memory_limit, &s);
    ctx->log = log;
    if (obstacle) {
        json_object_set_new(entry, "obstacle", json_string_nocheck(obstacle));
        tl_note(ctx, "warning     the base cannot forecast for comparison: %s", obstacle);
    } else {
        add_tensor(scores, "sums", index, s.sums, n_sums);
        add_tensor(scores, "shown", index, s.shown.values, n_shown);
    }
    tl_scope_close(ctx, scope);
    tl_return_freed_memory();
}

static void release(void *scores)
{
    tl_ctx_close(&((tl_base_scores *)scores)->memory);
}

tl_base_scores *tl_base_scores_compute(tl_ctx *ctx, const tl_job *job, const tl_validation_samples *samples,
                                       int64_t memory_limit)
{
    tl_base_scores *scores = tl_own(ctx, TL_NEW(ctx, tl_base_scores, 1), release);
    scores->domains = tl_json_own(&scores->memory, json_array());
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++)
        add_domain(ctx, scores, job, d, all_of(&samples[d]), memory_limit);
    return scores;
}

/* The file */

void tl_base_scores_save(tl_ctx *ctx, tl_base_scores *scores, const char *folder)
{
    tl_scope scope = tl_scope_open(ctx);
    if (tl_ok(ctx) && tl_comm_is_root())
        tl_safetensors_write(ctx, tl_format(ctx, "%s/" FILE_NAME, folder),
                             tl_json_own(ctx, json_pack("{sO}", "domains", scores->domains)), scores->tensors,
                             scores->n_tensors);
    tl_scope_close(ctx, scope);
    release(scores);
}

static float *read_tensor(tl_ctx *ctx, const tl_safetensors *file, const char *what, size_t domain,
                          size_t count)
{
    const tl_stored_tensor *stored = tl_safetensors_find(file, tl_format(ctx, "%s.%zu", what, domain));
    tl_check(ctx, stored && stored->count == count, FILE_NAME " is not of this run");
    return tl_ok(ctx) ? tl_stored_floats(ctx, stored) : NULL;
}

static void read_domain(tl_ctx *ctx, const char *folder, size_t domain, tl_base_domain *base)
{
    const tl_safetensors *file = tl_safetensors_open(ctx, tl_format(ctx, "%s/" FILE_NAME, folder));
    if (!tl_ok(ctx))
        return;
    const json_t *entry = json_array_get(tl_json_at(file->description, "domains"), domain);
    tl_check(ctx, !tl_json_at(entry, "obstacle"), "%s", tl_json_string(entry, "obstacle", ""));
    tl_check(ctx, json_equal(tl_json_at(entry, "times"), tl_json_own(ctx, tl_samples_json(base->samples))),
             "the sound dates of the validation have changed since the base forecast them");

    size_t n_shown = tl_shown_size(&base->shown);
    base->sums = read_tensor(ctx, file, "sums", domain, count_sums(base->samples, base->n_outputs));
    base->shown.values = read_tensor(ctx, file, "shown", domain, n_shown);
    for (size_t i = 0; tl_ok(ctx) && i < n_shown; i++)
        if (base->shown.values[i] == GAP)
            base->shown.values[i] = NAN;
}

tl_base_domain tl_base_scores_load(tl_ctx *ctx, const char *folder, const tl_job *job, size_t domain,
                                   const tl_validation_samples *samples)
{
    if (!tl_ok(ctx))
        return (tl_base_domain){.obstacle = ""};
    tl_base_domain base = {.samples = all_of(samples),
                           .n_outputs = (size_t)job->network->config->variables.n_outputs,
                           .shown = tl_shown_fields_of(&job->domains[domain], samples->validated.steps)};
    read_domain(ctx, folder, domain, &base);
    return tl_ok(ctx) ? base : (tl_base_domain){.obstacle = tl_recover(ctx)};
}

tl_base_errors tl_base_scores_at(const tl_base_domain *base, int64_t time, int lead, bool outside,
                                 size_t output)
{
    tl_samples samples = base->samples;
    const int64_t *found =
        base->sums ? bsearch(&time, samples.times, samples.count, sizeof time, tl_compare_times) : NULL;
    if (!found)
        return (tl_base_errors){0};
    const float *sums = base->sums + place_of(samples, base->n_outputs, (size_t)(found - samples.times), lead,
                                              outside ? OUTSIDE : INSIDE, output);
    return (tl_base_errors){.weight = sums[WEIGHT], .squared_error = sums[SQUARED_ERROR], .crps = sums[CRPS]};
}

/* Beside a mask, interpolation loses a few points. */
bool tl_base_scores_cover(double base_weight, double model_weight)
{
    return fabs(base_weight - model_weight) < 0.05 * model_weight;
}
