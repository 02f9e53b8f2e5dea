#include "verify/forecast/on_grid.h"

#include "verify/forecast/to_grid.h"

#include <string.h>

typedef struct {
    const tl_accumulator *accumulator;
    tl_analysis *analysis;
    tl_climatology *climatology;
    const tl_diagnostics *diagnostics;
    const float *climate; /* [quantity, point], at the time of the analysis that was read last */
    float *persisted;     /* [quantity, point]: the analysis at the start, in the first pass */
    size_t starts_begun;  /* in that pass */
} scorer;

static void *prepare(tl_ctx *ctx, int system, const tl_verified_model *model, void *payload)
{
    const scorer *s = payload;
    tl_to_grid *to_grid = tl_to_grid_new(ctx, model, s->analysis->source.grid);
    s->accumulator->systems.items[system].interpolated = tl_spline_interpolates(to_grid->spline);
    return to_grid;
}

/* Reads the analysis and the climatology at the time for which the forecast is valid. */
static void read_truth(tl_ctx *ctx, size_t start, int lead, void *payload)
{
    scorer *s = payload;
    tl_analysis *analysis = s->analysis;
    if (start == s->starts_begun) {
        tl_analysis_read(ctx, analysis, s->accumulator->starts[start]);
        memcpy(s->persisted, analysis->fields,
               (size_t)analysis->quantities.count * analysis->points * sizeof(float));
        s->starts_begun++;
    }

    int64_t time = s->accumulator->starts[start] + tl_accumulator_lead_seconds(s->accumulator, lead);
    /* The climatology comes first, since it overwrites the fields of the analysis. */
    s->climate = tl_climatology_at(ctx, s->climatology, time);
    tl_analysis_read(ctx, analysis, time);
}

static tl_case case_of(tl_ctx *ctx, const scorer *s, tl_case_id id, const float *values)
{
    tl_case c = tl_analysis_case(ctx, s->analysis, id.quantity);
    c.members = s->accumulator->systems.items[id.system].members;
    c.values = values;
    c.climate = s->climate + (size_t)id.quantity * c.points;
    return c;
}

static void score_model(tl_ctx *ctx, tl_case_id id, const float *values, void *payload)
{
    const scorer *s = payload;
    tl_case c = case_of(ctx, s, id, values);
    tl_accumulator_add(ctx, s->accumulator, id, &c);
    tl_spectra_add(ctx, &s->diagnostics->spectra, id, &c);
    tl_case_study_add(&s->diagnostics->study, id, &c);
}

static void score_baselines(tl_ctx *ctx, tl_case_id id, const bool *gaps, void *payload)
{
    const scorer *s = payload;
    size_t first = (size_t)id.quantity * s->analysis->points;
    id.system = tl_systems_baseline(&s->accumulator->systems, TL_PERSISTENCE);
    tl_case c = case_of(ctx, s, id, s->persisted + first);
    if (gaps) {
        float *truth = TL_NEW(ctx, float, c.points);
        for (size_t i = 0; i < c.points; i++)
            truth[i] = gaps[i] ? NAN : c.truth[i];
        c.truth = truth;
    }
    tl_accumulator_add(ctx, s->accumulator, id, &c);

    id.system = tl_systems_baseline(&s->accumulator->systems, TL_CLIMATOLOGY);
    c.values = c.climate;
    tl_accumulator_add(ctx, s->accumulator, id, &c);
}

tl_field_sink tl_on_grid_sink(tl_ctx *ctx, const tl_accumulator *accumulator,
                              const tl_verified_models *models, const tl_diagnostics *diagnostics)
{
    tl_analysis *analysis = models->analysis;
    scorer *s = TL_NEW(ctx, scorer, 1);
    *s = (scorer){.accumulator = accumulator,
                  .analysis = analysis,
                  .climatology = models->climatology,
                  .diagnostics = diagnostics,
                  .persisted = TL_NEW(ctx, float, (size_t)analysis->quantities.count * analysis->points)};
    return (tl_field_sink){.quantities = analysis->quantities,
                           .points = analysis->points,
                           .prepare = prepare,
                           .interpolate = tl_to_grid_interpolate,
                           .begin_lead = read_truth,
                           .take = score_model,
                           .take_baselines = score_baselines,
                           .payload = s};
}
