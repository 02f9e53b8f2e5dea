#include "nowcast/radar/reader.h"

#include "base/file.h"
#include "base/text.h"
#include "catalog/files.h"
#include "nowcast/radar/cf.h"
#include "nowcast/radar/grib_store.h"
#include "nowcast/radar/knmi.h"
#include "nowcast/radar/odim.h"
#include "nowcast/radar/sevir.h"

#include <math.h>

typedef enum { UNKNOWN, NETCDF, ZARR, GRIB, NBODY, KNMI, ODIM, SEVIR } file_format;

static bool is_classic_netcdf(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    FILE *stream = tl_file_open(ctx, path, NULL);
    char head[4];
    bool found = stream && fread(head, 1, 4, stream) == 4 && memcmp(head, "CDF", 3) == 0 && head[3] <= 5;
    tl_scope_close(ctx, scope);
    return found;
}

/* SEVIR's files hold bare arrays, and those of its lightning only ids and a table for each. In netCDF, a
 * variable of such a name would have dimensions, or be one. */
static bool is_sevir(hid_t file)
{
    static const char *const arrays[] = {"vil", "vis", "ir069", "ir107", "id"};
    if (tl_hdf_has_attribute(file, "/", "_NCProperties"))
        return false;
    for (size_t i = 0; i < TL_COUNT(arrays); i++)
        if (tl_hdf_has(file, arrays[i]) && !tl_hdf_has_attribute(file, arrays[i], "DIMENSION_LIST") &&
            !tl_hdf_has_attribute(file, arrays[i], "CLASS"))
            return true;
    return false;
}

/* If the file is HDF5, this leaves it open in `file`. */
static file_format format_of(tl_ctx *ctx, const char *path, hid_t *file)
{
    tl_hdf_silence();
    tl_file_format container = tl_files_format(ctx, path);
    if (container == TL_ZARR)
        return ZARR;
    if (container == TL_GRIB)
        return GRIB;
    if (container == TL_NETCDF && is_classic_netcdf(ctx, path))
        return NETCDF;
    /* Any remote file that could be read has been fetched by now. */
    if (tl_path_is_folder(path) || tl_path_is_address(path))
        return UNKNOWN;
    *file = tl_hdf_open(ctx, path);
    if (*file < 0)
        return UNKNOWN;

    if (tl_hdf_has_attribute(*file, "overview", "product_datetime_end"))
        return KNMI;
    if (tl_hdf_has_attribute(*file, "what", "object"))
        return ODIM;
    if (is_sevir(*file))
        return SEVIR;
    return tl_equal(tl_hdf_text(ctx, *file, "/", "simulation"), "nbody") ? NBODY : NETCDF;
}

tl_file_content tl_radar_reader_probe(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    hid_t file = H5I_INVALID_HID;
    bool named_grib = strstr(tl_lower(ctx, tl_path_name(ctx, path)), ".grib") != NULL;
    file_format format = named_grib ? UNKNOWN : format_of(ctx, tl_files_plain(ctx, path), &file);
    tl_scope_close(ctx, scope);

    if (format == UNKNOWN || format == GRIB)
        return TL_NO_DATA;
    return format == NETCDF || format == ZARR ? TL_SOME_DATA : TL_ONLY_RADAR;
}

/* A file that should have opened is an error, and any other is foreign. */
static void explain_unopened(tl_ctx *ctx, tl_composite *c)
{
    const char *extension = tl_lower(ctx, tl_last_part(c->path));
    bool should_open = tl_among(extension, "h5 hd5 hdf hdf5 he5 nc nc4 netcdf") ||
                       H5Fis_accessible(c->path, H5P_DEFAULT) > 0;
    tl_check(
        ctx, !should_open,
        "it is truncated, damaged, still being written, or neither HDF5 nor netCDF; copy it again or move "
        "it away");
    bool is_archive = tl_among(extension, "zip tar tgz") || strstr(c->path, ".tar.");
    c->foreign = is_archive ? "it is packed; unpack it" : "";
}

/* A store that is no group of xarray's, such as an Anemoi dataset, is foreign. */
static void open_zarr(tl_ctx *ctx, tl_composite *c, const tl_radar_options *options,
                      tl_composite_sources sources)
{
    c->format = "CF Zarr";
    tl_store *store = tl_zarr_group_open(ctx, c->path);
    if (store)
        tl_radar_cf_open(ctx, c, store, options, sources);
    else if (strstr(ctx->message, "does not name its dimensions") && tl_recover(ctx))
        c->foreign = "its arrays do not name their dimensions, as those that xarray writes do";
}

tl_composite *tl_radar_reader_open(tl_ctx *ctx, const char *path, const tl_radar_options *options,
                                   tl_composite_sources sources)
{
    tl_composite *c = TL_NEW(ctx, tl_composite, 1);
    *c = (tl_composite){.path = path,
                        .scale = 1,
                        .no_echo = NAN,
                        .zr_a = NAN,
                        .zr_b = NAN,
                        .pixel_km = NAN,
                        .corner = {NAN, NAN}};

    tl_scope labelled = tl_scope_labelled(ctx, path);

    /* The readers open the plain file. Afterwards the composite goes by the path that was given. */
    c->path = tl_files_plain(ctx, path);
    tl_scope probing = tl_scope_open(ctx);
    hid_t file = H5I_INVALID_HID;
    file_format format = format_of(ctx, c->path, &file);
    if (format == KNMI) {
        tl_knmi_open(ctx, c, file, options);
    } else if (format == ODIM) {
        tl_odim_open(ctx, c, file, options);
    } else if (format == SEVIR) {
        tl_sevir_open(ctx, c, file, options);
    } else if (format == ZARR) {
        open_zarr(ctx, c, options, sources);
    } else if (format == GRIB) {
        c->format = "GRIB";
        tl_radar_cf_open(ctx, c, tl_radar_grib_store(ctx, c, options->variable, sources), options, sources);
    } else if (format != UNKNOWN) {
        /* netCDF opens the file itself. */
        tl_scope_close(ctx, probing);
        c->format = "CF netCDF";
        tl_radar_cf_open(ctx, c, tl_netcdf_open(ctx, c->path), options, sources);
    } else if (tl_ok(ctx)) {
        explain_unopened(ctx, c);
    }
    c->path = path;
    tl_scope_merge(ctx, labelled);
    return tl_ok(ctx) ? c : NULL;
}
