#include "train/validate.h"

#include "base/ops.h"
#include "graph/area.h"
#include "kernels/reference.h"
#include "loader/ledger.h"
#include "loader/loader.h"
#include "optim/schedule.h"
#include "parallel/comm.h"
#include "plot/loss_curve.h"
#include "rollout/forecast.h"
#include "train/intake.h"

enum { INSIDE, OUTSIDE, AS_IN_LOSS, AREAS };
/* The first is of the members' mean, and the last three are of an ensemble. */
enum { MODEL, PERSISTENCE, PRESENT, ERRORS, GAPS, VARIANCE, SUMS };

/* Of one domain. */
struct tl_validator {
    tl_job *job;
    const tl_domain *domain;
    bool among_several;
    tl_samples samples;
    tl_tensor areas;          /* [area, point]: inside, outside, and the weights of the loss */
    const tl_validator *next; /* or NULL */
};

static tl_validator *validator_on(tl_ctx *ctx, tl_job *job, const tl_domain *domain, tl_samples samples)
{
    tl_validator *validator = TL_NEW(ctx, tl_validator, 1);
    tl_scope scope = tl_scope_open(ctx);
    const tl_graph *graph = domain->model->graph;
    const tl_shard *shard = &domain->model->shard;
    size_t count = (size_t)tl_own_points(shard);
    const double *cells = tl_grid_areas(ctx, domain->layout.grid);
    float *areas = TL_NEW(ctx, float, AREAS * count);
    for (size_t i = 0; i < count; i++) {
        size_t point = shard->index[TL_POINTS] ? (size_t)shard->index[TL_POINTS][i] : i;
        areas[(point < graph->n_regional ? INSIDE : OUTSIDE) * count + i] = (float)cells[point];
        areas[AS_IN_LOSS * count + i] = graph->weights[point];
    }
    tl_tensor weights = tl_from_floats(ctx, areas, job->work.on.device, TL_SHAPE(AREAS, (int64_t)count));
    *validator =
        (tl_validator){job, domain, job->n_domains > 1, samples, tl_scope_return(ctx, scope, weights), NULL};
    return tl_ok(ctx) ? validator : NULL;
}

tl_validator *tl_validator_new(tl_ctx *ctx, tl_job *job)
{
    tl_validator *first = NULL;
    for (size_t d = job->n_domains; d-- > 0;) {
        tl_samples samples = tl_validation_samples(ctx, job, d);
        tl_validator *validator =
            samples.count > 0 ? validator_on(ctx, job, &job->domains[d], samples) : NULL;
        if (validator)
            validator->next = first;
        first = validator ? validator : first;
    }
    return first;
}

static size_t sums_of(const tl_validator *validator)
{
    return (size_t)validator->samples.steps * SUMS * AREAS *
               (size_t)validator->domain->model->config->variables.n_outputs +
           1;
}

typedef struct {
    const tl_validator *validator;
    double *sums; /* [lead, SUMS, AREAS, output], and then the loss */
} accumulator;

static void add_lead(tl_workspace *w, tl_lead lead, void *payload)
{
    tl_ctx *ctx = w->ctx;
    const accumulator *t = payload;
    size_t size = (size_t)SUMS * AREAS * (size_t)lead.forecast.columns;
    double *sums = t->sums + (size_t)(lead.lead - 1) * size;
    int used = lead.members > 1 ? SUMS : ERRORS;
    t->sums[sums_of(t->validator) - 1] += lead.loss;
    for (int64_t first = 0; first < lead.truth.rows; first += w->tile_rows) {
        tl_scope scope = tl_scope_open(ctx);
        int64_t count = TL_MIN(w->tile_rows, lead.truth.rows - first);
        tl_tensor target = tl_view(w, tl_rows(lead.truth, first, count)),
                  areas = tl_narrow(ctx, t->validator->areas, 1, first, count),
                  members = tl_narrow(
                      ctx,
                      tl_reshape(ctx, tl_view(w, lead.forecast), TL_SHAPE(lead.members, lead.truth.rows, -1)),
                      1, first, count),
                  mean = tl_scale(ctx, tl_sum(ctx, members, 0), 1.0 / lead.members);
        tl_tensor terms[SUMS] = {
            tl_reference_squared_error(ctx, mean, target),
            tl_reference_squared_error(ctx, tl_view(w, tl_rows(lead.start, first, count)), target),
            tl_cast(ctx, TL_OP("isfinite", TL_T(target)), TS_FLOAT32)};
        if (lead.members > 1) {
            tl_reference_crps_terms(ctx, members, target, terms + ERRORS);
            tl_tensor apart = tl_sub(ctx, members, mean);
            terms[VARIANCE] = tl_mul(
                ctx, tl_scale(ctx, tl_sum(ctx, tl_mul(ctx, apart, apart), 0), 1.0 / (lead.members - 1)),
                terms[PRESENT]);
        }
        for (int s = 0; s < used; s++)
            terms[s] = TL_OP("mm", TL_T(areas), TL_T(terms[s]));
        const float *weighted = tl_read(ctx, tl_cat(ctx, 0, terms, (size_t)used));
        for (size_t i = 0; weighted && i < size / SUMS * (size_t)used; i++)
            sums[i] += weighted[i];
        tl_scope_close(ctx, scope);
    }
}

