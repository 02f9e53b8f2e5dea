#include "data/source.h"

#include "base/text.h"

#include <ctype.h>
#include <float.h>

/* Without what only spelling changes: "m s**-1" and "m s^-1" both become "ms-1". */
static const char *bare_units(tl_ctx *ctx, const char *units)
{
    char *bare = tl_format(ctx, "%s", units), *to = bare;
    for (const char *c = units; *c; c++)
        if (!strchr(" *^.", *c))
            *to++ = (char)tolower((unsigned char)*c);
    *to = '\0';
    char *slash = strrchr(bare, '/');
    if (!slash)
        return bare;
    *slash = '\0';
    bool has_power = isdigit((unsigned char)to[-1]);
    return tl_format(ctx, "%s%.*s-%c", bare, (int)(to - slash) - 1 - has_power, slash + 1,
                     has_power ? to[-1] : '1');
}

static bool is_accumulated(const tl_variable *variable)
{
    return variable->meaning.period > 0 || tl_among(variable->name, "tp cp lsp sf ro ssr ssrd str strd tisr");
}

/* A region's climate differs from the globe's, so only a difference that no climate makes is refused: Celsius
 * for kelvin, hPa for Pa, mm for m. A region may vary far less than the globe, as a desert's rain does, but
 * not far more. Forcings such as latitude say where a region is, and may differ by any amount. */
static bool plausible(const tl_variable *variable, tl_statistics data, bool global)
{
    if (variable->role == TL_FORCING || !(variable->stdev > 0 && data.stdev > 0) ||
        !isfinite(data.mean + data.stdev))
        return true;
    double shift = fabs(data.mean - variable->mean) / fmax(variable->stdev, data.stdev),
           ratio = data.stdev / variable->stdev;
    return shift < 10 && ratio < 200 && (!global || ratio > 1.0 / 200);
}

static void check_meaning(tl_ctx *ctx, const tl_source *source, const tl_variable *variable,
                          const tl_dataset *dataset, const tl_field *field)
{
    tl_meaning wanted = variable->meaning, found = field->meaning;
    tl_check(ctx,
             !*wanted.units || !*found.units ||
                 tl_equal(bare_units(ctx, wanted.units), bare_units(ctx, found.units)),
             "%s has %s in %s, but the model has it in %s; convert the data", dataset->path, field->name,
             found.units, wanted.units);
    if (is_accumulated(variable)) {
        int64_t expected = wanted.period > 0 ? wanted.period : source->timestep;
        int64_t period = found.period > 0 ? found.period : TL_MIN(dataset->frequency, expected);
        tl_check(ctx, period == expected || period == 0,
                 "%s has %s over periods of %s, but the model has it over %s; accumulate it over %s, and say "
                 "so in variables_metadata",
                 dataset->path, field->name, tl_duration_label((double)period).text,
                 tl_duration_label((double)expected).text, tl_duration_label((double)expected).text);
    }
    tl_check(ctx,
             source->any_statistics ||
                 plausible(variable, field->statistics, dataset == source->grid->parts[TL_GLOBE].dataset),
             "%s has %s with mean %g and deviation %g, but the model has %g and %g; convert the data to the "
             "model's units or, if they agree, set data.check_statistics=false",
             dataset->path, field->name, field->statistics.mean, field->statistics.stdev, variable->mean,
             variable->stdev);
}

void tl_source_connect(tl_ctx *ctx, tl_source *source)
{
    for (int p = 0; tl_ok(ctx) && p < TL_PARTS; p++) {
        const tl_dataset *dataset = source->grid->parts[p].dataset;
        const tl_variables *variables = source->variables;
        source->fields[p] = TL_NEW(ctx, int, (size_t)variables->count);
        char absent[400] = "";
        for (int v = 0; dataset && v < variables->count; v++) {
            const tl_variable *variable = &variables->items[v];
            bool unused = source->inputs_only && variable->role == TL_DIAGNOSTIC;
            int field = source->fields[p][v] = unused ? -1 : tl_dataset_field(dataset, variable->name);
            size_t length = strlen(absent);
            if (field >= 0)
                check_meaning(ctx, source, variable, dataset, &dataset->fields[field]);
            else if (!unused)
                snprintf(absent + length, sizeof absent - length, "%s%s", length ? ", " : "", variable->name);
        }
        if (dataset)
            tl_check(ctx, !*absent,
                     "%s lacks variables that the model needs: %s; add them to the dataset under these names",
                     dataset->path, absent);
    }
}

/* The first dataset without the date, or NULL. */
static const tl_dataset *lacking(const tl_source *source, int64_t time)
{
    for (const tl_part *part = source->grid->parts; part < source->grid->parts + TL_PARTS; part++)
        if (part->dataset && tl_dataset_date(part->dataset, time) < 0)
            return part->dataset;
    return NULL;
}

static const char *describe_dates(tl_ctx *ctx, const tl_dataset *dataset)
{
    return tl_format(ctx, "%s runs from %s to %s every %s", dataset->path,
                     tl_date_label(dataset->dates[0]).text,
                     tl_date_label(dataset->dates[dataset->n_dates - 1]).text,
                     tl_duration_label((double)dataset->frequency).text);
}

void tl_source_require(tl_ctx *ctx, const tl_source *source, int64_t time)
{
    const tl_dataset *dataset = tl_ok(ctx) ? lacking(source, time) : NULL;
    if (dataset)
        tl_fail(ctx, "there is no data for %s (%s); choose another date or fewer steps",
                tl_date_label(time).text, describe_dates(ctx, dataset));
}

