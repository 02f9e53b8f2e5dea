#include "forecast/writers/grib_message.h"

#include "base/text.h"
#include "forecast/writers/grib_grid.h"
#include "forecast/writers/grib_parameter.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Stands for a missing value. No float is as large. */
#define MISSING 1e39

/* From WMO's code table 1.4: what the data is. */
enum { FORECAST_PRODUCTS = 1, CONTROL_PRODUCTS = 3, PERTURBED_PRODUCTS = 4, PROBABILITY_PRODUCTS = 8 };
/* 4.0: the template of a product. */
enum { AT_A_TIME = 0, MEMBER_AT_A_TIME = 1, OVER_A_PERIOD = 8, MEMBER_OVER_A_PERIOD = 11 };
enum { PROBABILITY_AT_A_TIME = 5, PROBABILITY_OVER_A_PERIOD = 9 };
/* 4.3: what has made it. */
enum { BY_FORECAST = 2, BY_ENSEMBLE = 4, AS_PROBABILITY = 5 };
/* 4.6: the kind of a member. */
enum { CONTROL_MEMBER = 1, PERTURBED_MEMBER = 3 };
/* 4.9: the kind of a probability. */
enum { ABOVE_LOWER_LIMIT = 3 };
/* 4.11: the fields of a period are successive steps of one forecast. */
enum { SAME_START = 2 };
/* In place of a process of table 4.10, for a field that is valid at one time. */
enum { NO_PROCESS = -1 };

struct tl_grib_writer {
    codes_handle *blank; /* a message that has only the grid */
    tl_grib_style style;
    size_t count;
    const size_t *order; /* [the message's point]: its index among the caller's */
    double *values;      /* room for those of a message */
};

tl_grib_writer *tl_grib_writer_new(tl_ctx *ctx, tl_places places, const json_t *mapping)
{
    tl_grib_writer *writer = TL_NEW(ctx, tl_grib_writer, 1);
    writer->blank = tl_grib_keys_new(ctx);
    writer->style = TL_USUAL_GRIB_STYLE;
    writer->count = places.count;
    writer->order = tl_grib_grid_set(ctx, writer->blank, places, mapping);
    writer->values = TL_NEW(ctx, double, places.count);
    return tl_ok(ctx) ? writer : NULL;
}

void tl_grib_writer_set_style(tl_grib_writer *writer, tl_grib_style style)
{
    writer->style = style;
}

struct tl_grib_template {
    tl_grib_writer *writer;
    const tl_variable *variable;
    tl_conversion units; /* from the variable's to the parameter's */
    tl_bytes message;    /* encoded, since a handle takes a thousand times the memory */
};

/* They last as long as the message stays as it is. */
static tl_bytes bytes_of(tl_ctx *ctx, const codes_handle *message, const tl_variable *variable)
{
    const void *data = NULL;
    size_t size = 0;
    if (tl_ok(ctx))
        tl_grib_keys_check(ctx, variable->name, codes_get_message(message, &data, &size));
    return (tl_bytes){.data = data, .size = size};
}

/* ecCodes changes the packing by packing a message's values anew, so the message gets a few values first.
 * Those of each field replace them. */
static void set_packing(tl_ctx *ctx, codes_handle *message, const char *packing)
{
    if (!tl_ok(ctx) || tl_equal(packing, TL_USUAL_GRIB_STYLE.packing))
        return;
    size_t size = strlen(packing);
    tl_grib_keys_check(ctx, "values", codes_set_double_array(message, "values", (double[]){0, 1, 2, 4}, 4));
    tl_grib_keys_check(ctx, "packingType", codes_set_string(message, "packingType", packing, &size));
}

const tl_grib_template *tl_grib_template_new(tl_ctx *ctx, tl_grib_writer *writer, const tl_variable *variable)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_scope scope = tl_scope_open(ctx);
    codes_handle *message = tl_grib_keys_copy(ctx, writer->blank);
    tl_conversion units = tl_grib_parameter_set(ctx, message, variable, writer->style.centre);
    TL_GRIB_SET("generatingProcessIdentifier", writer->style.process);
    set_packing(ctx, message, writer->style.packing);
    tl_bytes encoded = bytes_of(ctx, message, variable);
    char *copy = tl_ok(ctx) ? memcpy(tl_calloc(encoded.size, 1), encoded.data, encoded.size) : NULL;
    tl_scope_close(ctx, scope);

    tl_grib_template *template = TL_NEW(ctx, tl_grib_template, 1);
    *template = (tl_grib_template){.writer = writer,
                                   .variable = variable,
                                   .units = units,
                                   .message = {.data = tl_own(ctx, copy, free), .size = encoded.size}};
    return tl_ok(ctx) ? template : NULL;
}

