#include "forecast/writers/grib_style.h"

#include "base/text.h"
#include "forecast/writers/grib_keys.h"

#include <stdlib.h>

bool tl_grib_options_given(tl_grib_options options)
{
    return options.centre || options.packing || options.process >= 0 || options.bits > 0;
}

/* A number, or ecCodes' abbreviation of a centre. */
static long centre_of(tl_ctx *ctx, const char *text)
{
    char *end;
    long centre = strtol(text, &end, 10);
    bool is_known = !*end && centre >= 0 && centre <= UINT16_MAX;

    codes_handle *message = *end ? tl_grib_keys_new(ctx) : NULL;
    size_t size = strlen(text);
    if (message && codes_set_string(message, "centre", tl_lower(ctx, text), &size) == 0)
        is_known = codes_get_long(message, "centre", &centre) == 0;
    if (!is_known)
        tl_fail_usage(
            ctx, "--centre is '%s'; give WMO's number of the centre, or ecCodes' name for it, such as ecmf",
            text);
    return centre;
}

static const char *packing_of(tl_ctx *ctx, const char *text)
{
    static const struct {
        const char *name, *in_eccodes;
    } packings[] = {{"simple", "grid_simple"},
                    {"ccsds", "grid_ccsds"},
                    {"complex", "grid_complex_spatial_differencing"},
                    {"ieee", "grid_ieee"}};
    for (size_t p = 0; p < TL_COUNT(packings); p++)
        if (tl_equal(text, packings[p].name) || tl_equal(text, packings[p].in_eccodes))
            return packings[p].in_eccodes;
    tl_fail_usage(ctx, "--packing is '%s'; give simple, ccsds, complex or ieee", text);
    return packings->in_eccodes;
}

tl_grib_style tl_grib_style_of(tl_ctx *ctx, tl_grib_options options)
{
    tl_grib_style style = TL_USUAL_GRIB_STYLE;
    if (options.centre)
        style.centre = centre_of(ctx, options.centre);
    if (options.process >= 0)
        style.process = options.process;
    if (options.packing)
        style.packing = packing_of(ctx, options.packing);
    if (options.bits > 0)
        style.bits = options.bits;

    if (options.bits > 0 && tl_equal(style.packing, "grid_ieee"))
        tl_fail_usage(ctx, "--packing ieee keeps all 32 bits; leave out --bits");
    return style;
}
