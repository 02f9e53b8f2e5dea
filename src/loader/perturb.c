#include "loader/perturb.h"

#include "base/memory.h"
#include "checks/typical.h"
#include "geo/interpolate.h"
#include "loader/derived_fields.h"

/* The members of one dataset. */
typedef struct {
    const tl_dataset *dataset;
    const tl_variable_map *maps;  /* [variable] */
    size_t first, count;          /* of the members that take part */
    size_t size;                  /* the values of one member on one date */
    float *fields;                /* [field, point]: one member, and then its perturbation */
    float *means;                 /* [input time, field, point], kept for the forecast's other members */
    int64_t *mean_times;          /* [input time]: the dates of those means */
    char *scratch;                /* for reading */
    const uint32_t *place_hashes; /* for screening */
} ensemble;

struct tl_perturber {
    const tl_source *source;
    ensemble *ensembles[TL_PARTS]; /* NULL where a part is not perturbed; both may be the same */
    /* [point of the part's dataset]: how it is interpolated from the ensemble; NULL if that is its own. */
    const tl_stencil *stencils[TL_PARTS];
    int64_t bytes;
};

/* A dataset of perturbations may lack any variable, which is then not perturbed. */
static const tl_variable_map *maps_of(tl_ctx *ctx, const tl_source *source, const tl_dataset *dataset)
{
    for (int part = 0; part < TL_PARTS; part++)
        if (tl_source_dataset(source, part) == dataset)
            return source->maps[part];

    const tl_variables *variables = source->variables;
    tl_derived_fields_complete(ctx, dataset, variables);
    json_t *names = tl_json_own(ctx, json_array());
    bool has_prognostic = false;
    for (const tl_variable *v = variables->items; v < variables->items + variables->count; v++) {
        json_array_append_new(names, json_string(v->name));
        has_prognostic |= v->role == TL_PROGNOSTIC && tl_variable_map_find_field(dataset, v) >= 0;
    }
    tl_check(ctx, has_prognostic, "%s has none of the model's prognostic variables; give other perturbations",
             dataset->path);

    tl_typical_measure(ctx, dataset);
    tl_variable_map_rules rules = {.timestep = source->timestep, .may_lack = names, .inputs_only = true};
    return tl_variable_maps_new(ctx, dataset, variables, rules);
}

static ensemble *open_ensemble(tl_ctx *ctx, tl_perturber *perturber, const tl_dataset *dataset)
{
    size_t n_times = (size_t)perturber->source->input_times;
    size_t n_controls = dataset->n_members > 2 ? 1 : 0;
    /* This may give the dataset more fields. */
    const tl_variable_map *maps = maps_of(ctx, perturber->source, dataset);
    ensemble *e = TL_NEW(ctx, ensemble, 1);
    *e = (ensemble){.dataset = dataset,
                    .maps = maps,
                    .first = n_controls,
                    .count = dataset->n_members - n_controls,
                    .size = dataset->n_fields * dataset->n_points,
                    .mean_times = TL_NEW(ctx, int64_t, n_times),
                    .scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset)),
                    .place_hashes = tl_field_summary_place_hashes(ctx, dataset)};
    for (size_t t = 0; t < n_times; t++)
        e->mean_times[t] = INT64_MIN;

    int64_t bytes = (int64_t)((1 + n_times) * e->size * sizeof(float));
    e->fields = tl_memory_map(ctx, bytes);
    e->means = e->fields ? e->fields + e->size : NULL;
    perturber->bytes += bytes + (int64_t)tl_dataset_scratch_bytes(dataset);

    tl_note(ctx, "perturbed   by %zu members of %s", e->count, dataset->path);
    return e;
}

static void set_ensemble(tl_ctx *ctx, tl_perturber *perturber, int part, ensemble *e)
{
    const tl_dataset *own = tl_source_dataset(perturber->source, part);
    perturber->ensembles[part] = e;
    if (e && e->dataset != own)
        perturber->stencils[part] = tl_interpolate_stencils(ctx, e->dataset->places, e->dataset->n_points,
                                                            own->places, own->n_points);
}

tl_perturber *tl_perturber_new(tl_ctx *ctx, const tl_source *source, const tl_dataset *given)
{
    if (!tl_require(ctx, !given || given->n_members > 1, "%s has one member, so it holds no perturbations",
                    given->path))
        return NULL;
    tl_perturber *perturber = TL_NEW(ctx, tl_perturber, 1);
    perturber->source = source;

    const tl_dataset *global = given ? given : tl_source_dataset(source, TL_GLOBE);
    if (global->n_members > 1)
        set_ensemble(ctx, perturber, TL_GLOBE, open_ensemble(ctx, perturber, global));

    const tl_dataset *region = tl_source_dataset(source, TL_REGION);
    if (region && tl_ok(ctx)) {
        bool takes_its_own = !given && region->n_members > 1;
        ensemble *e = takes_its_own ? open_ensemble(ctx, perturber, region) : perturber->ensembles[TL_GLOBE];
        set_ensemble(ctx, perturber, TL_REGION, e);
    }

    bool has_any = perturber->ensembles[TL_REGION] || perturber->ensembles[TL_GLOBE];
    return tl_ok(ctx) && has_any ? perturber : NULL;
}