/* Keys follow Anemoi's: val_<dataset>_<metric>_metric/<dataset>/<variable>/<lead>. Its dataset is named
 * "data". */
static void log_score(tl_ctx *ctx, tl_journal *journal, int64_t step, const char *dataset, const char *metric,
                      const char *variable, int lead, double value)
{
    tl_journal_log(ctx, journal,
                   tl_format(ctx, "val_%s_%s_metric/%s/%s/%d", dataset, metric, dataset, variable, lead),
                   step, value);
}

/* `sums` has a stride of `size`. */
static double fair_crps(const double *sums, size_t size, int members)
{
    return sums[ERRORS * size] - sums[GAPS * size] * members / (2 * (members - 1));
}

/* Appends to `scores`, and returns the loss. */
static double report(tl_ctx *ctx, const tl_validator *validator, const double *sums, tl_journal *journal,
                     int64_t step, json_t *scores)
{
    const tl_model_config *config = validator->domain->model->config;
    const char *domain = validator->domain->recipe->name;
    size_t n_outputs = (size_t)config->variables.n_outputs, size = AREAS * n_outputs;
    tl_members members = validator->domain->model->members;
    double loss =
        sums[sums_of(validator) - 1] / ((double)validator->samples.count * validator->samples.steps);
    for (int lead = 1; lead <= validator->samples.steps; lead++, sums += SUMS * size) {
        for (size_t i = domain ? 0 : n_outputs; i < size; i++) {
            const tl_variable *variable =
                &config->variables.items[(size_t)config->variables.n_forcings + i % n_outputs];
            double unit = 1 / (sums[PRESENT * size + i] * variable->mul * variable->mul),
                   mse = sums[MODEL * size + i] * unit;
            bool inside = i / n_outputs == INSIDE;
            if (sums[PRESENT * size + i] == 0)
                continue;
            if (i / n_outputs == AS_IN_LOSS) {
                log_score(ctx, journal, step, validator->among_several ? domain : "data", "mse",
                          variable->name, lead, mse);
                continue;
            }
            log_score(ctx, journal, step, domain ? domain : "global",
                      domain && !inside ? "rmse_outside" : "rmse", variable->name, lead, sqrt(mse));
            json_array_append_new(
                scores, json_pack("{ss ss ss sf so so}", "domain", domain ? domain : "global", "area",
                                  inside   ? domain
                                  : domain ? "outside"
                                           : "global",
                                  "variable", variable->name, "lead_hours",
                                  (double)(lead * config->timestep) / 3600, "rmse", tl_json_real(sqrt(mse)),
                                  "persistence", tl_json_real(sqrt(sums[PERSISTENCE * size + i] * unit))));
            const double more[] = {fair_crps(sums + i, size, members.total) * unit * fabsf(variable->mul),
                                   sqrt(sums[VARIANCE * size + i] * unit)};
            for (size_t k = 0; members.total > 1 && k < TL_COUNT(more); k++) {
                const char *key = k ? "spread" : "crps";
                json_object_set_new(json_array_get(scores, json_array_size(scores) - 1), key,
                                    tl_json_real(more[k]));
                log_score(ctx, journal, step, domain ? domain : "global",
                          tl_format(ctx, "%s%s", key, domain && !inside ? "_outside" : ""), variable->name,
                          lead, more[k]);
            }
        }
    }

    if (validator->among_several)
        tl_journal_log(ctx, journal, tl_format(ctx, "val_loss/%s", domain), step, loss);
    return loss;
}

