/* Telling a file's format by its content, and what the readers of the formats share. */
#include "nowcast/radar/composite.h"

#include "base/file.h"
#include "base/text.h"
#include "formats/short_names.h"
#include "formats/units.h"
#include "nowcast/radar/files.h"
#include "nowcast/radar/hdf.h"

#include <math.h>

typedef enum { OTHER, KNMI, ODIM, SEVIR, NBODY } layout;

const char *tl_radar_setting(tl_ctx *ctx, const tl_radar_options *options, const char *name)
{
    return options->key ? tl_format(ctx, "%s.%s", options->key, name) : tl_format(ctx, "--%s", name);
}

bool tl_composite_shape(tl_ctx *ctx, tl_composite *c, size_t rows, size_t columns)
{
    if (!tl_require(ctx,
                    rows > 0 && columns > 0 && rows <= TL_MAX_SIDE && columns <= TL_MAX_SIDE &&
                        rows * columns <= TL_MAX_PIXELS,
                    "its frames have %zu by %zu pixels; the limits are %d a side and %d in all", rows,
                    columns, TL_MAX_SIDE, TL_MAX_PIXELS))
        return false;
    c->rows = (int)rows;
    c->columns = (int)columns;
    return true;
}

bool tl_composite_frames(tl_ctx *ctx, tl_composite *c, size_t count)
{
    c->n_frames = tl_require(ctx, count <= TL_MAX_FRAMES, "it has over %d frames", TL_MAX_FRAMES) ? count : 0;
    c->times = TL_NEW(ctx, int64_t, c->n_frames);
    c->periods = TL_NEW(ctx, int64_t, c->n_frames);
    return tl_ok(ctx);
}

void tl_composite_axes(tl_ctx *ctx, tl_composite *c, double x, double y, double width, double height)
{
    if (!isfinite(x + y + width + height) || width <= 0 || height <= 0)
        return;
    c->x = TL_NEW(ctx, double, (size_t)c->columns);
    c->y = TL_NEW(ctx, double, (size_t)c->rows);
    for (int i = 0; i < c->columns; i++)
        c->x[i] = x + (i - (c->columns - 1) / 2.0) * width;
    for (int i = 0; i < c->rows; i++)
        c->y[i] = y - (i - (c->rows - 1) / 2.0) * height;
}

bool tl_radar_units(tl_ctx *ctx, const char *units, tl_composite *c)
{
    const char *lower = tl_lower(ctx, tl_trim(ctx, units)), *over = tl_after(lower, "mm/");
    over = over ? over + strspn(over, "( ") : "";
    int64_t period = strpbrk(over, "smhd") && *over >= '1' && *over <= '9'
                         ? tl_duration_parse(tl_format(ctx, "%.*s", (int)strcspn(over, ")"), over))
                         : 0;
    tl_conversion to = {period ? 3600 / (double)period : 1, 0};
    if (tl_among(lower, "dbz db(z) dbze"))
        c->measure = TL_DECIBELS;
    else if (period || tl_units_convert(ctx, lower, "mm h-1", "tp", &to))
        c->measure = TL_ECHO_ITSELF;
    else if (tl_units_convert(ctx, lower, "mm", "tp", &to))
        c->measure = TL_AMOUNT;
    else if (tl_equal(lower, "mm6 m-3") || tl_among(lower, "mm6/m3 mm^6/m^3"))
        c->measure = TL_FACTOR;
    else
        return false;
    c->scale = to.scale;
    return true;
}

static bool is_classic(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    FILE *stream = tl_file_open(ctx, path, NULL);
    char head[4];
    bool found = stream && fread(head, 1, 4, stream) == 4 && memcmp(head, "CDF", 3) == 0 && head[3] <= 5;
    tl_scope_close(ctx, scope);
    return found;
}

static layout layout_of(tl_ctx *ctx, hid_t file)
{
    if (tl_hdf_has_attribute(file, "overview", "product_datetime_end"))
        return KNMI;
    if (tl_hdf_has_attribute(file, "what", "object"))
        return ODIM;
    /* SEVIR's lightning has only ids and a table for each. netCDF's variables have dimensions, or are ones.
     */
    static const char *const arrays[] = {"vil", "vis", "ir069", "ir107", "id"};
    for (size_t i = 0; i < TL_COUNT(arrays) && !tl_hdf_has_attribute(file, "/", "_NCProperties"); i++)
        if (tl_hdf_has(file, arrays[i]) && !tl_hdf_has_attribute(file, arrays[i], "DIMENSION_LIST") &&
            !tl_hdf_has_attribute(file, arrays[i], "CLASS"))
            return SEVIR;
    return tl_equal(tl_hdf_text(ctx, file, "/", "simulation"), "nbody") ? NBODY : OTHER;
}

tl_probed tl_composite_probe(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    bool classic = is_classic(ctx, path);
    hid_t file = classic ? H5I_INVALID_HID : tl_hdf_open(ctx, path);
    tl_probed probed = file >= 0 && layout_of(ctx, file) != OTHER ? TL_ONLY_RADAR
                       : file >= 0 || classic                     ? TL_SOME_DATA
                                                                  : TL_NO_DATA;
    tl_scope_close(ctx, scope);
    return probed;
}

static void explain_unopened(tl_ctx *ctx, tl_composite *c)
{
    const char *extension = tl_lower(ctx, tl_last_part(c->path));
    tl_check(
        ctx,
        !tl_among(extension, "h5 hd5 hdf hdf5 he5 nc nc4 netcdf") &&
            H5Fis_accessible(c->path, H5P_DEFAULT) <= 0,
        "it is truncated, damaged, still being written, or neither HDF5 nor netCDF; copy it again or move it "
        "away");
    c->foreign = tl_among(extension, "gz bz2 xz zip tar tgz") ? "it is packed; unpack it" : "";
}

tl_composite *tl_composite_open(tl_ctx *ctx, const char *path, const tl_radar_options *options,
                                bool takes_nowcasts)
{
    tl_composite *c = TL_NEW(ctx, tl_composite, 1);
    *c = (tl_composite){path,        .scale = 1,      .no_echo = NAN,      .zr_a = NAN,
                        .zr_b = NAN, .pixel_km = NAN, .corner = {NAN, NAN}};
    tl_scope labelled = tl_scope_labelled(ctx, path), probe = tl_scope_open(ctx);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    bool classic = is_classic(ctx, path);
    hid_t file = classic ? H5I_INVALID_HID : tl_hdf_open(ctx, path);
    layout found = file >= 0 ? layout_of(ctx, file) : OTHER;
    if (found == KNMI || found == ODIM || found == SEVIR) {
        (found == KNMI ? tl_knmi_open : found == ODIM ? tl_odim_open : tl_sevir_open)(ctx, c, file, options);
    } else {
        tl_scope_close(ctx, probe);
        if (classic || file >= 0)
            tl_cf_radar_open(ctx, c, options, takes_nowcasts);
        else if (tl_ok(ctx))
            explain_unopened(ctx, c);
    }
    tl_scope_merge(ctx, labelled);
    return tl_ok(ctx) ? c : NULL;
}
