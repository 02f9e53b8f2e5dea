#include "verify/forecast/fields.h"

#include "forecast/driving.h"
#include "forecast/inference.h"
#include "geo/spline.h"
#include "verify/progress.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const tl_field_run *run;
    int members;
    size_t start; /* of the forecast that is running */

    const tl_spline *spline; /* from the model's points to those of the analysis */
    int (*outputs)[2];       /* [quantity, its variable]: the model's output, or -1 if it lacks that */
    bool *is_scored;         /* [output] */
    float *own;      /* [output, point of the model], of which only those that are scored are written */
    float *parts[2]; /* [point of the analysis], for each variable of a quantity */

    /* Members arrive one after another, but are scored together. They wait in this file, as [lead, quantity,
     * member, point]. It is NULL for a single forecast. */
    tl_draft *spool;
} forecaster;

static tl_vec *places_of(tl_ctx *ctx, const tl_cutout *grid)
{
    tl_vec *places = TL_NEW(ctx, tl_vec, grid->count);
    size_t count = 0;
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++)
        for (size_t i = 0; i < part->count; i++)
            places[count++] = part->places[i];
    return places;
}

/* The model's output that is the wanted variable, or -1. It fails if the two are in different units. */
static int find_output(tl_ctx *ctx, const tl_variables *variables, const tl_variable *wanted)
{
    int output = tl_same_output(variables, wanted);
    if (output < 0)
        return -1;

    const tl_variable *own = tl_output(variables, output);
    if (own->stdev > 0 && wanted->stdev > 0) {
        double ratio = fmax(own->stdev / wanted->stdev, wanted->stdev / own->stdev);
        bool means_agree = fabs(own->mean - wanted->mean) < 10 * fmax(own->stdev, wanted->stdev);
        tl_check(ctx, ratio < 50 && means_agree,
                 "the checkpoints have %s in different units, to judge by their statistics; leave it out of "
                 "--variables",
                 own->name);
    }
    return output;
}

static tl_draft *open_spool(tl_ctx *ctx, const char *beside)
{
    tl_draft *spool = tl_draft_name(ctx, beside);
    spool->stream = fopen(spool->temporary, "w+bxe");
    tl_check(ctx, spool->stream, "cannot write %s: %s", spool->temporary, strerror(errno));
    /* The file has no name from here on, so that not even a kill leaves it behind. */
    unlink(spool->temporary);
    return spool;
}

static forecaster forecaster_new(tl_ctx *ctx, const tl_field_run *run)
{
    const tl_analysis *analysis = run->analysis;
    const tl_source *source = &run->job->domains->source;
    forecaster f = {.run = run, .members = run->accumulator->systems.items[run->system].members};

    f.spline = tl_spline_new(ctx, places_of(ctx, source->grid), source->grid->count,
                             places_of(ctx, analysis->source.grid), analysis->points);
    size_t n_outputs = (size_t)source->variables->n_outputs;
    f.is_scored = TL_NEW(ctx, bool, n_outputs);
    f.own = TL_NEW(ctx, float, n_outputs * source->grid->count);
    f.parts[0] = TL_NEW(ctx, float, analysis->points);
    f.parts[1] = TL_NEW(ctx, float, analysis->points);

    f.outputs = tl_alloc(ctx, (size_t)analysis->quantities.count, sizeof *f.outputs);
    for (int q = 0; q < analysis->quantities.count; q++) {
        const tl_variable *const *parts = analysis->quantities.items[q].parts;
        for (int part = 0; part < 2 && parts[part]; part++) {
            f.outputs[q][part] = find_output(ctx, source->variables, parts[part]);
            if (f.outputs[q][part] >= 0)
                f.is_scored[f.outputs[q][part]] = true;
        }
    }

    if (run->beside && f.members > 1)
        f.spool = open_spool(ctx, run->beside->path);
    return f;
}

/* Fills f->own. Consecutive outputs are taken out together, in one pass over the points. */
static void take_scored_outputs(tl_ctx *ctx, const forecaster *f, const tl_outputs *outputs)
{
    int n_outputs = outputs->source->variables->n_outputs, first = 0;
    while (first < n_outputs) {
        int end = first;
        while (end < n_outputs && f->is_scored[end])
            end++;
        if (end > first)
            tl_outputs_fields(ctx, outputs, first, end - first,
                              f->own + (size_t)first * outputs->source->grid->count);
        first = end + 1;
    }
}

/* Interpolates one variable of the quantity into f->parts[part]. It is NaN if the model lacks it. */
static void interpolate(tl_ctx *ctx, const forecaster *f, const tl_outputs *outputs, int quantity, int part)
{
    int output = f->outputs[quantity][part];
    if (output < 0) {
        for (size_t i = 0; i < f->run->analysis->points; i++)
            f->parts[part][i] = NAN;
        return;
    }
    tl_spline_apply(ctx, f->spline, f->own + (size_t)output * outputs->source->grid->count, f->parts[part]);
}