/* False if it was interrupted. */
static bool add_forecasts(tl_ctx *ctx, const tl_validator *validator, double *sums, const tl_stop *stop)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_job *job = validator->job;
    tl_samples samples = validator->samples;
    /* Each group of members takes whole forecasts. */
    int comm = TL_MAX(job->rank, 0) / job->shards, teams = job->ranks / job->shards;
    int64_t count = (int64_t)samples.count, own = tl_share_of(count, comm, teams), round = 0,
            rounds = tl_units(count, teams);
    tl_draws draws = {samples,
                      .end = count,
                      .seed = (uint64_t)job->recipe->train.seed,
                      .last_lead = samples.steps,
                      .batch = count,
                      .replica = comm,
                      .replicas = teams,
                      .screener = tl_screener_of(job, job->shards)};
    const tl_source *source = &validator->domain->source;
    tl_loader *loader = tl_loader_start(ctx, source, draws, job->work.on, job->plan.slots);
    for (; round < rounds && !tl_comm_any(ctx, tl_stop_requested(stop)); round++) {
        tl_scope one = tl_scope_open(ctx);
        tl_batch_readings readings = tl_watch_samples(ctx, job, loader, 1);
        if (round < own)
            tl_rollout_forecast(&job->work, validator->domain->model, tl_loader_supply(loader),
                                (tl_forecaster){samples.steps, true, add_lead,
                                                &(accumulator){validator, sums}, 0,
                                                job->recipe->ensemble.members});
        tl_require_sound_samples(ctx, source, loader, readings);
        tl_scope_close(ctx, one);
    }
    tl_comm_sum(ctx, sums, sums_of(validator));
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) && round == rounds;
}

/* Returns the mean loss of the domains. sums: [domain]. */
static double report_all(tl_ctx *ctx, const tl_validator *first, double *const *sums, tl_journal *journal,
                         int64_t step, json_t *scores)
{
    size_t domains = 0;
    double loss = 0;
    for (const tl_validator *validator = first; validator; validator = validator->next)
        loss += report(ctx, validator, sums[domains++], journal, step, scores);
    loss /= (double)domains;
    tl_journal_log(ctx, journal, TL_KEY_VALIDATION_LOSS, step, loss);
    return loss;
}

json_t *tl_validate(tl_ctx *ctx, const tl_validator *first, tl_journal *journal, int64_t step,
                    const tl_stop *stop)
{
    tl_scope scope = tl_scope_open(ctx);
    double *sums[TL_MAX_DOMAINS];
    size_t domains = 0, forecasts = 0;
    bool complete = true;
    for (const tl_validator *validator = first; complete && validator; validator = validator->next) {
        sums[domains] = TL_NEW(ctx, double, sums_of(validator));
        complete = add_forecasts(ctx, validator, sums[domains++], stop);
        forecasts += validator->samples.count;
    }

    json_t *result = NULL;
    if (complete) {
        json_t *scores = tl_json_own(ctx, json_array());
        double loss = report_all(ctx, first, sums, NULL, step, scores);
        if (isfinite(loss))
            report_all(ctx, first, sums, journal, step, tl_json_own(ctx, json_array()));
        result = json_pack("{sI so sI sO}", "step", (json_int_t)step, "loss", tl_json_real(loss), "forecasts",
                           (json_int_t)forecasts, "scores", scores);
    }
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, result);
}

/* The first damage among the sample's dates; its flaw is TL_SOUND if there is none. The ranks share the
 * reading. It stays out of the ledger, which counts damage as training meets it. */
static tl_damage damage_of(tl_ctx *ctx, const tl_source *source, int64_t time, int steps)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_comm comm = tl_comm_own();
    int count = source->input_times + steps;
    tl_reading *readings = TL_NEW(ctx, tl_reading, (size_t)count);
    char *room = TL_NEW(ctx, char, tl_source_room(source));
    for (int i = comm.rank; tl_ok(ctx) && i < count; i += comm.size) {
        readings[i].time = time + (i + 1 - source->input_times) * source->timestep;
        tl_source_read_screened(ctx, source, &readings[i], 0, NULL, room);
    }
    tl_share_readings(ctx, readings, (size_t)count);

    tl_damage damage = {0};
    for (int i = 0; i < count && !damage.flaw; i++)
        damage = readings[i].damage;
    tl_scope_close(ctx, scope);
    return damage;
}

