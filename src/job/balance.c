#include "job/balance.h"

#include "base/text.h"
#include "graph/match.h"
#include "job/defaults.h"
#include "job/variables.h"
#include "parallel/comm.h"
#include "recipe/anemoi/translate.h"

#include <stdlib.h>

enum { MEASURED_DATES = 16, MEASURED_POINTS = 1 << 14 };
/* A region's ordinary weather may have this many times the expected deviation, and keeps its whole weight. */
static const double tolerance = 1.5;
/* Where errors are r times those outside the region, the scale is r to this power. At 1 a variable would add
 * as much to the loss as it does outside, but have an r-th of the gradient, and hardly learn. At a half it
 * would have the same gradient, but r times the loss. */
static const double power_of_error_ratio = 0.75;
/* Outside the region, a variable may have one of so many parts of the loss, or else the median's share. */
enum { PARTS_OF_LOSS = 7 };

/* The sums that are kept of each output on each date. */
enum { COUNT, SUM, SQUARES, MOMENTS };

/* A date that is damaged or cannot be read adds nothing. Training deals with it if it draws that date. */
static void add_date(const tl_source *source, int64_t time, float *state, void *scratch, double *moments)
{
    tl_ctx quiet = {0};
    tl_reading reading = {.time = time};
    tl_source_read_screened(&quiet, source, &reading, 0, state, scratch);
    bool is_sound = tl_ok(&quiet) && !reading.damage.kind;
    tl_ctx_close(&quiet);

    const tl_variables *variables = source->variables;
    for (int64_t row = 0; is_sound && row < tl_source_rows(source); row++) {
        const float *outputs = state + row * variables->count + variables->n_forcings;
        for (int output = 0; output < variables->n_outputs; output++) {
            double value = outputs[output], *of_output = moments + (size_t)output * MOMENTS;
            if (!isfinite(value))
                continue;
            of_output[COUNT]++;
            of_output[SUM] += value;
            of_output[SQUARES] += value * value;
        }
    }
}

/* The same source, with only some evenly spread points of the region. */
static tl_source sample_of_region(tl_ctx *ctx, const tl_domain *domain)
{
    size_t regional = domain->layout.graph->n_regional, count = TL_MIN(regional, MEASURED_POINTS);
    int32_t *points = TL_NEW(ctx, int32_t, count);
    for (size_t i = 0; i < count; i++)
        points[i] = (int32_t)(i * regional / count);
    tl_source source = domain->source;
    tl_source_select(ctx, &source, points, count);
    return source;
}

/* Returns [output]: the standard deviation in the region in normalised units, or NaN if it has no values.
 * Each date has sums of its own, so that the result is the same for any number of ranks. */
static const double *measure_deviations(tl_ctx *ctx, const tl_domain *domain, tl_samples samples)
{
    size_t outputs = (size_t)domain->source.variables->n_outputs;
    double *deviations = TL_NEW(ctx, double, outputs);
    tl_scope scope = tl_scope_open(ctx);
    tl_source source = sample_of_region(ctx, domain);
    float *state = TL_NEW(ctx, float, (size_t)(tl_source_rows(&source) * source.variables->count));
    char *scratch = TL_NEW(ctx, char, tl_source_scratch_bytes(&source));

    size_t dates = TL_MIN(samples.count, MEASURED_DATES);
    double *moments = TL_NEW(ctx, double, dates * outputs * MOMENTS);
    tl_comm comm = tl_comm_own();
    for (size_t i = (size_t)comm.rank; tl_ok(ctx) && i < dates; i += (size_t)comm.size)
        add_date(&source, samples.times[(2 * i + 1) * samples.count / (2 * dates)], state, scratch,
                 moments + i * outputs * MOMENTS);
    tl_comm_sum(ctx, moments, dates * outputs * MOMENTS);

    for (size_t output = 0; output < outputs; output++) {
        double all[MOMENTS] = {0};
        for (size_t i = 0; i < dates; i++)
            for (int m = 0; m < MOMENTS; m++)
                all[m] += moments[(i * outputs + output) * MOMENTS + (size_t)m];
        deviations[output] = sqrt(all[SQUARES] / all[COUNT] - pow(all[SUM] / all[COUNT], 2));
    }
    tl_scope_close(ctx, scope);
    return deviations;
}

