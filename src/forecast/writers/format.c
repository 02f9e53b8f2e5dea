#include "forecast/writers/format.h"

#include "base/text.h"
#include "formats/marks.h"
#include "formats/netcdf_seal.h"
#include "formats/zarr_copy.h"

#define FORMATS "end it in .nc, .grib2 or .zarr"

tl_forecast_format tl_forecast_format_of(tl_ctx *ctx, const char *path)
{
    const char *dot = strrchr(tl_path_name(ctx, path), '.');
    const char *ending = dot ? tl_lower(ctx, dot + 1) : "";
    if (tl_among(ending, "grib grib2 grb grb2 gb2"))
        return TL_AS_GRIB;
    if (tl_equal(ending, "zarr"))
        return TL_AS_ZARR;

    if (tl_among(ending, "csv txt sqlite"))
        tl_fail_usage(ctx, "--output %s would be a table of points; give --places, or " FORMATS, path);
    if (tl_among(ending,
                 "grib1 grb1 gb1 bufr tsv db sqlite3 xls xlsx ods parquet feather json geojson xml yaml yml "
                 "html pdf png jpg jpeg gif svg tif tiff geotiff shp gpkg kml npy npz pkl pt ckpt "
                 "safetensors mat zip gz bz2 xz zst tar tgz"))
        tl_fail_usage(ctx, "--output %s names a format that tlkit does not write; " FORMATS, path);
    return TL_AS_NETCDF;
}

static bool is_forecast(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    if (tl_path_is_folder(path))
        return tl_zarr_copy_is_intact(ctx, path);
    tl_bytes file = tl_file_map(ctx, path);
    return tl_marks_in_all_grib((const unsigned char *)file.data, file.size) ||
           tl_netcdf_seal_content(ctx, path) == TL_NETCDF_FORECAST;
}

void tl_forecast_check_path(tl_ctx *ctx, tl_overwrite *overwrite, const char *path)
{
    tl_output_kind kind = {.what = "a forecast", .is_earlier = is_forecast};
    if (tl_has_ending(path, "zarr"))
        tl_overwrite_check_store(ctx, overwrite, path, kind);
    else
        tl_overwrite_check(ctx, overwrite, path, kind);
}
