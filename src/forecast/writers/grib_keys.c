#include "forecast/writers/grib_keys.h"

#include "formats/marks.h"

/* Every failure reaches the user as a status. */
static void ignore_log(const codes_context *context, int level, const char *text)
{
    (void)context, (void)level, (void)text;
}

static void delete_message(void *message)
{
    codes_handle_delete(message);
}

static codes_handle *own(tl_ctx *ctx, codes_handle *message)
{
    tl_check(ctx, message,
             "ecCodes cannot start a message; check ECCODES_SAMPLES_PATH and ECCODES_DEFINITION_PATH");
    return tl_own(ctx, message, delete_message);
}

codes_handle *tl_grib_keys_new(tl_ctx *ctx)
{
    if (!tl_ok(ctx))
        return NULL;
    codes_context_set_logging_proc(codes_context_get_default(), ignore_log);
    codes_handle *message = own(ctx, codes_grib_handle_new_from_samples(NULL, "GRIB2"));

    /* The centre stays ECMWF until the parameter is set, since variables have the names of its tables. */
    enum { MISSING = 255 };
    TL_GRIB_SET("subCentre", TL_MARK_SUBCENTRE);
    TL_GRIB_SET("tablesVersion", 32);

    TL_GRIB_SET("productionStatusOfProcessedData", MISSING);
    return message;
}

codes_handle *tl_grib_keys_copy(tl_ctx *ctx, const codes_handle *other)
{
    return tl_ok(ctx) ? own(ctx, codes_handle_clone(other)) : NULL;
}

codes_handle *tl_grib_keys_decode(tl_ctx *ctx, const void *bytes, size_t size)
{
    return tl_ok(ctx) ? own(ctx, codes_handle_new_from_message_copy(NULL, bytes, size)) : NULL;
}

void tl_grib_keys_check(tl_ctx *ctx, const char *key, int status)
{
    tl_check(ctx, status == 0, "ecCodes failed on %s: %s", key, codes_get_error_message(status));
}

void tl_grib_keys_set(tl_ctx *ctx, codes_handle *message, const char *key, long value)
{
    if (tl_ok(ctx))
        tl_grib_keys_check(ctx, key, codes_set_long(message, key, value));
}
