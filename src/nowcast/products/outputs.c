#include "nowcast/products/outputs.h"

#include "base/lists.h"
#include "base/seal.h"
#include "base/stamp.h"
#include "base/text.h"
#include "forecast/dated_path.h"
#include "formats/netcdf_seal.h"

#include <fnmatch.h>
#include <strings.h>

/* The file that `option` names as `given`, or else the one beside the netCDF file; NULL for "none". */
static const char *name_beside(tl_ctx *ctx, const char *netcdf, const char *option, const char *given,
                               const char *ending)
{
    if (!given)
        return tl_format(ctx, "%.*s%s", (int)(tl_last_part(netcdf) - netcdf), netcdf, ending);
    if (strcasecmp(given, "none") == 0)
        return NULL;
    if (!tl_has_ending(given, ending))
        tl_fail_usage(ctx, "--%s is '%s'; end it with .%s, or give none", option, given, ending);
    return given;
}

tl_nowcast_outputs tl_nowcast_outputs_name(tl_ctx *ctx, tl_nowcast_outputs given, int64_t start)
{
    if (!tl_has_ending(given.netcdf, "nc") && !tl_has_ending(given.netcdf, "nc4"))
        tl_fail_usage(ctx, "--output is '%s'; nowcasts are netCDF, so end it with .nc", given.netcdf);
    const char *picture = name_beside(ctx, given.netcdf, "picture", given.picture, "png");
    const char *animation = NULL;
    if (picture || given.animation)
        animation = name_beside(ctx, given.netcdf, "animation", given.animation, "gif");

    return (tl_nowcast_outputs){.netcdf = tl_dated_path(ctx, given.netcdf, start, false),
                                .picture = picture ? tl_dated_path(ctx, picture, start, false) : NULL,
                                .animation = animation ? tl_dated_path(ctx, animation, start, false) : NULL};
}

/* Whether the output would be among the files that `data`, a folder or a pattern, stands for. */
static bool lies_among(tl_ctx *ctx, const char *output, const char *data)
{
    const char *real_output = tl_path_resolve(ctx, output), *real_data = tl_path_resolve(ctx, data);
    if (tl_path_exists(data))
        return tl_after(real_output, tl_format(ctx, "%s/", real_data)) != NULL;

    int flags = FNM_PATHNAME | FNM_LEADING_DIR;
    return fnmatch(real_data, real_output, flags) == 0 ||
           fnmatch(data, tl_path_absolute(ctx, NULL, output), flags) == 0;
}

static bool is_nowcast(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    return tl_netcdf_seal_content(ctx, path) == TL_NETCDF_NOWCAST;
}

/* The first release's picture has no seal, and is known only by the nowcast that it came with. */
static bool is_picture(tl_ctx *ctx, const char *path, const void *nowcast)
{
    tl_bytes file = tl_file_map(ctx, path);
    return tl_seal_check(ctx, file, TL_SEAL_PNG, TL_NOWCAST_COMMAND) == TL_SEAL_INTACT ||
           (tl_seal_bare_png_width(file) > 0 && is_nowcast(ctx, nowcast, NULL));
}

static bool is_animation(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    return tl_seal_check(ctx, tl_file_map(ctx, path), TL_SEAL_GIF, TL_NOWCAST_COMMAND) == TL_SEAL_INTACT;
}

static void check_output(tl_ctx *ctx, tl_overwrite *overwrite, const char *path, tl_output_kind kind)
{
    tl_check(ctx, tl_is_utf8(path), "%s is not valid UTF-8; choose another name", path);
    tl_overwrite_check(ctx, overwrite, path, kind);
}

void tl_nowcast_outputs_check(tl_ctx *ctx, tl_overwrite *overwrite, tl_nowcast_outputs outputs,
                              const char *radar)
{
    check_output(ctx, overwrite, outputs.netcdf,
                 (tl_output_kind){.what = "a nowcast", .is_earlier = is_nowcast});
    if (outputs.picture)
        check_output(
            ctx, overwrite, outputs.picture,
            (tl_output_kind){.what = "a picture", .is_earlier = is_picture, .payload = outputs.netcdf});
    if (outputs.animation)
        check_output(ctx, overwrite, outputs.animation,
                     (tl_output_kind){.what = "an animation", .is_earlier = is_animation});

    /* tlkit would pass over a nowcast among observations, but other readers of the archive would not. */
    if (lies_among(ctx, outputs.netcdf, radar))
        tl_fail_usage(ctx, "--output would lie among the radar files of %s; choose another folder", radar);
}

/* The path may be NULL, for a file that is not wanted. */
static bool is_written_after(const char *path, const tl_stamp *first)
{
    if (!path)
        return true;
    struct timespec own = tl_stamp_take(path).st_mtim, other = first->st_mtim;
    return own.tv_sec != other.tv_sec ? own.tv_sec > other.tv_sec : own.tv_nsec >= other.tv_nsec;
}

bool tl_nowcast_outputs_are_whole(tl_nowcast_outputs outputs)
{
    tl_stamp netcdf = tl_stamp_take(outputs.netcdf);
    return S_ISREG(netcdf.st_mode) && is_written_after(outputs.picture, &netcdf) &&
           is_written_after(outputs.animation, &netcdf);
}
