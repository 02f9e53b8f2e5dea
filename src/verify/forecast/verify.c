#include "verify/forecast/verify.h"

#include "base/file.h"
#include "base/text.h"
#include "forecast/inference.h"
#include "geo/spline.h"
#include "parallel/comm.h"
#include "recipe/input_files.h"
#include "verify/forecast/models.h"
#include "verify/report.h"
#include "verify/scores.h"

#include <errno.h>
#include <unistd.h>

/* Scores one checkpoint. */
typedef struct {
    const tl_accumulator *accumulator;
    const tl_case_study *example;
    int system;
    size_t start;
    const tl_spline *spline; /* from its points to the truth's */
    int (*outputs)[2];       /* [quantity]; -1 where it lacks one */
    float *own, *parts[2];
    tl_draft *spool; /* of an ensemble: [lead, quantity, member, point] */
} judge;

static tl_vec *places_of(tl_ctx *ctx, const tl_cutout *grid)
{
    tl_vec *places = TL_NEW(ctx, tl_vec, grid->count), *to = places;
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++)
        for (size_t i = 0; i < part->count; i++)
            *to++ = part->places[i];
    return places;
}

/* Both must mean the same by a name. */
static int find_output(tl_ctx *ctx, const tl_source *source, const tl_variable *wanted)
{
    int output = wanted ? tl_same_output(source->variables, wanted) : -1;
    const tl_variable *own = output >= 0 ? tl_output(source->variables, output) : NULL;
    if (own && own->stdev > 0 && wanted->stdev > 0)
        tl_check(ctx,
                 fmax(own->stdev / wanted->stdev, wanted->stdev / own->stdev) < 50 &&
                     fabs(own->mean - wanted->mean) < 10 * fmax(own->stdev, wanted->stdev),
                 "the checkpoints have %s in different units, to judge by their statistics; leave it out of "
                 "--variables",
                 own->name);
    return output;
}

static judge judge_new(tl_ctx *ctx, const tl_case_study *example, int system, const tl_source *source)
{
    const tl_analysis *truth = example->accumulator->truth;
    judge j = {example->accumulator,
               example,
               system,
               .spline = tl_spline_new(ctx, places_of(ctx, source->grid), source->grid->count,
                                       places_of(ctx, truth->source.grid), truth->points),
               .outputs = tl_alloc(ctx, (size_t)truth->quantities.count, sizeof *j.outputs),
               .own = TL_NEW(ctx, float, source->grid->count),
               .parts = {TL_NEW(ctx, float, truth->points), TL_NEW(ctx, float, truth->points)}};
    j.accumulator->systems[system].interpolated = tl_spline_interpolates(j.spline);
    for (int q = 0; q < truth->quantities.count; q++)
        for (int part = 0; part < 2; part++)
            j.outputs[q][part] = find_output(ctx, source, truth->quantities.items[q].parts[part]);
    return j;
}

/* At the truth's points. */
static float *field_of(tl_ctx *ctx, const judge *j, const tl_outputs *outputs, int quantity)
{
    size_t points = j->accumulator->truth->points;
    int parts = j->accumulator->truth->quantities.items[quantity].parts[1] ? 2 : 1;
    for (int part = 0; part < parts; part++) {
        int output = j->outputs[quantity][part];
        if (output >= 0) {
            tl_outputs_field(ctx, outputs, output, j->own);
            tl_spline_apply(ctx, j->spline, j->own, j->parts[part]);
        }
        for (size_t i = 0; output < 0 && i < points; i++)
            j->parts[part][i] = NAN;
    }
    for (size_t i = 0; parts == 2 && i < points; i++)
        j->parts[0][i] = hypotf(j->parts[0][i], j->parts[1][i]);
    return j->parts[0];
}

/* Reads the truth, and returns its climatology. */
static const float *turn_to(tl_ctx *ctx, const tl_accumulator *accumulator, size_t start, int lead)
{
    int64_t time = accumulator->starts.times[start] + lead * accumulator->truth->source.timestep;
    const float *climate = tl_climatology(ctx, accumulator->truth, time);
    tl_analysis_read(ctx, accumulator->truth, time);
    return climate;
}

static void move_members(tl_ctx *ctx, const judge *j, int lead, int quantity, int member, int count,
                         float *values, bool back)
{
    const tl_analysis *truth = j->accumulator->truth;
    size_t row = (size_t)((lead - 1) * truth->quantities.count + quantity) *
                     (size_t)j->accumulator->systems[j->system].members +
                 (size_t)member;
    FILE *stream = j->spool->stream;
    size_t size = (size_t)count * truth->points;
    tl_check(ctx,
             fseeko(stream, (off_t)(row * truth->points * sizeof *values), SEEK_SET) == 0 &&
                 (back ? fread(values, sizeof *values, size, stream)
                       : fwrite(values, sizeof *values, size, stream)) == size,
             "cannot keep the members in %s: %s; give fewer --members, --steps or --variables",
             j->spool->temporary, strerror(errno));
}