static void set_date(tl_ctx *ctx, codes_handle *message, const char *suffix, int64_t time)
{
    static const char *const keys[] = {"year", "month", "day", "hour", "minute", "second"};
    struct tm date = {0};
    gmtime_r(&(time_t){time}, &date);
    const int parts[] = {date.tm_year + 1900, date.tm_mon + 1, date.tm_mday,
                         date.tm_hour,        date.tm_min,     date.tm_sec};
    for (size_t k = 0; k < TL_COUNT(keys); k++)
        TL_GRIB_SET(tl_format(ctx, "%s%s", keys[k], suffix), parts[k]);
}

/* The variable's process by code table 4.10. That of the message's parameter stands in for one that is not
 * known. */
static long process_of(const codes_handle *message, tl_meaning meaning)
{
    static const long processes[] = {
        [TL_SUM] = 1, [TL_MEAN] = 0, [TL_MAXIMUM] = 2, [TL_MINIMUM] = 3, [TL_OTHER_PROCESS] = 255};
    if (meaning.period > 0 && meaning.process != TL_OTHER_PROCESS)
        return processes[meaning.process];

    long of_parameter;
    if (message && codes_get_long(message, "typeOfStatisticalProcessing", &of_parameter) == 0)
        return of_parameter;
    return meaning.period > 0 ? processes[TL_OTHER_PROCESS] : NO_PROCESS;
}

/* The limit is a whole number times a power of ten, with as few decimals as give it to seven digits. */
static void set_probability(tl_ctx *ctx, codes_handle *message, tl_grib_label label, bool has_period)
{
    enum { MOST_DECIMALS = 20 };
    const double largest = 1e9;
    int decimals = 0;
    double scaled = label.threshold;
    while (fabs(scaled) > largest)
        scaled = label.threshold * pow(10, --decimals);
    while (fabs(scaled - round(scaled)) > 1e-7 * fabs(scaled) && decimals < MOST_DECIMALS)
        scaled = label.threshold * pow(10, ++decimals);

    TL_GRIB_SET("productDefinitionTemplateNumber",
                has_period ? PROBABILITY_OVER_A_PERIOD : PROBABILITY_AT_A_TIME);
    TL_GRIB_SET("typeOfProcessedData", PROBABILITY_PRODUCTS);
    TL_GRIB_SET("typeOfGeneratingProcess", AS_PROBABILITY);
    TL_GRIB_SET("forecastProbabilityNumber", label.member + 1);
    TL_GRIB_SET("totalNumberOfForecastProbabilities", label.thresholds);
    TL_GRIB_SET("probabilityType", ABOVE_LOWER_LIMIT);
    TL_GRIB_SET("scaleFactorOfLowerLimit", decimals);
    TL_GRIB_SET("scaledValueOfLowerLimit", lround(scaled));
    if (tl_ok(ctx)) {
        tl_grib_keys_check(ctx, "upper limit", codes_set_missing(message, "scaleFactorOfUpperLimit"));
        tl_grib_keys_check(ctx, "upper limit", codes_set_missing(message, "scaledValueOfUpperLimit"));
    }
}

