#include "dataset/derived/derivation.h"

#include "base/lists.h"
#include "catalog/fractions.h"
#include "producers/tables.h"

/* Only the very name counts, since an alias may be a mean or an extreme of the variable. */
static int field_named(const tl_dataset *dataset, const char *name)
{
    for (size_t f = 0; f < dataset->n_fields; f++)
        if (tl_equal(dataset->fields[f].name, name))
            return (int)f;
    return -1;
}

static bool covers_a_period(const tl_field *field)
{
    return field->period_unknown || tl_meaning_has_period(field->name, field->meaning);
}

static const char *sources_text(tl_ctx *ctx, const tl_dataset *dataset, const tl_derivation *derivation)
{
    const char *names[TL_MAX_SOURCES];
    size_t count = 0;
    for (size_t s = 0; s < derivation->n_sources; s++)
        if (derivation->sources[s].field >= 0)
            names[count++] = dataset->fields[derivation->sources[s].field].name;
    return tl_join_with_and(ctx, names, count);
}

/* Units */

/* A definition's rescale leaves the label of the units behind. */
static const char *stated_units(const tl_field *field)
{
    return field->rescaled && !field->units_override ? "" : field->meaning.units;
}

/* The stratosphere's humidity is small in either scale, so all humidities without units are judged together.
 */
static bool has_percentages(const tl_dataset *dataset)
{
    for (const tl_field *field = dataset->fields; field < dataset->fields + dataset->n_fields; field++) {
        bool is_humidity = tl_equal(field->name, "2r") || tl_after(field->name, "r_");
        if (is_humidity && !*stated_units(field) && field->statistics.maximum > TL_HIGHEST_FRACTION)
            return true;
    }
    return false;
}

/* ECMWF's units, unless the statistics show the other usual ones. */
static const char *likely_units(const tl_dataset *dataset, const tl_field *field, tl_formula_input input)
{
    tl_statistics values = field->statistics;
    if (tl_equal(input.parameter, "r"))
        return has_percentages(dataset) ? "%" : "1";
    if (tl_among(input.parameter, "t dpt") && values.mean < 100)
        return "degC";
    if (tl_equal(input.name, "sp") && values.mean < 1200)
        return "hPa";
    if (tl_equal(input.parameter, "q") && values.maximum > 0.1)
        return "g kg-1";
    return tl_equal(input.parameter, "gh") ? "m" : input.units;
}

static tl_derivation_source source_in(tl_ctx *ctx, const tl_dataset *dataset, int index, const char *from,
                                      const tl_field *result, const char *to)
{
    const tl_field *field = &dataset->fields[index];
    tl_conversion next = TL_SAME_UNITS, before = field->converted ? field->conversion : TL_SAME_UNITS;
    tl_check(
        ctx, tl_units_convert(ctx, from, to, result->name, &next),
        "%s has %s in '%s', but deriving %s needs it in '%s'; state its true units in a producer's table, "
        "or under data.units or domains.NAME.units",
        dataset->path, field->name, from, result->name, to);
    return (tl_derivation_source){.field = index,
                                  .conversion = {.scale = before.scale * next.scale,
                                                 .offset = before.offset * next.scale + next.offset}};
}

/* Formulas */

/* Without metadata, a number that is no usual pressure may be that of a model level. */
static bool is_pressure_level(const char *level_type, int level)
{
    if (level_type && tl_among(level_type, "pl ml"))
        return tl_equal(level_type, "pl");
    return level > 0 && level <= 1000 && (level % 10 == 0 || level % 25 == 0);
}

/* Sets fields[input], which is -1 for the pressure of a pressure level. Returns false if any is lacking. */
static bool find_inputs(const tl_dataset *dataset, const tl_variable_formula *formula, int level, int *fields)
{
    bool on_pressure = false;
    for (size_t i = 0; i < formula->n_inputs; i++) {
        fields[i] = field_named(dataset, formula->inputs[i].name);
        if (i > 0 && on_pressure && tl_equal(formula->inputs[i].parameter, "pres")) {
            fields[i] = -1;
            continue;
        }
        if (fields[i] < 0 || covers_a_period(&dataset->fields[fields[i]]))
            return false;

        bool own = is_pressure_level(dataset->fields[fields[i]].meaning.level_type, level);
        if (i > 0 && own != on_pressure)
            return false;
        on_pressure = own;
    }
    return true;
}

