#include "dataset/field.h"

#include "base/date.h"

/* Anemoi writes the ends of a period as numbers of hours, or as texts such as "30m". */
static int64_t seconds_of(const json_t *hours_or_text)
{
    if (json_is_string(hours_or_text))
        return tl_duration_parse(json_string_value(hours_or_text));
    return llround(fmin(fmax(json_number_value(hours_or_text), -1e6), 1e6) * 3600);
}

static tl_process process_named(const json_t *name)
{
    for (tl_process process = TL_SUM; process < TL_OTHER_PROCESS; process++)
        if (tl_json_has(name, tl_process_names[process]))
            return process;
    return TL_OTHER_PROCESS;
}

tl_meaning tl_meaning_of(const json_t *metadata)
{
    tl_meaning meaning = {.units = tl_json_string(metadata, "units", ""),
                          .process = TL_SUM,
                          .level_type = tl_json_string(metadata, "mars.levtype", NULL)};

    const json_t *process = tl_json_at(metadata, "process");
    if (process) {
        const json_t *period = tl_json_at(metadata, "period");
        meaning.process = process_named(process);
        meaning.period = seconds_of(json_array_get(period, 1)) - seconds_of(json_array_get(period, 0));
    }
    return meaning;
}

bool tl_meaning_has_period(const char *name, tl_meaning meaning)
{
    return meaning.period > 0 || tl_is_accumulation(name);
}

tl_field tl_field_named(const json_t *attributes, const char *name)
{
    const json_t *metadata = json_object_get(tl_json_at(attributes, "variables_metadata"), name);
    bool computed = json_is_true(tl_json_at(metadata, "computed_forcing"));
    bool constant = json_is_true(tl_json_at(metadata, "constant_in_time")) ||
                    tl_json_has(tl_json_at(attributes, "constant_fields"), name);
    return (tl_field){.name = name,
                      .meaning = tl_meaning_of(metadata),
                      .forcing = computed || constant,
                      .period_unknown = json_is_true(tl_json_at(metadata, "period_unknown")),
                      .aliases = tl_json_at(metadata, "original_names"),
                      .former_names = tl_json_at(metadata, "former_names"),
                      .former_units = tl_json_string(metadata, "former_units", NULL),
                      .saturation = tl_saturation_named(tl_json_string(metadata, "saturation", ""))};
}

static void rescale_range(tl_conversion to, double *mean, double *stdev, double *minimum, double *maximum)
{
    double from_minimum = *minimum * to.scale + to.offset, from_maximum = *maximum * to.scale + to.offset;
    *mean = *mean * to.scale + to.offset;
    *stdev *= fabs(to.scale);
    *minimum = to.scale > 0 ? from_minimum : from_maximum;
    *maximum = to.scale > 0 ? from_maximum : from_minimum;
}

tl_statistics tl_field_convert_statistics(tl_statistics s, tl_conversion to)
{
    rescale_range(to, &s.mean, &s.stdev, &s.minimum, &s.maximum);
    return s;
}

void tl_field_rescale(tl_field *field, tl_conversion to)
{
    field->statistics = tl_field_convert_statistics(field->statistics, to);

    tl_typical *typical = &field->typical;
    rescale_range(to, &typical->mean, &typical->stdev, &typical->minimum, &typical->maximum);
    typical->mean_spread *= fabs(to.scale);

    tl_conversion before = field->converted ? field->conversion : TL_SAME_UNITS;
    field->conversion =
        (tl_conversion){.scale = before.scale * to.scale, .offset = before.offset * to.scale + to.offset};
    field->converted = true;
}

tl_statistics tl_field_statistics_over(const tl_field *field, int64_t own_period, int64_t period)
{
    bool is_sum = field->meaning.process == TL_SUM && own_period > 0;
    double terms = is_sum ? (double)period / (double)own_period : 1;

    tl_statistics own = field->statistics;
    return (tl_statistics){.mean = terms * own.mean,
                           .stdev = terms * own.stdev,
                           .minimum = terms * own.minimum,
                           .maximum = terms * own.maximum};
}
