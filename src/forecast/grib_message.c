#include "forecast/grib_parts.h"

#include "formats/marks.h"

#include <time.h>

/* No float is as large. */
#define MISSING 1e39

static void delete_message(void *message)
{
    codes_handle_delete(message);
}

/* Every failure reaches the user as a status. */
static void ignore(const codes_context *context, int level, const char *text)
{
    (void)context, (void)level, (void)text;
}

void tl_grib_writer_status(tl_ctx *ctx, const char *key, int status)
{
    tl_check(ctx, status == 0, "ecCodes failed on %s: %s", key, codes_get_error_message(status));
}

void tl_grib_writer_set(tl_ctx *ctx, codes_handle *message, const char *key, long value)
{
    if (tl_ok(ctx))
        tl_grib_writer_status(ctx, key, codes_set_long(message, key, value));
}

codes_handle *tl_grib_writer_message(tl_ctx *ctx, const codes_handle *other)
{
    if (!tl_ok(ctx))
        return NULL;
    codes_context_set_logging_proc(codes_context_get_default(), ignore);
    codes_handle *message =
        tl_own(ctx, other ? codes_handle_clone(other) : codes_grib_handle_new_from_samples(NULL, "GRIB2"),
               delete_message);
    tl_check(ctx, message,
             "ecCodes cannot start a message; check ECCODES_SAMPLES_PATH and ECCODES_DEFINITION_PATH");
    if (other)
        return message;
    /* The centre stays ECMWF, whose local tables hold such parameters as precipitation in metres. */
    TL_GRIB_SET("subCentre", TL_MARK_SUBCENTRE);
    TL_GRIB_SET("tablesVersion", 32);
    TL_GRIB_SET("generatingProcessIdentifier", 255);
    TL_GRIB_SET("productionStatusOfProcessedData", 255);
    return message;
}

void tl_grib_writer_check(tl_ctx *ctx, const tl_variable *variable)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_grib_writer_parameter(ctx, tl_grib_writer_message(ctx, NULL), variable);
    tl_scope_close(ctx, scope);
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

static long own_value(const codes_handle *message, const char *key, long otherwise)
{
    long value;
    return message && codes_get_long(message, key, &value) == 0 ? value : otherwise;
}

/* The numbers are those of WMO's code tables 1.4, 4.0, 4.3, 4.4, 4.6, 4.10 and 4.11. */
static void set_forecast(tl_ctx *ctx, codes_handle *message, tl_grib_label label)
{
    static const long processes[] = {
        [TL_SUM] = 1, [TL_MEAN] = 0, [TL_MAXIMUM] = 2, [TL_MINIMUM] = 3, [TL_OTHER_PROCESS] = 255};
    tl_meaning meaning = label.variable->meaning;
    /* The parameter's own process stands in only for one that is not known. */
    long stated = meaning.period > 0 ? processes[meaning.process] : -1;
    long process = meaning.period > 0 && meaning.process != TL_OTHER_PROCESS
                       ? stated
                       : own_value(message, "typeOfStatisticalProcessing", stated);
    int64_t period = process < 0 ? 0 : meaning.period > 0 ? meaning.period : label.step;
    bool ensemble = label.members > 0;
    TL_GRIB_SET("productDefinitionTemplateNumber", period ? (ensemble ? 11 : 8) : ensemble);
    TL_GRIB_SET("typeOfProcessedData", ensemble ? (label.member ? 4 : 3) : 1);
    TL_GRIB_SET("typeOfGeneratingProcess", ensemble ? 4 : 2);
    if (ensemble) {
        tl_check(ctx, label.members <= 255, "GRIB2 holds at most 255 members; write netCDF");
        TL_GRIB_SET("typeOfEnsembleForecast", label.member ? 3 : 1);
        TL_GRIB_SET("perturbationNumber", label.member);
        TL_GRIB_SET("numberOfForecastsInEnsemble", label.members);
    }
    set_date(ctx, message, "", label.start);
    int64_t unit = 3600;
    while (label.lead % unit || label.step % unit || period % unit)
        unit /= 60;
    long code = unit == 3600 ? 1 : unit == 60 ? 0 : 13;
    TL_GRIB_SET("indicatorOfUnitOfTimeRange", code);
    TL_GRIB_SET("forecastTime", (label.lead - period) / unit);
    if (!period)
        return;
    TL_GRIB_SET("typeOfStatisticalProcessing", process);
    TL_GRIB_SET("typeOfTimeIncrement", 2);
    TL_GRIB_SET("indicatorOfUnitForTimeRange", code);
    TL_GRIB_SET("lengthOfTimeRange", period / unit);
    set_date(ctx, message, "OfEndOfOverallTimeInterval", label.start + label.lead);
}

void tl_grib_writer_write(tl_ctx *ctx, tl_grib_writer *grid, tl_draft *file, tl_grib_label label,
                          const float *values)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    codes_handle *message = tl_grib_writer_message(ctx, grid->blank);
    tl_conversion units = tl_grib_writer_parameter(ctx, message, label.variable);
    set_forecast(ctx, message, label);
    bool holes = false, infinite = false;
    for (size_t p = 0; p < grid->count; p++) {
        float value = values[grid->order[p]];
        holes |= isnan(value) != 0;
        infinite |= isinf(value) != 0;
        grid->values[p] = isnan(value) ? MISSING : units.scale * value + units.offset;
    }
    tl_check(ctx, !infinite, "GRIB2 cannot hold the infinite values of %s", label.variable->name);
    if (tl_ok(ctx))
        tl_grib_writer_status(ctx, "missingValue", codes_set_double(message, "missingValue", MISSING));
    TL_GRIB_SET("bitmapPresent", holes);
    TL_GRIB_SET("bitsPerValue", 24);
    const void *bytes = NULL;
    size_t size = 0;
    if (tl_ok(ctx))
        tl_grib_writer_status(ctx, label.variable->name,
                              codes_set_double_array(message, "values", grid->values, grid->count));
    if (tl_ok(ctx))
        tl_grib_writer_status(ctx, label.variable->name, codes_get_message(message, &bytes, &size));
    tl_draft_write(ctx, file, bytes, size);
    tl_scope_close(ctx, scope);
}