static void set_product(tl_ctx *ctx, codes_handle *message, tl_grib_label label, bool has_period)
{
    if (label.thresholds > 0) {
        set_probability(ctx, message, label, has_period);
        return;
    }

    if (label.members == 0) {
        TL_GRIB_SET("productDefinitionTemplateNumber", has_period ? OVER_A_PERIOD : AT_A_TIME);
        TL_GRIB_SET("typeOfProcessedData", FORECAST_PRODUCTS);
        TL_GRIB_SET("typeOfGeneratingProcess", BY_FORECAST);
        return;
    }

    bool is_control = label.member == 0;
    tl_check(ctx, label.members <= 255, "GRIB2 holds at most 255 members; write netCDF");
    TL_GRIB_SET("productDefinitionTemplateNumber", has_period ? MEMBER_OVER_A_PERIOD : MEMBER_AT_A_TIME);
    TL_GRIB_SET("typeOfProcessedData", is_control ? CONTROL_PRODUCTS : PERTURBED_PRODUCTS);
    TL_GRIB_SET("typeOfGeneratingProcess", BY_ENSEMBLE);
    TL_GRIB_SET("typeOfEnsembleForecast", is_control ? CONTROL_MEMBER : PERTURBED_MEMBER);
    TL_GRIB_SET("perturbationNumber", label.member);
    TL_GRIB_SET("numberOfForecastsInEnsemble", label.members);
}

typedef struct {
    int64_t seconds;
    long code; /* of table 4.4 */
} time_unit;

/* The longest of an hour, a minute and a second in which all durations are whole. */
static time_unit unit_for(tl_grib_label label, int64_t period)
{
    static const time_unit units[] = {
        {.seconds = 3600, .code = 1}, {.seconds = 60, .code = 0}, {.seconds = 1, .code = 13}};
    const time_unit *unit = units;
    while (label.lead % unit->seconds || label.step % unit->seconds || period % unit->seconds)
        unit++;
    return *unit;
}

static void set_forecast(tl_ctx *ctx, codes_handle *message, tl_meaning meaning, tl_grib_label label)
{
    long process = process_of(message, meaning);
    int64_t period = 0;
    if (process != NO_PROCESS)
        period = meaning.period > 0 ? meaning.period : label.step;
    set_product(ctx, message, label, period > 0);

    time_unit unit = unit_for(label, period);
    set_date(ctx, message, "", label.start);
    TL_GRIB_SET("indicatorOfUnitOfTimeRange", unit.code);
    TL_GRIB_SET("forecastTime", (label.lead - period) / unit.seconds);
    if (period == 0)
        return;

    TL_GRIB_SET("typeOfStatisticalProcessing", process);
    TL_GRIB_SET("typeOfTimeIncrement", SAME_START);
    TL_GRIB_SET("indicatorOfUnitForTimeRange", unit.code);
    TL_GRIB_SET("lengthOfTimeRange", period / unit.seconds);
    set_date(ctx, message, "OfEndOfOverallTimeInterval", label.start + label.lead);
}

static void set_values(tl_ctx *ctx, codes_handle *message, tl_grib_writer *writer, const char *name,
                       const float *values, tl_conversion units)
{
    bool has_holes = false, has_infinity = false;
    for (size_t p = 0; p < writer->count; p++) {
        float value = values[writer->order[p]];
        has_holes |= isnan(value) != 0;
        has_infinity |= isinf(value) != 0;
        writer->values[p] = isnan(value) ? MISSING : units.scale * value + units.offset;
    }
    if (!tl_require(ctx, !has_infinity, "GRIB2 cannot hold the infinite values of %s", name))
        return;

    tl_grib_keys_check(ctx, "missingValue", codes_set_double(message, "missingValue", MISSING));
    TL_GRIB_SET("bitmapPresent", has_holes);
    if (!tl_equal(writer->style.packing, "grid_ieee"))
        TL_GRIB_SET("bitsPerValue", writer->style.bits);
    if (tl_ok(ctx))
        tl_grib_keys_check(ctx, name,
                           codes_set_double_array(message, "values", writer->values, writer->count));
}

void tl_grib_template_write(tl_ctx *ctx, const tl_grib_template *template, tl_draft *file,
                            tl_grib_label label, const float *values)
{
    if (!tl_ok(ctx))
        return;
    const tl_variable *variable = template->variable;
    tl_scope scope = tl_scope_open(ctx);
    codes_handle *message = tl_grib_keys_decode(ctx, template->message.data, template->message.size);
    label.threshold = label.threshold * template->units.scale + template->units.offset;
    set_forecast(ctx, message, variable->meaning, label);
    set_values(ctx, message, template->writer, variable->name, values,
               label.thresholds > 0 ? TL_SAME_UNITS : template->units);

    tl_bytes encoded = bytes_of(ctx, message, variable);
    tl_draft_write(ctx, file, encoded.data, encoded.size);
    tl_scope_close(ctx, scope);
}