/* It has two digits, which is all that so few dates can tell. */
static double as_scale(tl_ctx *ctx, double excess)
{
    return isfinite(excess) && excess > 1 ? tl_defaults_round(ctx, fmin(excess, 1e6)) : 1;
}

static double scale_for(tl_ctx *ctx, const tl_variable *variable, double deviation)
{
    return as_scale(ctx, deviation / (variable->stdev * fabsf(variable->mul) * tolerance));
}

static json_t *entry_of(const json_t *scales, const tl_variable *variable)
{
    json_t *entry = json_object_get(scales, variable->name);
    return entry || !variable->former_name ? entry : json_object_get(scales, variable->former_name);
}

const double *tl_balance_scales(tl_ctx *ctx, const tl_recipe *recipe, const tl_domain_recipe *domain,
                                const tl_variables *variables)
{
    double *scales = TL_NEW(ctx, double, (size_t)variables->n_outputs);
    bool any = false;
    for (int output = 0; output < variables->n_outputs; output++) {
        const json_t *entry =
            entry_of(domain->error_scales, &variables->items[variables->n_forcings + output]);
        scales[output] = entry ? json_number_value(entry) : 1;
        any |= scales[output] != 1;
    }
    return any && !tl_equal(recipe->loss.balance, "false") ? scales : NULL;
}

static tl_nodes region_of(const tl_graph *graph)
{
    return (tl_nodes){
        .count = graph->n_regional, .radians = graph->points.radians, .places = graph->points.places};
}

/* Whether the domain's region has points that the base's region lacks. */
static bool has_new_region(tl_ctx *ctx, const tl_job *job, const tl_domain *domain)
{
    if (!job->base || job->purpose == TL_RESUME || domain->layout.reused)
        return false;
    tl_nodes own = region_of(domain->layout.graph),
             known = region_of(&job->base->graphs[domain->layout.origin]);
    if (own.count == 0 || known.count == 0)
        return own.count > 0;

    tl_scope scope = tl_scope_open(ctx);
    const int32_t *match = tl_match_nodes(ctx, &own, &known);
    bool is_new = false;
    for (size_t i = 0; tl_ok(ctx) && i < own.count; i++)
        is_new |= match[i] < 0;
    tl_scope_close(ctx, scope);
    return is_new;
}

/* Whether the user's own settings weigh the variables. An Anemoi config always does. */
static bool gives_weights(const json_t *settings)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        bool is_weight = tl_after(key, "loss.") && strstr(key, ".weights.");
        bool is_scale = tl_after(key, "domains.") && strstr(key, ".error_scales.");
        if ((is_weight || is_scale) && !json_is_null(value))
            return true;
    }
    return tl_json_at(settings, TL_FROM_CONFIG) != NULL;
}

/* Whether the scales that the recipe lacks are measured. */
static bool is_wanted(const tl_job *job, bool any_new_region)
{
    const char *balance = job->recipe->loss.balance;
    if (job->purpose == TL_RESUME || tl_equal(balance, "false"))
        return tl_equal(balance, "true");
    if (tl_equal(balance, "true") && json_object_get(job->settings, "loss.balance"))
        return true;
    return (tl_equal(balance, "true") || any_new_region) && !gives_weights(job->settings);
}

static bool is_given(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, const char *variable)
{
    return json_object_get(job->settings, tl_format(ctx, "domains.%s.error_scales.%s", domain->recipe->name,
                                                    variable)) != NULL;
}

/* The scales that the user gives and, with `inherits`, those of the base, under the outputs' present names.
 */
static json_t *known_scales(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, bool inherits)
{
    const tl_variables *variables = &job->network->config->variables;
    json_t *kept = tl_json_own(ctx, json_object()), *scales = tl_json_own(ctx, json_object()), *value;
    const char *name;
    json_object_foreach ((json_t *)domain->recipe->error_scales, name, value) {
        bool given = is_given(ctx, job, domain, name);
        if (given && tl_variables_find(variables, name) < variables->n_forcings)
            tl_fail_usage(
                ctx,
                "domains.%s.error_scales.%s names no output of the model; tl-inspect lists the variables",
                domain->recipe->name, name);
        if (given || inherits)
            json_object_set(kept, name, value);
    }

    for (const tl_variable *v = variables->items + variables->n_forcings;
         v < variables->items + variables->count; v++)
        if (entry_of(kept, v))
            json_object_set(scales, v->name, entry_of(kept, v));
    return scales;
}

