#include "plot/picture.h"

#include "base/seal.h"

#include <cairo/cairo-svg.h>
#include <openssl/evp.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

static cairo_status_t write_bytes(void *stream, const unsigned char *bytes, unsigned count)
{
    return fwrite(bytes, 1, count, stream) == count ? CAIRO_STATUS_SUCCESS : CAIRO_STATUS_WRITE_ERROR;
}

static void destroy_surface(void *surface)
{
    cairo_surface_destroy(surface);
}

static void destroy_pen(void *pen)
{
    cairo_destroy(pen);
}

static tl_picture own_picture(tl_ctx *ctx, cairo_surface_t *surface)
{
    tl_picture picture = {.surface = tl_own(ctx, surface, destroy_surface)};
    picture.pen = tl_own(ctx, cairo_create(surface), destroy_pen);
    return picture;
}

static tl_picture whitened(tl_picture picture)
{
    tl_picture_set_colour(picture.pen, 0xffffff);
    cairo_paint(picture.pen);
    return picture;
}

tl_picture tl_picture_new(tl_ctx *ctx, int width, int height)
{
    return whitened(own_picture(ctx, cairo_image_surface_create(CAIRO_FORMAT_RGB24, width, height)));
}

tl_picture tl_picture_new_svg(tl_ctx *ctx, tl_draft *draft, int width, int height)
{
    cairo_surface_t *surface = cairo_svg_surface_create_for_stream(write_bytes, draft->stream, width, height);
    return whitened(own_picture(ctx, surface));
}

tl_picture tl_picture_of_pixels(tl_ctx *ctx, uint32_t *pixels, int width, int height)
{
    return own_picture(ctx, cairo_image_surface_create_for_data((unsigned char *)pixels, CAIRO_FORMAT_ARGB32,
                                                                width, height, width * (int)sizeof *pixels));
}

void tl_picture_set_colour(cairo_t *pen, uint32_t colour)
{
    cairo_set_source_rgb(pen, (colour >> 16 & 255) / 255.0, (colour >> 8 & 255) / 255.0,
                         (colour & 255) / 255.0);
}

void tl_picture_paint(cairo_t *pen, const uint32_t *pixels, int width, int height, double x, double y)
{
    /* The pixels are copied, since a picture of vectors reads them only when it is finished. */
    cairo_surface_t *image = cairo_image_surface_create(CAIRO_FORMAT_RGB24, width, height);
    unsigned char *bytes = cairo_image_surface_get_data(image);
    size_t stride = (size_t)cairo_image_surface_get_stride(image);
    for (size_t row = 0; bytes && row < (size_t)height; row++)
        memcpy(bytes + row * stride, pixels + row * (size_t)width, (size_t)width * sizeof *pixels);
    cairo_surface_mark_dirty(image);

    cairo_set_source_surface(pen, image, x, y);
    cairo_paint(pen);
    cairo_surface_destroy(image);
}

static cairo_status_t write_png(tl_picture picture, FILE *out)
{
    cairo_status_t status = cairo_status(picture.pen);
    return status ? status : cairo_surface_write_to_png_stream(picture.surface, write_bytes, out);
}

static cairo_status_t finish_svg(tl_picture picture)
{
    cairo_status_t status = cairo_status(picture.pen);
    cairo_surface_finish(picture.surface);
    return status ? status : cairo_surface_status(picture.surface);
}

void tl_picture_publish(tl_ctx *ctx, tl_picture picture, tl_draft *draft, const char *command)
{
    if (!tl_ok(ctx))
        return;
    bool is_svg = cairo_surface_get_type(picture.surface) == CAIRO_SURFACE_TYPE_SVG;
    cairo_status_t status = is_svg ? finish_svg(picture) : write_png(picture, draft->stream);

    /* The draft is asked first, since it knows better than cairo why a write failed. */
    tl_draft_flush(ctx, draft);
    tl_check(ctx, !status, "cannot draw %s: %s", draft->path, cairo_status_to_string(status));
    tl_seal_add(ctx, draft, is_svg ? TL_SEAL_MARKUP : TL_SEAL_PNG, command);
    tl_draft_publish(ctx, draft);
}

static const char *data_url(tl_ctx *ctx, const void *png, size_t size)
{
    static const char prefix[] = "data:image/png;base64,";
    /* Base 64 makes four characters of every three bytes. */
    char *url = TL_NEW(ctx, char, sizeof prefix + 4 * (size_t)tl_divide_up((int64_t)size, 3));
    memcpy(url, prefix, sizeof prefix);
    EVP_EncodeBlock((unsigned char *)url + strlen(prefix), png, (int)size);
    return url;
}

const char *tl_picture_data_url(tl_ctx *ctx, tl_picture picture)
{
    char *bytes = NULL;
    size_t size = 0;
    cairo_status_t status = CAIRO_STATUS_NO_MEMORY;
    FILE *png = open_memstream(&bytes, &size);
    if (png) {
        status = write_png(picture, png);
        if (fclose(png) != 0)
            status = CAIRO_STATUS_NO_MEMORY;
    }
    tl_own(ctx, bytes, free);
    if (!tl_require(ctx, !status, "cannot draw a picture: %s", cairo_status_to_string(status)))
        return "";
    return data_url(ctx, bytes, size);
}

const char *tl_picture_indexed_data_url(tl_ctx *ctx, const tl_indexed_picture *picture)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)picture->width,
                       .height = (png_uint_32)picture->height,
                       .format = PNG_FORMAT_RGBA_COLORMAP,
                       .flags = PNG_IMAGE_FLAG_FAST,
                       .colormap_entries = TL_PALETTE_COLOURS};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    void *png = tl_alloc(ctx, size, 1);
    if (!tl_require(ctx,
                    png_image_write_to_memory(&image, png, &size, 0, picture->pixels, 0, picture->palette),
                    "cannot draw a picture: %s", image.message))
        return "";
    return data_url(ctx, png, size);
}
