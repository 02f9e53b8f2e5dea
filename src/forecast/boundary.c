#include "forecast/boundary.h"

#include "checks/scale.h"

#include "geo/kdtree.h"
#include "geo/spline.h"
#include "graph/limited.h"

#include <stdlib.h>

struct tl_boundary {
    const tl_job *job;
    const tl_source *source;
    tl_variables prognostics;
    size_t count;
    int32_t *points;           /* [count], in the graph */
    tl_vec *places;            /* [count] */
    const tl_driving *driving; /* NULL if the boundary is of analyses */
    tl_source analyses;        /* of the boundary's points alone; it has no grid if the job has no datasets */
    bool needs_members;
    bool has_been_opened; /* so that notes on the driving forecast appear only once */
};

/* The values of one lead: [point of the boundary, prognostic], normalised. */
typedef struct {
    int lead;
    size_t member; /* of the origin */
    float *values;
} slot;

typedef struct {
    tl_boundary_provider provider;
    const tl_boundary *boundary;
    int64_t start;
    slot *slots; /* [lead % n_slots] */
    int n_slots;

    /* Of a driving forecast. */
    const tl_dataset *dataset;
    const tl_variable_map *maps; /* [prognostic] */
    const tl_spline *spline;

    /* What the caller has given: [member, point of the boundary, prognostic], normalised. */
    float *given;
    int given_lead, given_members;
} opened;

static size_t size_of_lead(const tl_boundary *b)
{
    return b->count * (size_t)b->prognostics.count;
}

static int64_t time_at(const tl_boundary *b, int64_t start, int lead)
{
    return start + lead * b->source->timestep;
}

/* A dataset that has no point of the boundary need not have the later dates. */
static tl_source analyses_at_boundary(tl_ctx *ctx, const tl_boundary *b)
{
    tl_source source = *b->source;
    tl_source_select(ctx, &source, b->points, b->count);
    tl_cutout *grid = TL_NEW(ctx, tl_cutout, 1);
    *grid = *source.grid;
    for (int part = 0; part < TL_PARTS; part++)
        if (source.selected[part].count == 0)
            grid->parts[part].dataset = NULL;
    source.grid = grid;
    return source;
}

tl_boundary *tl_boundary_new(tl_ctx *ctx, const tl_job *job, const tl_driving *driving, bool needs_members)
{
    const tl_graph *graph = job->domains->layout.graph;
    if (!graph->output_mask || !tl_ok(ctx))
        return NULL;

    const tl_variables *variables = job->domains->source.variables;
    int n = variables->n_inputs - variables->n_forcings;
    tl_boundary *b = TL_NEW(ctx, tl_boundary, 1);
    *b = (tl_boundary){.job = job,
                       .driving = driving,
                       .needs_members = needs_members,
                       .source = &job->domains->source,
                       .prognostics = {.items = variables->items + variables->n_forcings,
                                       .count = n,
                                       .n_inputs = n,
                                       .n_outputs = n},
                       .points = TL_NEW(ctx, int32_t, graph->points.count),
                       .places = TL_NEW(ctx, tl_vec, graph->points.count)};
    const bool *is_boundary = tl_limited_boundary(ctx, graph);
    for (size_t i = 0; i < graph->points.count; i++) {
        if (is_boundary[i]) {
            b->points[b->count] = (int32_t)i;
            b->places[b->count++] = graph->points.places[i];
        }
    }

    if (!driving && tl_source_dataset(b->source, TL_GLOBE))
        b->analyses = analyses_at_boundary(ctx, b);
    return tl_ok(ctx) ? b : NULL;
}

static void require_analyses(tl_ctx *ctx, const tl_boundary *b, int64_t time)
{
    for (int part = 0; part < TL_PARTS; part++)
        tl_check(
            ctx, tl_source_has(&b->analyses, part, time),
            "the limited area needs its boundary at %s, which %s lacks; give a forecast as --boundary, or "
            "ask for fewer steps",
            tl_date_label(time).text, tl_source_dataset(&b->analyses, part)->path);
}

void tl_boundary_require(tl_ctx *ctx, const tl_boundary *boundary, int64_t start, int last_lead)
{
    for (int lead = 1; boundary && boundary->analyses.grid && tl_ok(ctx) && lead <= last_lead; lead++)
        require_analyses(ctx, boundary, time_at(boundary, start, lead));
}

static void read_analyses(tl_ctx *ctx, const tl_boundary *b, int64_t time, float *values)
{
    if (!tl_require(ctx, b->analyses.grid,
                    "the limited area's boundary is not given for %s; call tlkit_forecast_set_boundary after "
                    "each step",
                    tl_date_label(time).text))
        return;
    require_analyses(ctx, b, time);
    const tl_variables *variables = b->source->variables;
    size_t width = (size_t)variables->count, n = (size_t)b->prognostics.count;
    float *state = TL_NEW(ctx, float, b->count * width);
    char *scratch = TL_NEW(ctx, char, tl_source_scratch_bytes(&b->analyses));
    tl_source_read(ctx, &b->analyses, time, variables->n_inputs, state, scratch);
    for (size_t i = 0; i < b->count; i++)
        memcpy(values + i * n, state + i * width + variables->n_forcings, n * sizeof *values);
}