static void measure_lacking(tl_ctx *ctx, const tl_domain *domain, tl_samples samples, json_t *scales)
{
    const tl_variables *variables = domain->source.variables;
    if (json_object_size(scales) == (size_t)variables->n_outputs)
        return;
    const double *deviations = measure_deviations(ctx, domain, samples);
    for (int output = 0; output < variables->n_outputs; output++) {
        const tl_variable *v = &variables->items[variables->n_forcings + output];
        if (!json_object_get(scales, v->name))
            json_object_set_new(scales, v->name, json_real(scale_for(ctx, v, deviations[output])));
    }
}

static void note_scales(tl_ctx *ctx, const tl_domain *domain, const double *scales)
{
    const tl_variables *variables = domain->source.variables;
    const char *list = "";
    for (int output = 0; output < variables->n_outputs; output++)
        if (scales[output] != 1)
            list = tl_format(ctx, "%s%s%s by %g", list, *list ? ", " : "",
                             variables->items[variables->n_forcings + output].name, scales[output]);
    tl_note(ctx, "balance     the loss divides the errors in %s of %s; loss.balance=false turns that off",
            domain->recipe->name, list);
}

void tl_balance_loss(tl_ctx *ctx, tl_job *job, const tl_samples *samples)
{
    tl_recipe *recipe = job->recipe;
    bool is_new[TL_MAX_DOMAINS] = {0}, any_new = false;
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++) {
        is_new[d] = has_new_region(ctx, job, &job->domains[d]);
        any_new |= is_new[d];
    }
    bool is_off = tl_equal(recipe->loss.balance, "false"), wanted = is_wanted(job, any_new);
    if (!is_off)
        recipe->loss.balance = wanted ? "true" : "auto";

    /* An Anemoi config states the whole loss. */
    bool inherits = job->purpose == TL_RESUME || (!is_off && !tl_json_at(job->settings, TL_FROM_CONFIG));
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++) {
        const tl_domain *domain = &job->domains[d];
        if (!domain->recipe->name || domain->layout.graph->n_regional == 0)
            continue;
        json_t *scales = known_scales(ctx, job, domain, inherits && !is_new[d]);
        if (wanted && samples[d].count > 0)
            measure_lacking(ctx, domain, samples[d], scales);
        recipe->domains[d].error_scales = scales;

        tl_loss *loss = &job->network->models[d]->loss;
        loss->error_scales = tl_balance_scales(ctx, recipe, domain->recipe, &job->network->config->variables);
        if (loss->error_scales && !tl_balance_awaits_errors(ctx, job, d))
            note_scales(ctx, domain, loss->error_scales);
    }
}

bool tl_balance_awaits_errors(tl_ctx *ctx, const tl_job *job, size_t domain)
{
    const tl_recipe *recipe = job->recipe;
    if (!job->base || job->purpose == TL_RESUME || tl_defaults_length(recipe) < TL_FEWEST_TUNED_STEPS ||
        !tl_equal(recipe->loss.balance, "true") || job->domains[domain].layout.graph->output_mask)
        return false;
    if (job->domains[domain].layout.graph->n_regional == 0)
        return json_object_get(job->settings, "loss.balance") != NULL;
    return has_new_region(ctx, job, &job->domains[domain]);
}

static void reweigh(tl_ctx *ctx, const tl_job *job, size_t domain)
{
    tl_model *model = job->network->models[domain];
    const double *scales =
        tl_balance_scales(ctx, job->recipe, job->domains[domain].recipe, &model->config->variables);
    tl_loss_rescale(ctx, &model->loss, scales, model->graph, &model->shard, job->work.on);
}

