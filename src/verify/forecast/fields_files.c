/* The pass over the forecasts in files. All models are read side by side, so that each case's truth is read
 * once, and all get the same gaps. Declared in fields.h. */
#include "verify/forecast/fields.h"

#include "verify/progress.h"
#include "verify/stored/gaps.h"

typedef struct {
    int system, members;
    tl_stored *stored;
    float *parts[2]; /* [point of the model] */
    tl_field_route routes[TL_MOST_SINKS];
    float *values[TL_MOST_SINKS]; /* [member, point of the sink] */
} reader;

typedef struct {
    const tl_field_run *run;
    tl_gaps *const *gaps;
    reader readers[TL_MOST_CHECKPOINTS];
    int n_readers;
    bool *is_gap[TL_MOST_SINKS]; /* [point of the sink] */
    size_t *empty_cases;         /* how many have no value at all in some files */
} pass;

static reader reader_new(tl_ctx *ctx, const tl_field_run *run, int system)
{
    const tl_verified_model *model = &run->models->items[system];
    reader r = {
        .system = system,
        .members = model->stored->members,
        .stored = model->stored,
        .parts = {TL_NEW(ctx, float, model->grid->count), TL_NEW(ctx, float, model->grid->count)}};
    for (int s = 0; s < run->n_sinks; s++) {
        r.routes[s] = tl_fields_route(ctx, run, system, &run->sinks[s]);
        r.values[s] = TL_NEW(ctx, float, (size_t)r.members * run->sinks[s].points);
    }
    return r;
}

static void convert(float *values, size_t count, tl_conversion to)
{
    for (size_t i = 0; tl_converts(to) && i < count; i++)
        values[i] = (float)(values[i] * to.scale + to.offset);
}

/* Fills the reader's values for the sink. Returns false if the model lacks the quantity altogether. */
static bool read_case(tl_ctx *ctx, const pass *p, const reader *r, int sink, tl_case_id id)
{
    const tl_field_route *route = &r->routes[sink];
    const tl_model_outputs *found = &route->outputs[id.quantity];
    size_t points = route->sink->points;
    if (found->count == 0) {
        tl_fields_blank(r->values[sink], (size_t)r->members * points);
        return false;
    }

    const tl_accumulator *accumulator = p->run->accumulator;
    tl_stored_field field = {.start = accumulator->starts[id.start],
                             .lead = tl_accumulator_lead_seconds(accumulator, id.lead),
                             .period = route->sink->quantities.items[id.quantity].parts[0]->meaning.period};
    const float *const parts[2] = {r->parts[0], found->count > 1 ? r->parts[1] : NULL};
    for (int member = 0; tl_ok(ctx) && member < r->members; member++) {
        for (int part = 0; part < found->count; part++) {
            field.variable = found->outputs[part];
            tl_stored_read(ctx, r->stored, field, member, r->parts[part]);
            convert(r->parts[part], r->stored->grid->count, route->conversions[id.quantity][part]);
        }
        route->sink->interpolate(ctx, route->prepared, id.quantity, parts,
                                 r->values[sink] + (size_t)member * points);
    }
    return true;
}

/* values: [member, point] */
static void add_gaps(const float *values, int members, size_t points, bool *is_gap)
{
    for (int member = 0; member < members; member++, values += points)
        for (size_t i = 0; i < points; i++)
            is_gap[i] |= !(fabsf(values[i]) < INFINITY);
}

static void hand_over_case(tl_ctx *ctx, const pass *p, int s, tl_case_id id)
{
    const tl_field_sink *sink = &p->run->sinks[s];
    bool *is_gap = memset(p->is_gap[s], false, sink->points);
    for (const reader *r = p->readers; r < p->readers + p->n_readers; r++)
        if (read_case(ctx, p, r, s, id))
            add_gaps(r->values[s], r->members, sink->points, is_gap);

    bool has_gaps = memchr(is_gap, true, sink->points) != NULL;
    *p->empty_cases += sink->points > 0 && !memchr(is_gap, false, sink->points);
    if (has_gaps && p->run->request->count > 0)
        tl_gaps_keep(p->gaps[s], id, is_gap);

    for (const reader *r = p->readers; tl_ok(ctx) && r < p->readers + p->n_readers; r++) {
        for (size_t m = 0; has_gaps && m < (size_t)r->members; m++)
            for (size_t i = 0; i < sink->points; i++)
                r->values[s][m * sink->points + i] = is_gap[i] ? NAN : r->values[s][m * sink->points + i];
        tl_scope scope = tl_scope_open(ctx);
        id.system = r->system;
        sink->take(ctx, id, r->values[s], sink->payload);
        tl_scope_close(ctx, scope);
    }
    if (tl_ok(ctx) && sink->take_baselines)
        sink->take_baselines(ctx, id, has_gaps ? is_gap : NULL, sink->payload);
}

static void hand_over_lead(tl_ctx *ctx, const pass *p, size_t start, int lead)
{
    for (int s = 0; s < p->run->n_sinks; s++) {
        const tl_field_sink *sink = &p->run->sinks[s];
        if (sink->begin_lead)
            sink->begin_lead(ctx, start, lead, sink->payload);
        for (int q = 0; tl_ok(ctx) && q < sink->quantities.count; q++) {
            tl_scope scope = tl_scope_open(ctx);
            hand_over_case(ctx, p, s, (tl_case_id){.start = start, .lead = lead, .quantity = q});
            tl_scope_close(ctx, scope);
        }
    }
    for (int r = 0; r < p->n_readers; r++)
        tl_stored_rest(p->readers[r].stored);
}

void tl_fields_of_files(tl_ctx *ctx, const tl_field_run *run, tl_gaps *const *gaps)
{
    const tl_accumulator *accumulator = run->accumulator;
    tl_scope scope = tl_scope_open(ctx);
    size_t empty_cases = 0;
    pass p = {.run = run, .gaps = gaps, .empty_cases = &empty_cases};
    for (int m = 0; m < run->models->count; m++)
        if (run->models->items[m].stored)
            p.readers[p.n_readers++] = reader_new(ctx, run, m);
    for (int s = 0; s < run->n_sinks; s++)
        p.is_gap[s] = TL_NEW(ctx, bool, run->sinks[s].points);

    tl_start_progress progress = tl_start_progress_begin("files: ", accumulator->n_starts);
    for (size_t start = 0; tl_ok(ctx) && start < accumulator->n_starts; start++) {
        for (int lead = 1; tl_ok(ctx) && lead <= accumulator->leads; lead++)
            hand_over_lead(ctx, &p, start, lead);
        tl_start_progress_note(ctx, &progress, start + 1);
    }
    if (empty_cases > 0)
        tl_note(
            ctx,
            "warning     %zu fields are left out for all models, since some files have no values for them",
            empty_cases);
    tl_scope_close(ctx, scope);
}
