/* The pass that runs one checkpoint from every start. Declared in fields.h. */
#include "verify/forecast/fields.h"

#include "forecast/driving.h"
#include "forecast/inference.h"
#include "verify/progress.h"
#include "verify/stored/gaps.h"

#include <errno.h>
#include <string.h>

typedef struct {
    tl_field_route route;
    const tl_gaps *gaps; /* NULL unless there are files too */
    float *values;       /* [point of the sink] */
    /* Members arrive one after another, but are scored together. They wait in this file, as [lead, quantity,
     * member, point]. It is NULL for a single forecast. */
    tl_draft *spool;
} destination;

typedef struct {
    const tl_field_run *run;
    const tl_verified_model *model;
    int system, members;
    bool is_first_pass;
    size_t start; /* of the forecast that is running */
    destination destinations[TL_MOST_SINKS];

    /* [output]: over how many steps it is summed, which is 1 for an instant, and 0 if it is not scored. */
    int *terms;
    float *own; /* [output, point of the model], of which only those that are scored are written */
    /* [output]: the sums so far of the members that run together, as [member, point]; or NULL. */
    float **totals;
} forecaster;

static void count_terms(const forecaster *f, const tl_field_route *route)
{
    for (int q = 0; q < route->sink->quantities.count; q++) {
        int64_t period = route->sink->quantities.items[q].parts[0]->meaning.period;
        for (int part = 0; part < route->outputs[q].count; part++) {
            int output = route->outputs[q].outputs[part];
            int64_t own = tl_output(f->model->variables, output)->meaning.period;
            f->terms[output] = own > 0 && period > own ? (int)(period / own) : 1;
        }
    }
}

static forecaster forecaster_new(tl_ctx *ctx, const tl_field_run *run, int system, tl_gaps *const *gaps)
{
    const tl_verified_model *model = &run->models->items[system];
    size_t n_outputs = (size_t)model->variables->n_outputs;
    forecaster f = {.run = run,
                    .model = model,
                    .system = system,
                    .members = run->accumulator->systems.items[system].members,
                    .is_first_pass = system == 0 && run->request->n_forecasts == 0,
                    .terms = TL_NEW(ctx, int, n_outputs),
                    .own = TL_NEW(ctx, float, n_outputs * model->grid->count),
                    .totals = TL_NEW(ctx, float *, n_outputs)};

    for (int s = 0; s < run->n_sinks; s++) {
        destination *d = &f.destinations[s];
        d->route = tl_fields_route(ctx, run, system, &run->sinks[s]);
        d->gaps = gaps[s];
        d->values = TL_NEW(ctx, float, run->sinks[s].points);
        if (run->beside && f.members > 1)
            d->spool = tl_draft_open_nameless(ctx, run->beside->path);
        count_terms(&f, &d->route);
    }
    return f;
}

/* Sums over several steps */

static int members_at_once(const forecaster *f)
{
    return TL_MAX(f->model->job->groups * f->model->job->at_once, 1);
}

/* `total` covers the terms before this one, which count from 0. A NaN in any term gives NaN. */
static float combine(tl_process process, float total, float value, int term)
{
    if (term == 0)
        return value;
    if (process == TL_SUM || isnan(total + value))
        return total + value;
    if (process == TL_MEAN)
        return total + (value - total) / (float)(term + 1);
    return process == TL_MAXIMUM ? fmaxf(total, value) : fminf(total, value);
}

/* Replaces the step's field in f->own by that of all terms so far. */
static void add_term(const forecaster *f, int output, int member, int term)
{
    size_t points = f->model->grid->count;
    tl_process process = tl_output(f->model->variables, output)->meaning.process;
    float *field = f->own + (size_t)output * points;
    float *total = f->totals[output] + (size_t)(member % members_at_once(f)) * points;
    for (size_t i = 0; i < points; i++)
        field[i] = total[i] = combine(process, total[i], field[i], term);
}

/* Fills f->own with the outputs that count for a lead which is so many steps ahead. Consecutive outputs are
 * taken out together, in one pass over the points. */
static void take_outputs(tl_ctx *ctx, const forecaster *f, const tl_outputs *outputs, int steps_ahead)
{
    int n_outputs = f->model->variables->n_outputs, first = 0;
    while (first < n_outputs) {
        int end = first;
        while (end < n_outputs && f->terms[end] > steps_ahead)
            end++;
        if (end > first)
            tl_outputs_fields(ctx, outputs, first, end - first,
                              f->own + (size_t)first * f->model->grid->count);
        first = end + 1;
    }

    for (int output = 0; output < n_outputs; output++)
        if (f->totals[output] && f->terms[output] > steps_ahead)
            add_term(f, output, outputs->member, f->terms[output] - 1 - steps_ahead);
}

/* Handing over */

/* Fills d->values from f->own. */
static void interpolate(tl_ctx *ctx, const forecaster *f, const destination *d, tl_case_id id)
{
    const tl_model_outputs *found = &d->route.outputs[id.quantity];
    const float *parts[2] = {NULL, NULL};
    for (int part = 0; part < found->count; part++)
        parts[part] = f->own + (size_t)found->outputs[part] * f->model->grid->count;

    if (found->count > 0)
        d->route.sink->interpolate(ctx, d->route.prepared, id.quantity, parts, d->values);
    else
        tl_fields_blank(d->values, d->route.sink->points);
    if (d->gaps)
        tl_gaps_apply(d->gaps, id, d->values);
}