/* Whether the model has learned to do without the variable at this point of the boundary. */
static bool may_lack(const tl_boundary *b, const tl_variable *variable, size_t i)
{
    const tl_domain *domain = b->job->domains;
    bool is_regional = (size_t)b->points[i] < domain->layout.graph->n_regional || domain->recipe->rim > 0;
    return is_regional ? tl_json_has(domain->recipe->may_lack, variable->name) : variable->regional;
}

/* Normalises field: [point of the boundary] into its column, and treats NaN as the inputs do. Where
 * an imputer copies another variable, NaN stays for the rollout to fill. */
static void set_column(tl_ctx *ctx, const tl_boundary *b, int v, const float *field, float *values)
{
    const tl_variable *variable = &b->prognostics.items[v];
    bool is_filled = !isnan(variable->fill) || b->source->policy.nan_inputs == TL_FILL_NAN;
    float fill = isnan(variable->fill) ? tl_variable_normalised_mean(variable) : variable->fill;
    for (size_t i = 0; tl_ok(ctx) && i < b->count; i++) {
        float value = field[i] * variable->mul + variable->add;
        bool is_left = isnan(value) && variable->fill_from;
        if (isnan(value) && !is_left && (is_filled || may_lack(b, variable, i)))
            value = fill;
        tl_check(
            ctx, isfinite(value) || is_left,
            "the boundary's %s is %g at latitude %.2f, longitude %.2f; give a value at every point around "
            "the limited area",
            variable->name, field[i], b->source->grid->latitudes[b->points[i]],
            b->source->grid->longitudes[b->points[i]]);
        values[i * (size_t)b->prognostics.count + (size_t)v] = value;
    }
}

static ptrdiff_t require_date(tl_ctx *ctx, const opened *o, int lead)
{
    int64_t time = time_at(o->boundary, o->start, lead);
    ptrdiff_t date = tl_dataset_date(o->dataset, time);
    tl_check(
        ctx, date >= 0,
        "the limited area needs its boundary at %s, and %s; give a longer forecast, or ask for fewer steps",
        tl_date_label(time).text, tl_dataset_dates_text(ctx, o->dataset));
    return date;
}

static void read_driving(tl_ctx *ctx, const opened *o, int lead, size_t member, float *values)
{
    const tl_boundary *b = o->boundary;
    const tl_dataset *dataset = o->dataset;
    ptrdiff_t date = require_date(ctx, o, lead);
    if (!tl_ok(ctx))
        return;
    float *fields = TL_NEW(ctx, float, dataset->n_fields * dataset->n_points);
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
    tl_dataset_read_member(ctx, dataset, (size_t)date, member, fields, scratch);

    tl_scope_labelled(ctx, dataset->path);
    float *field = TL_NEW(ctx, float, b->count);
    for (int v = 0; tl_ok(ctx) && v < b->prognostics.count; v++) {
        if (o->maps[v].field >= 0)
            tl_spline_apply(ctx, o->spline, fields + (size_t)o->maps[v].field * dataset->n_points, field);
        for (size_t i = 0; o->maps[v].field < 0 && i < b->count; i++)
            field[i] = NAN;
        set_column(ctx, b, v, field, values);
    }
}

static const float *read_lead(tl_ctx *ctx, tl_boundary_provider *provider, int lead, int member)
{
    const opened *o = (opened *)provider;
    const tl_boundary *b = o->boundary;
    if (o->given_lead == lead)
        return o->given + (size_t)(member % o->given_members) * size_of_lead(b);

    /* The members take those of the driving forecast in turn. */
    size_t of_origin = o->dataset ? (size_t)member % o->dataset->n_members : 0;
    slot *s = &o->slots[lead % o->n_slots];
    if (!tl_ok(ctx) || (s->lead == lead && s->member == of_origin))
        return s->values;

    tl_scope scope = tl_scope_open(ctx);
    if (o->dataset)
        read_driving(ctx, o, lead, of_origin, s->values);
    else
        read_analyses(ctx, b, time_at(b, o->start, lead), s->values);
    tl_scope_close(ctx, scope);
    s->lead = tl_ok(ctx) ? lead : 0;
    s->member = of_origin;
    return s->values;
}

/* Interpolation must not reach beyond the dataset's points by more than their spacing. */
static void check_coverage(tl_ctx *ctx, const tl_boundary *b, const tl_dataset *dataset)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, dataset->places, dataset->n_points);
    double usual = tl_cutout_spacing(ctx, &(tl_part){.count = dataset->n_points, .places = dataset->places});
    for (size_t i = 0; tl_ok(ctx) && i < b->count; i++) {
        tl_neighbour nearest, around[5];
        tl_kdtree_nearest(tree, b->places[i], 1, INFINITY, &nearest);
        size_t found =
            tl_kdtree_nearest(tree, dataset->places[nearest.index], TL_COUNT(around), INFINITY, around);
        tl_check(
            ctx, nearest.chord <= fmax(usual, around[found - 1].chord),
            "%s ends %.0f km short of the boundary at latitude %.2f, longitude %.2f; give a forecast of a "
            "larger area",
            dataset->path, nearest.chord * TL_EARTH_KM, b->source->grid->latitudes[b->points[i]],
            b->source->grid->longitudes[b->points[i]]);
    }
    tl_scope_close(ctx, scope);
}

