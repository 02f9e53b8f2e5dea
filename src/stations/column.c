#include "stations/column.h"

#include "base/quantile.h"

enum { SAMPLE = 2048 };

typedef struct {
    float numbers[SAMPLE]; /* rising. None is zero, or could be a code for a missing value */
    size_t count;
    bool is_empty; /* the column has no number at all */
} sample;

/* Takes numbers from all over the column, in ever more passes if few rows have one. */
static void take_sample(tl_column_numbers column, sample *s)
{
    size_t step = column.count / SAMPLE + 1;
    s->count = 0;
    s->is_empty = true;
    for (size_t first = 0; first < step && s->count < SAMPLE / 2; first++) {
        for (size_t row = first; row < column.count && s->count < SAMPLE; row += step) {
            float number = column.numbers[row * column.stride];
            s->is_empty &= isnan(number);
            if (isfinite(number) && number != 0 && (fabsf(number) == 9 || !tl_is_missing_code(number)))
                s->numbers[s->count++] = number;
        }
    }
    tl_sort_floats(s->numbers, s->count);
}

static const char *remedy(tl_ctx *ctx, const tl_heading *heading)
{
    const tl_variable *variable = heading->variable;
    const char *units = heading->parameter ? heading->parameter->harp_units : variable->meaning.units;
    const char *period =
        heading->period > 0 ? tl_format(ctx, ", %s", tl_duration_label((double)heading->period).text) : "";
    return tl_format(
        ctx, "state the right ones in its heading, or as with %s",
        tl_heading_option(ctx, heading, tl_format(ctx, "%s (%s%s)", variable->name, units, period)));
}

/* The units of a column that states none, or NULL if they are ambiguous. */
static const char *guess_units(const tl_heading *heading, const sample *s)
{
    const tl_station_parameter *parameter = heading->parameter;
    if (s->count == 0 || !parameter)
        return parameter ? parameter->units : heading->variable->meaning.units;
    if (!parameter->signs[0].units)
        return heading->has_short_name ? parameter->units : NULL;

    double decile = tl_quantile(s->numbers, s->count, 0.9);
    for (size_t i = 0; i < TL_COUNT(parameter->signs) && parameter->signs[i].units; i++)
        if (decile >= parameter->signs[i].low && decile <= parameter->signs[i].high)
            return parameter->signs[i].units;
    return NULL;
}

double tl_report_column_value(const tl_report_column *column, float number)
{
    double value = number * column->conversion.scale + column->conversion.offset;
    if (isnan(number))
        return NAN;
    if (!column->parameter)
        return (number <= -99 || number >= 1e15F) && tl_is_missing_code(number) ? NAN : value;
    if (tl_station_parameter_allows(column->parameter, value, column->period))
        return value * column->to_variable.scale + column->to_variable.offset;
    return tl_is_missing_code(number) ? NAN : INFINITY;
}

tl_report_column tl_report_column_new(tl_ctx *ctx, const tl_heading *heading, tl_column_numbers numbers)
{
    sample s;
    take_sample(numbers, &s);
    tl_report_column column = {.variable = heading->variable,
                               .parameter = heading->parameter,
                               .period = heading->period,
                               .conversion = TL_SAME_UNITS,
                               .to_variable = TL_SAME_UNITS,
                               .is_empty = s.is_empty};
    if (s.is_empty)
        return column;

    const char *units = *heading->units ? heading->units : guess_units(heading, &s);
    const char *wanted = heading->variable->meaning.units;
    if (heading->parameter) {
        tl_units_convert(ctx, heading->parameter->units, wanted, heading->variable->name,
                         &column.to_variable);
        wanted = heading->parameter->units;
    }
    if (!tl_require(ctx, units, "the units of the column '%s' are not stated, and its values do not tell; %s",
                    heading->text, remedy(ctx, heading)))
        return column;

    /* Degrees Celsius may be Fahrenheit, and millimetres inches. Stated units cannot be converted to those of
     * a model that has none, so they count as a guess too. */
    bool is_evident = heading->parameter && heading->parameter->signs[0].units && !tl_among(units, "degC mm");
    column.has_guessed_units = s.count > 0 && (!*wanted || (!*heading->units && !is_evident));
    tl_check(ctx,
             !*wanted || tl_units_convert(ctx, units, wanted, heading->variable->name, &column.conversion),
             "the column '%s' is in '%s', which are no units of %s; %s", heading->text, units,
             heading->variable->name, remedy(ctx, heading));

    /* Of precipitation, the sample has only the wet reports, of which a few may be all. */
    size_t impossible = 0, enough = tl_is_water(heading->variable->name) ? 20 : 3;
    for (size_t i = 0; i < s.count; i++)
        impossible += s.numbers[i] > 0 && isinf(tl_report_column_value(&column, s.numbers[i]));
    tl_check(ctx, impossible < enough || 2 * impossible <= s.count,
             "most values of the column '%s', such as %g, are impossible in the units '%s'; %s",
             heading->text, s.numbers[s.count / 2], units, remedy(ctx, heading));
    return column;
}