tl_samples tl_source_samples(tl_ctx *ctx, const tl_source *source, tl_period period,
                             const tl_period *excluded, int steps, const char *key)
{
    if (!tl_ok(ctx))
        return (tl_samples){0};
    const tl_part *parts = source->grid->parts;
    const tl_dataset *global = parts[TL_GLOBE].dataset, *regional = parts[TL_REGION].dataset;
    tl_samples samples = {TL_NEW(ctx, int64_t, global->n_dates), 0, steps};
    bool *used = TL_NEW(ctx, bool, global->n_dates);
    int64_t step = source->timestep;
    for (size_t d = 0; d < global->n_dates; d++) {
        int64_t time = global->dates[d], first = time - (source->input_times - 1) * step,
                last = time + steps * step;
        bool whole = first >= period.first && last <= period.last &&
                     (!excluded || last < excluded->first || first > excluded->last);
        for (int64_t t = first; whole && t <= last; t += step)
            whole = !lacking(source, t);
        for (int64_t t = first; whole && t <= last; t += step)
            used[tl_dataset_date(global, t)] = true;
        if (whole)
            samples.times[samples.count++] = time;
    }
    tl_check(ctx, samples.count > 0,
             "%s holds no %d dates in a row, %s apart, that have data (%s%s%s); choose other dates", key,
             source->input_times + steps, tl_duration_label((double)step).text, describe_dates(ctx, global),
             regional ? "; " : "", regional ? describe_dates(ctx, regional) : "");
    for (size_t d = 0; tl_ok(ctx) && d < global->n_dates; d++)
        for (const tl_part *part = parts; used[d] && part < parts + TL_PARTS; part++)
            if (part->dataset)
                tl_zarr_check_fields(ctx, part->dataset->data,
                                     (size_t)tl_dataset_date(part->dataset, global->dates[d]));
    return samples;
}

/* Fills or refuses the values of one variable that are not finite. */
static void settle_gaps(tl_ctx *ctx, const tl_source *source, const tl_part *part, int64_t time, int v,
                        bool input, float *rows)
{
    const tl_variable *variable = &source->variables->items[v];
    for (size_t i = 0; tl_ok(ctx) && i < part->count; i++) {
        float *value = &rows[i * (size_t)source->variables->count + (size_t)v];
        tl_check(ctx, !isinf(*value),
                 "%s has an infinite %s at %s; repair it, or list the date under missing_dates",
                 part->dataset->path, variable->name, tl_date_label(time).text);
        if (isnan(*value) && input &&
            tl_require(ctx, source->fill_inputs,
                       "%s has NaN in the input %s at %s; list the date under missing_dates, or set "
                       "data.missing_inputs=mean",
                       part->dataset->path, variable->name, tl_date_label(time).text))
            *value = isnan(variable->mean) ? 0 : (float)variable->mean * variable->mul + variable->add;
    }
}

static void read_part(tl_ctx *ctx, const tl_source *source, int p, int64_t time, int n_inputs, float *rows)
{
    enum { TILE = 64 }; /* points whose rows stay in the cache while the fields pass */
    const tl_part *part = &source->grid->parts[p];
    const float *fields =
        tl_zarr_read_fields(ctx, part->dataset->data, (size_t)tl_dataset_date(part->dataset, time));
    size_t width = (size_t)source->variables->count;
    bool *gaps = TL_NEW(ctx, bool, width);
    for (size_t first = 0; fields && first < part->count; first += TILE) {
        for (size_t v = 0; v < width; v++) {
            if (source->fields[p][v] < 0)
                continue;
            const float *field = fields + (size_t)source->fields[p][v] * part->dataset->n_points;
            float mul = source->variables->items[v].mul, add = source->variables->items[v].add;
            bool finite = true;
            for (size_t i = first; i < TL_MIN(first + TILE, part->count); i++) {
                float value = rows[i * width + v] = field[part->index[i]] * mul + add;
                finite &= fabsf(value) <= FLT_MAX;
            }
            gaps[v] |= !finite;
        }
    }
    for (int v = 0; v < (int)width; v++)
        if (gaps[v])
            settle_gaps(ctx, source, part, time, v, v < n_inputs, rows);
}

void tl_source_read(tl_ctx *ctx, const tl_source *source, int64_t time, int n_inputs, float *state)
{
    tl_source_require(ctx, source, time);
    for (int p = 0; tl_ok(ctx) && p < TL_PARTS; p++) {
        tl_scope scope = tl_scope_open(ctx);
        if (source->grid->parts[p].dataset)
            read_part(ctx, source, p, time, n_inputs, state);
        state += source->grid->parts[p].count * (size_t)source->variables->count;
        tl_scope_close(ctx, scope);
    }
}

void tl_source_read_sample(tl_ctx *ctx, const tl_source *source, int64_t time, int steps, float *states)
{
    const tl_variables *variables = source->variables;
    for (int lead = 1 - source->input_times; tl_ok(ctx) && lead <= steps; lead++) {
        int n_inputs = lead <= 0 ? variables->n_inputs : lead < steps ? variables->n_forcings : 0;
        tl_source_read(ctx, source, time + lead * source->timestep, n_inputs, states);
        states += source->grid->count * (size_t)variables->count;
    }
}