/* Finds the prognostic variables in the dataset, in the model's units. */
static const tl_variable_map *map_variables(tl_ctx *ctx, const tl_boundary *b, const tl_dataset *dataset)
{
    json_t *lacking = tl_json_own(ctx, json_array());
    for (const tl_variable *v = b->prognostics.items; v < b->prognostics.items + b->prognostics.count; v++) {
        if (tl_variable_map_find_field(dataset, v) >= 0)
            continue;
        json_array_append_new(lacking, json_string(v->name));
        tl_check(ctx, may_lack(b, v, b->count - 1),
                 "%s lacks %s; give a boundary that has all of the model's prognostic variables",
                 dataset->path, v->name);
    }

    tl_variable_map_rules rules = {.timestep = b->source->timestep,
                                   .unstated_period = b->job->recipe->data.accumulated_over,
                                   .may_lack = lacking,
                                   .any_statistics = !b->job->recipe->data.check_statistics,
                                   .domain = "NAME"};
    const tl_variable_map *maps = tl_variable_maps_new(ctx, dataset, &b->prognostics, rules);
    tl_scale_check(ctx, dataset, &b->prognostics, maps, rules);
    for (int v = 0; tl_ok(ctx) && v < b->prognostics.count; v++)
        tl_check(ctx, maps[v].terms == 1,
                 "%s has %s over shorter periods than the model; give a boundary with the model's step",
                 dataset->path, b->prognostics.items[v].name);
    return maps;
}

static void open_driving(tl_ctx *ctx, tl_boundary *b, opened *o, int last_lead)
{
    FILE *log = ctx->log;
    if (b->has_been_opened)
        ctx->log = NULL;
    o->dataset = b->driving->open(ctx, b->driving, o->start);
    if (o->dataset) {
        for (int lead = 1; tl_ok(ctx) && lead <= last_lead; lead++)
            require_date(ctx, o, lead);
        tl_check(ctx, !b->needs_members || o->dataset->n_members > 1,
                 "the model is deterministic and %s has one member, so all members would be the same; give "
                 "an ensemble as the boundary, or leave out --members",
                 o->dataset->path);
        check_coverage(ctx, b, o->dataset);
        o->maps = map_variables(ctx, b, o->dataset);
    }
    if (o->dataset && tl_ok(ctx))
        o->spline = tl_spline_new(ctx, o->dataset->places, o->dataset->n_points, b->places, b->count);
    ctx->log = log;
    b->has_been_opened = true;
}

static void free_given(void *object)
{
    free(((opened *)object)->given);
}

tl_boundary_provider *tl_boundary_open(tl_ctx *ctx, tl_boundary *boundary, int64_t start, int last_lead)
{
    if (!boundary || !tl_ok(ctx))
        return NULL;
    opened *o = TL_NEW(ctx, opened, 1);
    *o = (opened){.provider = {.read = read_lead, .n_points = (int64_t)boundary->count},
                  .boundary = boundary,
                  .start = start,
                  .n_slots = 1};
    tl_own(ctx, o, free_given);
    if (boundary->driving && boundary->count > 0)
        open_driving(ctx, boundary, o, last_lead);

    /* Members run in rounds, each from the first lead, and a driving model cannot go back. */
    if (boundary->driving && boundary->driving->only_forward && boundary->job->forecast_members > 1)
        o->n_slots = TL_MAX(last_lead, 1);
    o->slots = TL_NEW(ctx, slot, (size_t)o->n_slots);
    for (int s = 0; s < o->n_slots; s++)
        o->slots[s].values = TL_NEW(ctx, float, size_of_lead(boundary));
    return tl_ok(ctx) ? &o->provider : NULL;
}

void tl_boundary_give(tl_ctx *ctx, tl_boundary_provider *provider, int lead, const float *fields, int members)
{
    opened *o = (opened *)provider;
    const tl_boundary *b = o->boundary;
    tl_scope scope = tl_scope_open(ctx);
    float *given = tl_calloc((size_t)members * size_of_lead(b), sizeof *given);
    float *field = TL_NEW(ctx, float, b->count);
    for (int m = 0; m < members; m++) {
        for (int v = 0; v < b->prognostics.count; v++) {
            const float *whole = fields + (size_t)(m * b->prognostics.count + v) * b->source->grid->count;
            for (size_t i = 0; i < b->count; i++)
                field[i] = whole[b->points[i]];
            set_column(ctx, b, v, field, given + (size_t)m * size_of_lead(b));
        }
    }
    tl_scope_close(ctx, scope);

    if (!tl_ok(ctx)) {
        free(given);
        return;
    }
    free(o->given);
    o->given = given;
    o->given_lead = lead;
    o->given_members = members;
}
