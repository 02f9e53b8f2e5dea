#include "loader/perturb.h"

#include "base/memory.h"
#include "geo/interpolate.h"

#include <string.h>

typedef struct {
    const tl_dataset *dataset;
    const tl_variable_map *feeds;
    size_t first, count, size; /* of its members; and the values of one */
    float *fields, *means;     /* the second: [input time] */
    int64_t *times;            /* of those */
    char *room;
    const uint32_t *keys; /* for digests */
} ensemble;

struct tl_perturber {
    const tl_source *source;
    ensemble *of[TL_PARTS];               /* NULL where a part is not perturbed */
    const tl_stencil *stencils[TL_PARTS]; /* [point of the part's dataset]; NULL if that is the same one */
    int64_t bytes;
};

/* What the dataset lacks is not perturbed. */
static const tl_variable_map *feeds_of(tl_ctx *ctx, const tl_source *source, const tl_dataset *dataset)
{
    for (int p = 0; p < TL_PARTS; p++)
        if (source->grid->parts[p].dataset == dataset)
            return source->feeds[p];
    json_t *names = tl_json_own(ctx, json_array());
    int found = 0;
    for (int v = 0; v < source->variables->count; v++) {
        json_array_append_new(names, json_string(source->variables->items[v].name));
        found += source->variables->items[v].role == TL_PROGNOSTIC &&
                 tl_field_of(dataset, &source->variables->items[v]) >= 0;
    }
    tl_check(ctx, found > 0, "%s has none of the model's prognostic variables; give other perturbations",
             dataset->path);
    tl_typical_measure(ctx, dataset);
    return tl_variable_maps_new(
        ctx, dataset, source->variables,
        (tl_variable_map_rules){source->timestep, .may_lack = names, .inputs_only = true});
}

static ensemble *ensemble_of(tl_ctx *ctx, tl_perturber *perturber, const tl_dataset *dataset)
{
    size_t times = (size_t)perturber->source->input_times, first = dataset->n_members > 2,
           size = dataset->n_fields * dataset->n_points;
    int64_t bytes = (int64_t)((1 + times) * size * sizeof(float));
    ensemble *e = TL_NEW(ctx, ensemble, 1);
    *e = (ensemble){dataset,
                    feeds_of(ctx, perturber->source, dataset),
                    first,
                    dataset->n_members - first,
                    size,
                    tl_map(ctx, bytes),
                    .times = TL_NEW(ctx, int64_t, times),
                    .room = TL_NEW(ctx, char, tl_dataset_room(dataset)),
                    .keys = tl_place_keys(ctx, dataset)};
    e->means = e->fields ? e->fields + size : NULL;
    for (size_t t = 0; t < times; t++)
        e->times[t] = INT64_MIN;
    perturber->bytes += bytes + (int64_t)tl_dataset_room(dataset);
    tl_note(ctx, "perturbed   by %zu members of %s", e->count, dataset->path);
    return e;
}

tl_perturber *tl_perturber_new(tl_ctx *ctx, const tl_source *source, const tl_dataset *given)
{
    tl_perturber *perturber = TL_NEW(ctx, tl_perturber, 1);
    perturber->source = source;
    tl_check(ctx, !given || given->n_members > 1, "%s has one member, so it holds no perturbations",
             given->path);
    for (int p = TL_GLOBE; tl_ok(ctx) && p >= TL_REGION; p--) {
        const tl_dataset *own = source->grid->parts[p].dataset;
        if (!own)
            continue;
        if (given ? p == TL_GLOBE : own->n_members > 1)
            perturber->of[p] = ensemble_of(ctx, perturber, given ? given : own);
        else
            perturber->of[p] = perturber->of[TL_GLOBE];
        const tl_dataset *from = perturber->of[p] ? perturber->of[p]->dataset : own;
        if (from != own)
            perturber->stencils[p] =
                tl_stencils_new(ctx, from->places, from->n_points, own->places, own->n_points);
    }
    return tl_ok(ctx) && (perturber->of[TL_REGION] || perturber->of[TL_GLOBE]) ? perturber : NULL;
}

void tl_perturber_require(tl_ctx *ctx, const tl_perturber *perturber, int64_t time)
{
    for (int p = 0; p < TL_PARTS; p++)
        tl_check(ctx, !perturber->of[p] || tl_dataset_date(perturber->of[p]->dataset, time) >= 0,
                 "%s has no members for %s; choose another date, or --perturbations none",
                 perturber->of[p]->dataset->path, tl_date_label(time).text);
}