tl_samples tl_probed_samples(tl_ctx *ctx, const tl_job *job, size_t domain, tl_samples trained_on)
{
    enum { PROBED_SAMPLES = 4 };
    const tl_source *source = &job->domains[domain].source;
    size_t parts = TL_MIN(trained_on.count, PROBED_SAMPLES);
    tl_samples few = {TL_NEW(ctx, int64_t, PROBED_SAMPLES), 0, tl_rollout_at(job->recipe, 0)};
    tl_damage damage = {0};
    for (size_t part = 0; part < parts; part++) {
        size_t first = part * trained_on.count / parts, count = (part + 1) * trained_on.count / parts - first;
        /* From the middle on, since the first dates of a record are often unlike the rest. */
        for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
            int64_t time = trained_on.times[first + (count / 2 + i) % count];
            damage = damage_of(ctx, source, time, few.steps);
            if (!damage.flaw) {
                few.times[few.count++] = time;
                break;
            }
        }
    }

    if (few.count == 0 && damage.flaw)
        tl_refuse_damage(ctx, source, &damage, ", and no sample is left");
    return few;
}

/* Adds the domain's share of the probe. */
static void add_probe(const tl_validator *validator, const double *sums, tl_probe_losses *probe)
{
    const tl_variables *variables = &validator->domain->model->config->variables;
    size_t n_outputs = (size_t)variables->n_outputs, size = AREAS * n_outputs;
    int members = validator->domain->model->members.total, leads = validator->samples.steps;
    double share = 1 / ((double)(validator->job->n_domains * n_outputs * validator->samples.count) * leads);

    for (int lead = 0; lead < leads; lead++) {
        for (int v = variables->n_forcings; v < variables->count; v++) {
            const double *own =
                sums + (size_t)lead * SUMS * size + AS_IN_LOSS * n_outputs + (v - variables->n_forcings);
            double error = own[MODEL * size], variance = own[VARIANCE * size],
                   persistence = own[PERSISTENCE * size];
            /* The error that the mean of endless members would have, so that an ensemble which gains its
             * spread does not look worse. A spread of over twice the error counts in its place. */
            error -= variance / members;
            if (error < variance / 4)
                error = variance / 4;
            /* A diagnostic is no input, so a model that has collapsed does not repeat it. */
            if (v >= variables->n_inputs)
                persistence = fmin(persistence, error);
            probe->loss += share * variables->items[v].loss_weight * error;
            probe->trivial += share * variables->items[v].loss_weight * persistence;
        }
    }
}

tl_probe_losses tl_validate_probe(tl_ctx *ctx, tl_job *job, const tl_samples *samples)
{
    tl_probe_losses probe = {0};
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_validator *validator = validator_on(ctx, job, &job->domains[d], samples[d]);
        double *sums = validator ? TL_NEW(ctx, double, sums_of(validator)) : NULL;
        if (validator && add_forecasts(ctx, validator, sums, NULL))
            add_probe(validator, sums, &probe);
        tl_scope_close(ctx, scope);
    }
    return probe;
}

void tl_scores_print(FILE *out, const json_t *validation)
{
    const json_t *scores = tl_json_at(validation, "scores");
    size_t count = json_array_size(scores);
    if (count == 0)
        return;
    double first = tl_json_number(json_array_get(scores, 0), "lead_hours", 0),
           last = tl_json_number(json_array_get(scores, count - 1), "lead_hours", 0);
    fprintf(out, "RMSE over %d forecasts\n  %-22s %-12s %7s %12s %12s%s\n",
            tl_json_int(validation, "forecasts", 0), "area", "variable", "lead", "model", "persistence",
            tl_json_at(json_array_get(scores, 0), "crps") ? "       spread    fair CRPS" : "");
    for (size_t i = 0; i < count; i++) {
        const json_t *score = json_array_get(scores, i);
        double lead = tl_json_number(score, "lead_hours", 0);
        char area[100];
        const char *domain = tl_json_string(score, "domain", "");
        snprintf(area, sizeof area, "%s%s", tl_json_has(tl_json_at(score, "area"), domain) ? "" : "outside ",
                 domain);
        if (lead != first && lead != last)
            continue;
        fprintf(out, "  %-22s %-12s %+5g h %12.4g %12.4g", area, tl_json_string(score, "variable", ""), lead,
                tl_json_number(score, "rmse", NAN), tl_json_number(score, "persistence", NAN));
        if (tl_json_at(score, "crps"))
            fprintf(out, " %12.4g %12.4g", tl_json_number(score, "spread", NAN),
                    tl_json_number(score, "crps", NAN));
        fputc('\n', out);
    }
}
