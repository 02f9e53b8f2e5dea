#include "remote/extent.h"

#include "base/file.h"
#include "remote/ahead.h"

static tl_object_range range_of(tl_extent extent)
{
    return (tl_object_range){.address = extent.address, .offset = extent.offset, .size = extent.size};
}

tl_extent tl_extent_fetch(tl_ctx *ctx, tl_extent extent)
{
    if (!extent.address || !tl_ok(ctx))
        return tl_ok(ctx) ? extent : (tl_extent){0};

    tl_fetched found = extent.size > 0 ? tl_object_fetch(ctx, range_of(extent)) : (tl_fetched){0};
    uint32_t crc = 0;
    bool is_sound = found.stream && found.size == extent.size &&
                    (!extent.has_crc ||
                     (tl_file_crc32(found.stream, found.offset, found.size, &crc) && crc == extent.crc));
    if (!tl_require(ctx, is_sound, "%s is damaged, or has changed since it was first read; start again",
                    extent.address))
        return (tl_extent){0};
    return (tl_extent){.stream = found.stream, .offset = found.offset, .size = found.size};
}

void tl_extent_ahead(tl_extent extent)
{
    if (extent.address && extent.size > 0)
        tl_ahead_fetch(range_of(extent));
}