int64_t tl_perturber_bytes(const tl_perturber *perturber)
{
    return perturber->bytes;
}

/* One damaged member would spoil the mean, and with it every member's departure. */
static void read_member(tl_ctx *ctx, const tl_source *source, ensemble *e, size_t member, int64_t time)
{
    const tl_dataset *dataset = e->dataset;
    tl_scope scope = tl_scope_open(ctx);
    tl_dataset_read_member(ctx, dataset, (size_t)tl_dataset_date(dataset, time), member, e->fields, e->room);
    for (int v = source->variables->n_forcings; tl_ok(ctx) && v < source->variables->n_inputs; v++) {
        const tl_variable *variable = &source->variables->items[v];
        if (e->feeds[v].field < 0 || e->feeds[v].terms > 1)
            continue;
        const float *field = e->fields + (size_t)e->feeds[v].field * dataset->n_points;
        tl_limits limits = tl_limits_of(ctx, variable, &dataset->fields[e->feeds[v].field], false,
                                        !source->policy.any_values);
        tl_digest digest = tl_digest_of(field, e->keys, dataset->n_points);
        tl_damage damage = tl_screen_field(&limits, &digest, field, dataset->n_points, NULL);
        damage.time = time;
        tl_check(ctx, !damage.flaw,
                 "member %zu of %s has %s; repair it, choose another date, or give --perturbations none",
                 member, dataset->path, tl_damage_words(ctx, &damage, variable->name));
    }
    tl_scope_close(ctx, scope);
}

/* Leaves the member's departure from the mean in the fields. */
static void depart(tl_ctx *ctx, const tl_source *source, ensemble *e, int member, int64_t time)
{
    size_t date = (size_t)tl_dataset_date(e->dataset, time),
           slot = (size_t)(time / source->timestep) % (size_t)source->input_times, turn = (size_t)member - 1;
    float *mean = e->means + slot * e->size, sign = turn / e->count % 2 ? -1.0F : 1.0F;
    for (size_t m = 0; e->times[slot] != time && m < e->count; m++) {
        read_member(ctx, source, e, e->first + m, time);
        for (size_t i = 0; i < e->size; i++)
            mean[i] = m == 0 ? e->fields[i] : mean[i] + (e->fields[i] - mean[i]) / (float)(m + 1);
    }
    e->times[slot] = time;
    tl_dataset_read_member(ctx, e->dataset, date, e->first + turn % e->count, e->fields, e->room);
    for (size_t i = 0; i < e->size; i++)
        e->fields[i] = isfinite(mean[i]) ? sign * (e->fields[i] - mean[i]) : 0;
}

/* What is never negative in the data, such as humidity, does not become so. */
static void add_departures(const tl_perturber *perturber, int p, float *state)
{
    const tl_source *source = perturber->source;
    const ensemble *e = perturber->of[p];
    const tl_picks *picks = &source->picks[p];
    for (int v = source->variables->n_forcings; v < source->variables->n_inputs; v++) {
        const tl_variable *variable = &source->variables->items[v];
        if (e->feeds[v].field < 0 || e->feeds[v].terms > 1 || source->feeds[p][v].masked)
            continue;
        const float *field = e->fields + (size_t)e->feeds[v].field * e->dataset->n_points;
        bool positive = e->dataset->fields[e->feeds[v].field].statistics.minimum >= 0 && variable->mul > 0;
        for (size_t i = 0; i < picks->count; i++) {
            float *value = state + (size_t)picks->row[i] * (size_t)source->variables->count + (size_t)v,
                  departure = perturber->stencils[p]
                                  ? tl_interpolate(&perturber->stencils[p][picks->index[i]], field)
                                  : field[picks->index[i]];
            *value = fmaxf(*value + departure * variable->mul,
                           positive ? fminf(variable->add, *value) : -INFINITY);
        }
    }
}

void tl_perturb(tl_ctx *ctx, tl_perturber *perturber, int member, int64_t time, float *state)
{
    for (int p = 0; tl_ok(ctx) && member > 0 && p < TL_PARTS; p++) {
        if (perturber->of[p] && (p == 0 || perturber->of[p] != perturber->of[p - 1]))
            depart(ctx, perturber->source, perturber->of[p], member, time);
        if (perturber->of[p])
            add_departures(perturber, p, state);
    }
}