/* [point of the analysis]. It holds until the next call. */
static const float *field_of(tl_ctx *ctx, const forecaster *f, const tl_outputs *outputs, int quantity)
{
    const tl_analysis *analysis = f->run->analysis;
    interpolate(ctx, f, outputs, quantity, 0);

    bool is_speed = analysis->quantities.items[quantity].parts[1] != NULL;
    if (is_speed) {
        interpolate(ctx, f, outputs, quantity, 1);
        for (size_t i = 0; i < analysis->points; i++)
            f->parts[0][i] = hypotf(f->parts[0][i], f->parts[1][i]);
    }
    return f->parts[0];
}

static tl_case_id case_id(const forecaster *f, int lead, int quantity)
{
    return (tl_case_id){.system = f->run->system, .start = f->start, .lead = lead, .quantity = quantity};
}

static void hand_over_outputs(tl_ctx *ctx, const tl_outputs *outputs, void *payload)
{
    const forecaster *f = payload;
    const tl_field_sink *sink = &f->run->sink;
    sink->begin_lead(ctx, f->start, outputs->lead, sink->payload);
    take_scored_outputs(ctx, f, outputs);
    for (int q = 0; tl_ok(ctx) && q < f->run->analysis->quantities.count; q++) {
        tl_scope scope = tl_scope_open(ctx);
        sink->take(ctx, case_id(f, outputs->lead, q), field_of(ctx, f, outputs, q), sink->payload);
        tl_scope_close(ctx, scope);
    }
}

static bool seek_member(const forecaster *f, int lead, int quantity, int member)
{
    const tl_analysis *analysis = f->run->analysis;
    size_t row = (size_t)(lead - 1) * (size_t)analysis->quantities.count + (size_t)quantity;
    row = row * (size_t)f->members + (size_t)member;
    return fseeko(f->spool->stream, (off_t)(row * analysis->points * sizeof(float)), SEEK_SET) == 0;
}

static void check_spool(tl_ctx *ctx, const forecaster *f, bool worked)
{
    tl_check(ctx, worked, "cannot keep the members in %s: %s; give fewer --members, --steps or --variables",
             f->spool->temporary, strerror(errno));
}

static void spool_outputs(tl_ctx *ctx, const tl_outputs *outputs, void *payload)
{
    const forecaster *f = payload;
    size_t points = f->run->analysis->points;
    take_scored_outputs(ctx, f, outputs);
    for (int q = 0; tl_ok(ctx) && q < f->run->analysis->quantities.count; q++) {
        const float *field = field_of(ctx, f, outputs, q);
        bool written = seek_member(f, outputs->lead, q, outputs->member) &&
                       fwrite(field, sizeof *field, points, f->spool->stream) == points;
        check_spool(ctx, f, written);
    }
}

static void hand_over_spool(tl_ctx *ctx, const forecaster *f)
{
    const tl_field_sink *sink = &f->run->sink;
    size_t size = (size_t)f->members * f->run->analysis->points;
    for (int lead = 1; tl_ok(ctx) && lead <= f->run->accumulator->leads; lead++) {
        sink->begin_lead(ctx, f->start, lead, sink->payload);
        for (int q = 0; tl_ok(ctx) && q < f->run->analysis->quantities.count; q++) {
            tl_scope scope = tl_scope_open(ctx);
            float *values = TL_NEW(ctx, float, size);
            bool read =
                seek_member(f, lead, q, 0) && fread(values, sizeof *values, size, f->spool->stream) == size;
            check_spool(ctx, f, read);
            sink->take(ctx, case_id(f, lead, q), values, sink->payload);
            tl_scope_close(ctx, scope);
        }
    }
}

void tl_fields_forecast(tl_ctx *ctx, const tl_field_run *run)
{
    const tl_accumulator *accumulator = run->accumulator;
    tl_system *system = &accumulator->systems.items[run->system];
    tl_scope scope = tl_scope_labelled(ctx, run->job->base->path);
    forecaster f = forecaster_new(ctx, run);
    system->interpolated = tl_spline_interpolates(f.spline);

    tl_inference inference = {.job = run->job,
                              .steps = accumulator->leads,
                              .members = system->members,
                              .perturbations = run->perturbations,
                              .visit = f.spool ? spool_outputs : hand_over_outputs,
                              .payload = &f};
    if (system->boundary)
        inference.driving = tl_driving_new(ctx, run->job, run->boundary, false);
    tl_inference_begin(ctx, &inference, accumulator->starts, accumulator->n_starts);

    tl_start_progress progress =
        tl_start_progress_begin(tl_format(ctx, "%s: ", system->name), accumulator->n_starts);
    for (f.start = 0; tl_ok(ctx) && f.start < accumulator->n_starts; f.start++) {
        tl_inference_forecast(ctx, &inference, accumulator->starts[f.start]);
        if (f.spool)
            hand_over_spool(ctx, &f);
        tl_start_progress_note(ctx, &progress, f.start + 1);
    }
    tl_scope_close(ctx, scope);
}