static const char *saturation_text(tl_saturation saturation)
{
    static const char *const texts[] = {[TL_UNSTATED_SATURATION] = "",
                                        [TL_OVER_WATER] = " (saturation over water)",
                                        [TL_OVER_MIXED_PHASE] = " (saturation over the mixed phase)",
                                        [TL_OVER_ICE] = " (saturation over ice below 0 C)"};
    return texts[saturation];
}

static const tl_derivation *by_formula(tl_ctx *ctx, const tl_dataset *dataset, const char *name,
                                       const tl_variable_formula *formula)
{
    int level, fields[TL_MAX_FORMULA_INPUTS] = {0};
    tl_split_level(name, &level);
    if (!find_inputs(dataset, formula, level, fields))
        return NULL;

    tl_derivation *derivation = TL_NEW(ctx, tl_derivation, 1);
    tl_meaning meaning = {.units = formula->units,
                          .level_type = dataset->fields[fields[0]].meaning.level_type};
    *derivation = (tl_derivation){.field = {.name = name, .meaning = meaning, .forcing = true},
                                  .n_sources = formula->n_inputs,
                                  .formula = formula,
                                  .saturation = formula->saturation};
    for (size_t i = 0; i < formula->n_inputs; i++) {
        if (fields[i] < 0) {
            derivation->sources[i] = (tl_derivation_source){.field = -1, .conversion.offset = 100.0 * level};
            continue;
        }
        const tl_field *source = &dataset->fields[fields[i]];
        const char *units =
            *stated_units(source) ? stated_units(source) : likely_units(dataset, source, formula->inputs[i]);
        derivation->sources[i] =
            source_in(ctx, dataset, fields[i], units, &derivation->field, formula->inputs[i].units);
        derivation->field.forcing &= source->forcing;
        if (source->saturation)
            derivation->saturation = source->saturation;
    }

    derivation->field.derivation = tl_format(ctx, "%s%s", sources_text(ctx, dataset, derivation),
                                             saturation_text(derivation->saturation));
    return derivation;
}

/* Sums */

/* Where files have a part as an instant too, its sum has the longer name. */
static int part_named(const tl_dataset *dataset, const char *name)
{
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const tl_field *field = &dataset->fields[f];
        const char *rest = tl_after(field->name, name);
        if (rest && (!*rest || tl_equal(rest, "_accumulation")) && covers_a_period(field) &&
            field->meaning.process == TL_SUM)
            return (int)f;
    }
    return -1;
}

/* `sum` is an entry of a table. Returns the number of the fields, or 0 if one that is needed is lacking. */
static size_t find_parts(const tl_dataset *dataset, const json_t *sum, int fields[TL_MAX_SOURCES])
{
    const json_t *needed = json_object_get(sum, "parts"), *optional = json_object_get(sum, "optional");
    size_t count = 0, n_needed = json_array_size(needed);
    for (size_t i = 0; i < n_needed + json_array_size(optional); i++) {
        const json_t *name =
            i < n_needed ? json_array_get(needed, i) : json_array_get(optional, i - n_needed);
        int field = part_named(dataset, json_string_value(name));
        if (field >= 0)
            fields[count++] = field;
        else if (i < n_needed)
            return 0;
    }
    return count;
}

/* The tables' sums of this name, with the site's first. */
static const json_t *sums_named(tl_ctx *ctx, const char *name)
{
    json_t *found = tl_json_own(ctx, json_array());
    tl_scope scope = tl_scope_open(ctx);
    tl_producer_tables tables = tl_producer_tables_load(ctx);
    size_t n_of_site = 0;
    for (size_t t = 0; t < tables.count; t++) {
        for (size_t i = 0; i < json_array_size(tables.items[t].sums); i++) {
            json_t *sum = json_array_get(tables.items[t].sums, i);
            if (tl_json_has(json_object_get(sum, "name"), name))
                json_array_insert(found, tables.items[t].of_site ? n_of_site++ : json_array_size(found), sum);
        }
    }
    tl_scope_close(ctx, scope);
    return found;
}