/* Of the outputs or, if those are NULL, of the members that have been put aside. */
static void score_lead(tl_ctx *ctx, const judge *j, int lead, const tl_outputs *outputs)
{
    const tl_analysis *truth = j->accumulator->truth;
    const float *climate = turn_to(ctx, j->accumulator, j->start, lead);
    int members = j->accumulator->systems[j->system].members;
    for (int q = 0; tl_ok(ctx) && q < truth->quantities.count; q++) {
        tl_scope scope = tl_scope_open(ctx);
        float *values =
            outputs ? field_of(ctx, j, outputs, q) : TL_NEW(ctx, float, (size_t)members * truth->points);
        if (!outputs)
            move_members(ctx, j, lead, q, 0, members, values, true);
        tl_case c = {truth->points, members, values, .climate = climate + (size_t)q * truth->points};
        tl_accumulator_add(ctx, j->accumulator, j->system, j->start, lead, q, &c);
        tl_case_study_add(j->example, j->system, j->start, lead, q, &c);
        tl_scope_close(ctx, scope);
    }
}

static void take_outputs(tl_ctx *ctx, const tl_outputs *outputs, void *payload)
{
    const judge *j = payload;
    if (!j->spool)
        score_lead(ctx, j, outputs->lead, outputs);
    for (int q = 0; j->spool && q < j->accumulator->truth->quantities.count; q++)
        move_members(ctx, j, outputs->lead, q, outputs->member, 1, field_of(ctx, j, outputs, q), false);
}

/* `beside` is a file of rank 0, else NULL. */
static void score_checkpoint(tl_ctx *ctx, const tl_case_study *example, int system, tl_inference inference,
                             const tl_draft *beside)
{
    tl_scope scope = tl_scope_labelled(ctx, inference.job->base->path);
    tl_samples starts = example->accumulator->starts;
    judge j = judge_new(ctx, example, system, &inference.job->domains->source);
    if (beside && inference.members > 1) {
        j.spool = tl_draft_name(ctx, beside->path);
        j.spool->stream = fopen(j.spool->temporary, "w+bxe");
        tl_check(ctx, j.spool->stream, "cannot write %s: %s", j.spool->temporary, strerror(errno));
        /* So that not even a kill leaves it behind. */
        unlink(j.spool->temporary);
    }
    inference.payload = &j;
    tl_inference_begin(ctx, &inference, starts.times, starts.count);
    for (double began = tl_clock(), shown = began; tl_ok(ctx) && j.start < starts.count; j.start++) {
        tl_inference_forecast(ctx, &inference, starts.times[j.start]);
        for (int lead = 1; j.spool && lead <= starts.steps; lead++)
            score_lead(ctx, &j, lead, NULL);
        if (j.start + 1 < starts.count && tl_clock() < shown + 10)
            continue;
        shown = tl_clock();
        tl_note(ctx, "verified    %s: %zu/%zu starts in %s", j.accumulator->systems[system].name, j.start + 1,
                starts.count, tl_duration_label(shown - began).text);
    }
    tl_scope_close(ctx, scope);
}

static void score_baselines(tl_ctx *ctx, const tl_accumulator *accumulator)
{
    tl_analysis *truth = accumulator->truth;
    size_t size = (size_t)truth->quantities.count * truth->points;
    float *first = TL_NEW(ctx, float, size);
    for (size_t s = 0; tl_ok(ctx) && s < accumulator->starts.count; s++) {
        tl_analysis_read(ctx, truth, accumulator->starts.times[s]);
        memcpy(first, truth->fields, size * sizeof *first);
        for (int lead = 1; tl_ok(ctx) && lead <= accumulator->starts.steps; lead++) {
            const float *climate = turn_to(ctx, accumulator, s, lead);
            for (size_t at = 0; at < size; at += truth->points) {
                tl_scope scope = tl_scope_open(ctx);
                for (int b = 0; b < TL_BASELINES; b++)
                    tl_accumulator_add(
                        ctx, accumulator, accumulator->n_checkpoints + b, s, lead, (int)(at / truth->points),
                        &(tl_case){truth->points, 1, (b == TL_PERSISTENCE ? first : climate) + at,
                                   .climate = climate + at});
                tl_scope_close(ctx, scope);
            }
        }
    }
}

json_t *tl_verify(tl_ctx *ctx, const tl_verification *request)
{
    tl_job *jobs[TL_MOST_CHECKPOINTS] = {0};
    tl_accumulator accumulator = {0};
    tl_draft *drafts[TL_RESULTS] = {0};
    tl_enter_checkpoints(ctx, request, jobs, &accumulator);
    if (!tl_ok(ctx))
        return NULL;

    tl_accumulator_begin(ctx, &accumulator);
    const tl_case_study *example =
        tl_case_study_new(ctx, &accumulator, request->example, request->places, request->variables != NULL);

    tl_overwrite_spare(ctx, request->overwrite, request->perturbations);
    for (int c = 0; c < request->count; c++)
        tl_recipe_protect_inputs(ctx, request->overwrite, jobs[c]->recipe);
    if (tl_comm_is_root())
        tl_open_results(ctx, request->output, request->overwrite, drafts);

    for (int c = 0; tl_ok(ctx) && c < request->count; c++)
        score_checkpoint(ctx, example, c,
                         (tl_inference){jobs[c], request->steps, false, accumulator.systems[c].members,
                                        request->perturbations, .visit = take_outputs},
                         drafts[TL_REPORT]);
    if (!tl_ok(ctx) || !drafts[TL_REPORT])
        return NULL;
    score_baselines(ctx, &accumulator);
    tl_accumulator_end(ctx, &accumulator);
    json_t *scores = tl_scores_json(ctx, &accumulator);
    tl_scores_csv(drafts[TL_CSV]->stream, scores);
    tl_report_write(ctx, drafts[TL_REPORT]->stream, example);
    tl_publish_results(ctx, drafts, scores);
    return tl_ok(ctx) ? scores : NULL;
}