void tl_perturber_require(tl_ctx *ctx, const tl_perturber *perturber, int64_t time)
{
    for (int part = 0; part < TL_PARTS; part++) {
        const ensemble *e = perturber->ensembles[part];
        if (e && tl_dataset_date(e->dataset, time) < 0)
            tl_fail(ctx, "%s has no members for %s; choose another date, or --perturbations none",
                    e->dataset->path, tl_date_label(time).text);
    }
}

int64_t tl_perturber_bytes(const tl_perturber *perturber)
{
    return perturber->bytes;
}

/* A variable is left as it is if the dataset lacks it, or needs several dates for it. */
static bool perturbs(const ensemble *e, int v)
{
    return e->maps[v].field >= 0 && e->maps[v].terms == 1;
}

/* Returns [point] of such a variable, in e->fields. */
static const float *field_of(const ensemble *e, int v)
{
    return e->fields + (size_t)e->maps[v].field * e->dataset->n_points;
}

static void read_member(tl_ctx *ctx, const ensemble *e, size_t member, int64_t time)
{
    size_t date = (size_t)tl_dataset_date(e->dataset, time);
    tl_dataset_read_member(ctx, e->dataset, date, member, e->fields, e->scratch);
}

/* One damaged member would spoil the mean, and with it every member's perturbation. */
static void screen_member(tl_ctx *ctx, const tl_source *source, const ensemble *e, size_t member,
                          int64_t time)
{
    const tl_dataset *dataset = e->dataset;
    tl_scope scope = tl_scope_open(ctx);
    for (int v = source->variables->n_forcings; tl_ok(ctx) && v < source->variables->n_inputs; v++) {
        if (!perturbs(e, v))
            continue;

        const float *field = field_of(e, v);
        const tl_variable *variable = &source->variables->items[v];
        tl_limits limits =
            tl_source_limits(ctx, source, variable, &dataset->fields[e->maps[v].field], TL_REGION);
        tl_field_summary summary = tl_field_summary_of(field, e->place_hashes, dataset->n_points);
        tl_damage damage = tl_screen_field(&limits, &summary, field, dataset->n_points, NULL);
        damage.time = time;
        tl_check(ctx, !damage.kind,
                 "member %zu of %s has %s; repair it, choose another date, or give --perturbations none",
                 member, dataset->path, tl_screen_describe(ctx, &damage, variable->name));
    }
    tl_scope_close(ctx, scope);
}

/* Returns [field, point]. */
static const float *mean_at(tl_ctx *ctx, const tl_source *source, ensemble *e, int64_t time)
{
    size_t slot = (size_t)(time / source->timestep) % (size_t)source->input_times;
    float *mean = e->means + slot * e->size;
    if (e->mean_times[slot] == time)
        return mean;

    for (size_t m = 0; m < e->count; m++) {
        read_member(ctx, e, e->first + m, time);
        screen_member(ctx, source, e, e->first + m, time);
        for (size_t i = 0; i < e->size; i++)
            mean[i] = m == 0 ? e->fields[i] : mean[i] + (e->fields[i] - mean[i]) / (float)(m + 1);
    }
    e->mean_times[slot] = time;
    return mean;
}

/* Leaves the perturbation of a forecast's member, which is at least 1, in e->fields. */
static void make_perturbation(tl_ctx *ctx, const tl_source *source, ensemble *e, int member, int64_t time)
{
    const float *mean = mean_at(ctx, source, e, time);
    size_t number = (size_t)member - 1, round = number / e->count;
    read_member(ctx, e, e->first + number % e->count, time);

    float sign = round % 2 ? -1.0F : 1.0F;
    for (size_t i = 0; i < e->size; i++)
        e->fields[i] = isfinite(mean[i]) ? sign * (e->fields[i] - mean[i]) : 0;
}

static void add_perturbation(const tl_perturber *perturber, int part, float *state)
{
    const tl_variables *variables = perturber->source->variables;
    const tl_selected_points *points = &perturber->source->selected[part];
    const tl_stencil *stencils = perturber->stencils[part];
    const ensemble *e = perturber->ensembles[part];

    for (int v = variables->n_forcings; v < variables->n_inputs; v++) {
        if (!perturbs(e, v) || perturber->source->maps[part][v].masked)
            continue;
        const float *field = field_of(e, v);

        /* What is never negative in the data, such as humidity, does not become so. Zero normalises to `add`.
         */
        const tl_variable *variable = &variables->items[v];
        bool never_negative =
            e->dataset->fields[e->maps[v].field].statistics.minimum >= 0 && variable->mul > 0;
        for (size_t i = 0; i < points->count; i++) {
            int32_t point = points->index[i];
            float perturbation = stencils ? tl_interpolate(&stencils[point], field) : field[point];
            float *value = state + (size_t)points->row[i] * (size_t)variables->count + (size_t)v;
            float lowest = never_negative ? fminf(variable->add, *value) : -INFINITY;
            *value = fmaxf(*value + perturbation * variable->mul, lowest);
        }
    }
}

void tl_perturb(tl_ctx *ctx, tl_perturber *perturber, int member, int64_t time, float *state)
{
    if (member == 0)
        return;

    const ensemble *ready = NULL;
    for (int part = 0; tl_ok(ctx) && part < TL_PARTS; part++) {
        ensemble *e = perturber->ensembles[part];
        if (!e)
            continue;
        if (e != ready)
            make_perturbation(ctx, perturber->source, e, member, time);
        ready = e;
        add_perturbation(perturber, part, state);
    }
}