static bool seek_member(const forecaster *f, const destination *d, tl_case_id id, int member)
{
    size_t row = (size_t)(id.lead - 1) * (size_t)d->route.sink->quantities.count + (size_t)id.quantity;
    row = row * (size_t)f->members + (size_t)member;
    return fseeko(d->spool->stream, (off_t)(row * d->route.sink->points * sizeof(float)), SEEK_SET) == 0;
}

static void check_spool(tl_ctx *ctx, const destination *d, bool worked)
{
    tl_check(ctx, worked, "cannot keep the members in %s: %s; give fewer --members, --steps or --variables",
             d->spool->temporary, strerror(errno));
}

static void spool_member(tl_ctx *ctx, const forecaster *f, const destination *d, int lead, int member)
{
    size_t points = d->route.sink->points;
    tl_case_id id = {.system = f->system, .start = f->start, .lead = lead};
    for (; tl_ok(ctx) && id.quantity < d->route.sink->quantities.count; id.quantity++) {
        interpolate(ctx, f, d, id);
        bool written = seek_member(f, d, id, member) &&
                       fwrite(d->values, sizeof(float), points, d->spool->stream) == points;
        check_spool(ctx, d, written);
    }
}

/* Returns [member, point]. */
static const float *gather_members(tl_ctx *ctx, const forecaster *f, const destination *d, tl_case_id id)
{
    if (!d->spool) {
        interpolate(ctx, f, d, id);
        return d->values;
    }
    size_t size = (size_t)f->members * d->route.sink->points;
    float *values = TL_NEW(ctx, float, size);
    check_spool(ctx, d,
                seek_member(f, d, id, 0) && fread(values, sizeof *values, size, d->spool->stream) == size);
    return values;
}

static void hand_over_lead(tl_ctx *ctx, const forecaster *f, const destination *d, int lead)
{
    const tl_field_sink *sink = d->route.sink;
    if (sink->begin_lead)
        sink->begin_lead(ctx, f->start, lead, sink->payload);

    tl_case_id id = {.system = f->system, .start = f->start, .lead = lead};
    for (; tl_ok(ctx) && id.quantity < sink->quantities.count; id.quantity++) {
        tl_scope scope = tl_scope_open(ctx);
        sink->take(ctx, id, gather_members(ctx, f, d, id), sink->payload);
        if (f->is_first_pass && sink->take_baselines)
            sink->take_baselines(ctx, id, NULL, sink->payload);
        tl_scope_close(ctx, scope);
    }
}

static int step_of_lead(const forecaster *f, int lead)
{
    return (int)(tl_accumulator_lead_seconds(f->run->accumulator, lead) /
                 f->model->job->domains->source.timestep);
}

static void visit_step(tl_ctx *ctx, const tl_outputs *outputs, void *payload)
{
    const forecaster *f = payload;
    int lead = 1;
    while (step_of_lead(f, lead) < outputs->lead)
        lead++;
    int steps_ahead = step_of_lead(f, lead) - outputs->lead;
    take_outputs(ctx, f, outputs, steps_ahead);

    for (int s = 0; steps_ahead == 0 && s < f->run->n_sinks; s++) {
        if (f->destinations[s].spool)
            spool_member(ctx, f, &f->destinations[s], lead, outputs->member);
        else
            hand_over_lead(ctx, f, &f->destinations[s], lead);
    }
}

void tl_fields_of_checkpoint(tl_ctx *ctx, const tl_field_run *run, int system, tl_gaps *const *gaps)
{
    const tl_accumulator *accumulator = run->accumulator;
    tl_job *job = run->models->items[system].job;
    tl_scope scope = tl_scope_labelled(ctx, job->base->path);
    forecaster f = forecaster_new(ctx, run, system, gaps);

    tl_inference inference = {.job = job,
                              .steps = step_of_lead(&f, accumulator->leads),
                              .members = f.members,
                              .perturbations = run->request->perturbations,
                              .visit = visit_step,
                              .payload = &f};
    if (accumulator->systems.items[system].boundary)
        inference.driving = tl_driving_new(ctx, job, run->request->boundary, false);
    tl_inference_begin(ctx, &inference, accumulator->starts, accumulator->n_starts);
    for (int output = 0; output < f.model->variables->n_outputs; output++)
        if (f.terms[output] > 1)
            f.totals[output] = TL_NEW(ctx, float, (size_t)members_at_once(&f) * f.model->grid->count);

    tl_start_progress progress =
        tl_start_progress_begin(tl_format(ctx, "%s: ", f.model->name), accumulator->n_starts);
    for (f.start = 0; tl_ok(ctx) && f.start < accumulator->n_starts; f.start++) {
        tl_inference_forecast(ctx, &inference, accumulator->starts[f.start]);
        for (const destination *d = f.destinations; d < f.destinations + run->n_sinks; d++)
            for (int lead = 1; tl_ok(ctx) && d->spool && lead <= accumulator->leads; lead++)
                hand_over_lead(ctx, &f, d, lead);
        tl_start_progress_note(ctx, &progress, f.start + 1);
    }
    tl_scope_close(ctx, scope);
}
