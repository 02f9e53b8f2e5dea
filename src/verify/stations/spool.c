#include "verify/stations/spool.h"

#include "base/file.h"

#include <errno.h>

/* The file is [start, lead, output, member of any model, site]. */
struct tl_station_spool {
    tl_draft *file;
    int *variables; /* [output] */
    int n_outputs;
    size_t first_member[TL_MOST_CHECKPOINTS + 1];
};

static size_t offset_of(const tl_stations *stations, tl_case_id id)
{
    const tl_station_spool *spool = stations->spool;
    size_t row = id.start * (size_t)stations->accumulator->leads + (size_t)(id.lead - 1);
    row = row * (size_t)spool->n_outputs + (size_t)id.quantity;
    row = row * spool->first_member[stations->accumulator->systems.n_models] + spool->first_member[id.system];
    return row * stations->sites->count * sizeof(float);
}

static size_t size_of(const tl_stations *stations, int model)
{
    return (size_t)stations->accumulator->systems.items[model].members * stations->sites->count;
}

static void check(tl_ctx *ctx, const tl_station_spool *spool, bool worked)
{
    tl_check(
        ctx, worked,
        "cannot keep the forecasts at the stations in %s: %s; give fewer --members, --steps or --variables",
        spool->file->temporary, strerror(errno));
}

static void *prepare(tl_ctx *ctx, int system, const tl_verified_model *model, void *payload)
{
    (void)ctx, (void)model;
    tl_stations *stations = payload;
    return &stations->models[system].sampler;
}

static void interpolate(tl_ctx *ctx, void *sampler, int output, const float *const parts[2], float *values)
{
    (void)ctx, (void)output;
    tl_sampler_interpolate(sampler, parts[0], values);
}

static void take(tl_ctx *ctx, tl_case_id id, const float *values, void *payload)
{
    const tl_stations *stations = payload;
    FILE *stream = stations->spool->file->stream;
    size_t size = size_of(stations, id.system);
    check(ctx, stations->spool,
          fseeko(stream, (off_t)offset_of(stations, id), SEEK_SET) == 0 &&
              fwrite(values, sizeof *values, size, stream) == size && fflush(stream) == 0);
}

tl_field_sink tl_station_spool_sink(tl_ctx *ctx, tl_stations *stations, const tl_draft *beside)
{
    size_t count = (size_t)stations->variables.count;
    tl_station_spool *spool = stations->spool = TL_NEW(ctx, tl_station_spool, 1);
    *spool = (tl_station_spool){.file = tl_draft_open_nameless(ctx, beside->path),
                                .variables = TL_NEW(ctx, int, count)};

    bool *needed = TL_NEW(ctx, bool, count);
    for (int m = 0; m < stations->accumulator->systems.n_models; m++) {
        spool->first_member[m + 1] =
            spool->first_member[m] + (size_t)stations->accumulator->systems.items[m].members;
        for (int q = 0; q < stations->n_quantities; q++)
            tl_modelled_mark_outputs(&stations->models[m], stations->quantities[q].variable, needed);
    }

    tl_quantity *outputs = TL_NEW(ctx, tl_quantity, count);
    for (int v = 0; v < stations->variables.count; v++) {
        if (!needed[v])
            continue;
        outputs[spool->n_outputs] = (tl_quantity){.name = stations->outputs[v].name,
                                                  .units = stations->variables.items[v].meaning.units,
                                                  .parts = {&stations->outputs[v]}};
        spool->variables[spool->n_outputs++] = v;
    }
    return (tl_field_sink){.quantities = {.items = outputs, .count = spool->n_outputs},
                           .points = stations->sites->count,
                           .prepare = prepare,
                           .interpolate = interpolate,
                           .take = take,
                           .payload = stations};
}

/* Adds the variable at one lead to totals: [member, site]. */
static void add_lead(tl_ctx *ctx, const tl_stations *stations, int variable, tl_case_id id, float *totals)
{
    const tl_station_spool *spool = stations->spool;
    const tl_modelled *model = &stations->models[id.system];
    size_t count = (size_t)stations->variables.count, sites = stations->sites->count,
           size = size_of(stations, id.system);
    tl_scope scope = tl_scope_open(ctx);
    bool *needed = TL_NEW(ctx, bool, count);
    tl_modelled_mark_outputs(model, variable, needed);

    const float **outputs = TL_NEW(ctx, const float *, count);
    for (id.quantity = 0; id.quantity < spool->n_outputs; id.quantity++) {
        if (!needed[spool->variables[id.quantity]])
            continue;
        float *members = TL_NEW(ctx, float, size);
        check(ctx, spool,
              tl_file_read_at(spool->file->stream, offset_of(stations, id), members, size * sizeof(float)));
        outputs[spool->variables[id.quantity]] = members;
    }

    float *values = TL_NEW(ctx, float, sites);
    for (size_t first = 0; first < size; first += sites) {
        tl_modelled_values(ctx, model, variable, outputs, values);
        for (size_t s = 0; s < sites; s++)
            totals[first + s] += values[s];
        for (size_t v = 0; v < count; v++)
            outputs[v] = outputs[v] ? outputs[v] + sites : NULL;
    }
    tl_scope_close(ctx, scope);
}

float *tl_station_spool_forecast(tl_ctx *ctx, const tl_stations *stations,
                                 const tl_station_quantity *quantity, int model, tl_station_pair pair)
{
    if (!tl_modelled_gives(&stations->models[model], quantity->variable))
        return NULL;

    /* A longer sum takes the leads before this one too, each of which must end where the next begins. */
    int64_t own = stations->variables.items[quantity->variable].meaning.period;
    int64_t end = tl_accumulator_lead_seconds(stations->accumulator, pair.lead);
    int terms = own > 0 ? (int)(quantity->period / own) : 1;
    float *totals = TL_NEW(ctx, float, size_of(stations, model));
    for (int lead = pair.lead; terms > 0 && lead >= 1 && end >= own; lead--) {
        if (tl_accumulator_lead_seconds(stations->accumulator, lead) != end)
            continue;
        add_lead(ctx, stations, quantity->variable,
                 (tl_case_id){.system = model, .start = pair.start, .lead = lead}, totals);
        end -= own;
        terms--;
    }
    return terms == 0 ? totals : NULL;
}