static const tl_derivation *by_sum(tl_ctx *ctx, const tl_dataset *dataset, const char *name,
                                   const json_t *sum)
{
    int fields[TL_MAX_SOURCES];
    size_t count = find_parts(dataset, sum, fields);
    if (count == 0)
        return NULL;

    const tl_field *first = &dataset->fields[fields[0]];
    tl_derivation *derivation = TL_NEW(ctx, tl_derivation, 1);
    *derivation = (tl_derivation){
        .field = {.name = name, .meaning = first->meaning, .period_unknown = first->period_unknown},
        .n_sources = count};
    derivation->field.meaning.units = stated_units(first);
    for (size_t i = 0; i < count; i++) {
        const tl_field *part = &dataset->fields[fields[i]];
        tl_check(ctx,
                 part->meaning.period == first->meaning.period &&
                     part->period_unknown == first->period_unknown,
                 "%s has %s and %s over different periods, so they do not add up to %s; give them over one",
                 dataset->path, first->name, part->name, name);
        derivation->sources[i] =
            source_in(ctx, dataset, fields[i], stated_units(part), &derivation->field, stated_units(first));
    }
    derivation->field.derivation = sources_text(ctx, dataset, derivation);
    return derivation;
}

/* Any variable */

static bool has_sums(const tl_dataset *dataset)
{
    for (size_t f = 0; f < dataset->n_fields; f++)
        if (covers_a_period(&dataset->fields[f]))
            return true;
    return false;
}

const tl_derivation *tl_derivation_find(tl_ctx *ctx, const tl_dataset *dataset, const char *name)
{
    if (!tl_ok(ctx) || field_named(dataset, name) >= 0)
        return NULL;
    name = tl_format(ctx, "%s", name);

    const tl_derivation *found = NULL;
    tl_formulas formulas = tl_formulas_for(ctx, name);
    for (size_t i = 0; !found && i < formulas.count; i++)
        found = by_formula(ctx, dataset, name, &formulas.items[i]);

    const json_t *sums = formulas.count == 0 && has_sums(dataset) ? sums_named(ctx, name) : NULL;
    for (size_t i = 0; !found && i < json_array_size(sums); i++)
        found = by_sum(ctx, dataset, name, json_array_get(sums, i));
    return tl_ok(ctx) ? found : NULL;
}

json_t *tl_derivation_names(tl_ctx *ctx, const tl_dataset *dataset, const char *entry)
{
    json_t *names = tl_json_own(ctx, json_array());
    if (tl_derivation_find(ctx, dataset, entry)) {
        json_array_append_new(names, json_string(entry));
        return names;
    }
    if (!tl_is_upper_air(entry))
        return names;

    for (size_t f = 0; f < dataset->n_fields; f++) {
        int level;
        tl_split_level(dataset->fields[f].name, &level);
        tl_scope scope = tl_scope_open(ctx);
        const char *name = tl_format(ctx, "%s_%d", entry, level);
        if (level >= 0 && !tl_json_has(names, name) && tl_derivation_find(ctx, dataset, name))
            json_array_append_new(names, json_string(name));
        tl_scope_close(ctx, scope);
    }
    return names;
}

const char *tl_derivation_needs(tl_ctx *ctx, const char *name)
{
    const char *text = NULL, *names[TL_MAX_SOURCES];
    tl_formulas formulas = tl_formulas_for(ctx, name);
    const json_t *sums = formulas.count == 0 ? sums_named(ctx, name) : NULL;
    for (size_t way = 0; way < formulas.count + json_array_size(sums); way++) {
        size_t count = 0;
        const json_t *parts = json_object_get(json_array_get(sums, way), "parts");
        for (size_t i = 0; i < json_array_size(parts); i++)
            names[count++] = json_string_value(json_array_get(parts, i));
        for (size_t i = 0; !parts && i < formulas.items[way].n_inputs; i++)
            if (!tl_after(formulas.items[way].inputs[i].name, "pres_"))
                names[count++] = formulas.items[way].inputs[i].name;
        text = tl_format(ctx, "%s%s%s", text ? text : "", text ? ", or " : "",
                         tl_join_with_and(ctx, names, count));
    }
    return text;
}

void tl_derivation_compute(const tl_derivation *derivation, const float *const *sources, size_t count,
                           float *values)
{
    /* Packing can make a running sum that stays the same seem to fall. */
    float least = tl_is_precipitation(derivation->field.name) ? 0 : -INFINITY;
    float inputs[TL_MAX_SOURCES];
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (size_t s = 0; s < derivation->n_sources; s++) {
            tl_conversion to = derivation->sources[s].conversion;
            inputs[s] = (float)((sources[s] ? sources[s][i] : 0) * to.scale + to.offset);
            sum += inputs[s];
        }
        if (derivation->formula)
            values[i] = derivation->formula->compute(inputs, derivation->saturation);
        else
            values[i] = sum < least ? least : sum;
    }
}