void tl_balance_raise_scales(tl_ctx *ctx, const tl_job *job, size_t index, const double *ratios)
{
    const tl_domain *domain = &job->domains[index];
    const tl_variables *variables = &job->network->config->variables;
    json_t *scales = (json_t *)domain->recipe->error_scales;
    for (int output = 0; output < variables->n_outputs; output++) {
        const char *name = variables->items[variables->n_forcings + output].name;
        double scale = as_scale(ctx, pow(ratios[output], power_of_error_ratio));
        if (!is_given(ctx, job, domain, name) && scale > json_number_value(json_object_get(scales, name)))
            json_object_set_new(scales, name, json_real(scale));
    }

    reweigh(ctx, job, index);
    if (domain->model->loss.error_scales)
        note_scales(ctx, domain, domain->model->loss.error_scales);
}

static int descending(const void *one, const void *other)
{
    return TL_COMPARE(*(const double *)other, *(const double *)one);
}

/* The most that one variable may add to the loss, once all have been lowered to that. Sorts the losses. */
static double largest_loss(double *losses, size_t count)
{
    qsort(losses, count, sizeof *losses, descending);
    double median = losses[count / 2];
    for (size_t lowered = 0; lowered < TL_MIN(count / 2, PARTS_OF_LOSS); lowered++) {
        double rest = 0;
        for (size_t i = lowered; i < count; i++)
            rest += losses[i];
        double part = rest / (double)(PARTS_OF_LOSS - lowered);
        if (losses[lowered] <= part)
            return fmax(part, median);
    }
    return median;
}

/* Returns [output]: what it adds to the loss, up to a common factor; 0 if the base has not learned it. */
static double *losses_of(tl_ctx *ctx, const tl_job *job, const double *errors)
{
    const tl_model_config *config = job->network->config;
    const tl_variables *variables = &config->variables, *of_base = &job->base->config->variables;
    double *losses = TL_NEW(ctx, double, (size_t)variables->n_outputs);
    for (int output = 0; output < variables->n_outputs; output++) {
        const tl_variable *v = &variables->items[variables->n_forcings + output];
        double loss = v->loss_weight * tl_loss_regional_factor(config->loss.kind, 1 / errors[output]);
        if (tl_variables_base_has(of_base, v) && isfinite(loss))
            losses[output] = loss;
    }
    return losses;
}

/* In the recipe, the model's variables and its loss alike, as if the user had given it. */
static void set_weight(tl_ctx *ctx, const tl_job *job, int output, double weight)
{
    tl_recipe *recipe = job->recipe;
    const tl_model_config *config = job->network->config;
    tl_variable *v = &config->variables.items[config->variables.n_forcings + output];
    tl_note(ctx, "balance     loss.weights.%s=%g in place of %g, since its errors would outweigh the others",
            v->name, weight, v->loss_weight);

    json_t *weights =
        tl_json_own(ctx, recipe->loss.weights ? json_deep_copy(recipe->loss.weights) : json_object());
    json_object_set_new(weights, v->name, json_real(weight));
    recipe->loss.weights = weights;
    v->loss_weight = config->loss.parts->weights[output] = weight;
}

void tl_balance_lower_weights(tl_ctx *ctx, const tl_job *job, const double *errors)
{
    const tl_model_config *config = job->network->config;
    if (config->loss.is_elaborate || gives_weights(job->settings))
        return;

    const tl_variables *variables = &config->variables;
    const double *losses = losses_of(ctx, job, errors);
    double *positive = TL_NEW(ctx, double, (size_t)variables->n_outputs);
    size_t count = 0;
    for (int output = 0; output < variables->n_outputs; output++)
        if (losses[output] > 0)
            positive[count++] = losses[output];
    if (count == 0)
        return;

    /* So few forecasts do not tell losses apart that are closer than this. */
    const double scatter = 1.1;
    double most = largest_loss(positive, count);
    for (int output = 0; output < variables->n_outputs; output++) {
        double weight = variables->items[variables->n_forcings + output].loss_weight;
        if (losses[output] > scatter * most)
            set_weight(ctx, job, output, tl_defaults_round(ctx, weight * most / losses[output]));
    }
    for (size_t d = 0; d < job->n_domains; d++)
        reweigh(ctx, job, d);
}
