#include "plot/animation.h"

#include "base/seal.h"

#include <gif_lib.h>
#include <limits.h>
#include <math.h>

struct tl_animation {
    GifFileType *gif; /* NULL once it is closed */
    tl_draft *draft;
    cairo_surface_t *canvas;
    int width, height;
    GifColorType colours[TL_ANIMATION_COLOURS];
    GifPixelType *line; /* [width] */
};

static int write_bytes(GifFileType *gif, const GifByteType *bytes, int count)
{
    return (int)fwrite(bytes, 1, (size_t)count, gif->UserData);
}

static void close_gif(void *object)
{
    tl_animation *animation = object;
    if (animation->gif)
        EGifCloseFile(animation->gif, NULL);
    animation->gif = NULL;
}

static void check(tl_ctx *ctx, const tl_animation *animation, bool succeeded)
{
    if (succeeded)
        return;
    /* The draft is asked first, since it knows better than giflib why a write failed. */
    tl_draft_flush(ctx, animation->draft);
    tl_fail(ctx, "cannot encode %s as GIF", animation->draft->path);
}

static GifColorType channels_of(uint32_t colour)
{
    return (GifColorType){.Red = colour >> 16 & 255, .Green = colour >> 8 & 255, .Blue = colour & 255};
}

/* Browsers repeat an animation that has Netscape's extension, and a count of 0 means for ever. */
static bool write_loop(GifFileType *gif)
{
    static const char application[] = "NETSCAPE2.0";
    static const GifByteType for_ever[] = {1, 0, 0};
    return EGifPutExtensionLeader(gif, APPLICATION_EXT_FUNC_CODE) &&
           EGifPutExtensionBlock(gif, sizeof application - 1, application) &&
           EGifPutExtensionBlock(gif, sizeof for_ever, for_ever) && EGifPutExtensionTrailer(gif);
}

tl_animation *tl_animation_new(tl_ctx *ctx, tl_draft *draft, tl_picture canvas,
                               const uint32_t colours[TL_ANIMATION_COLOURS])
{
    if (!tl_ok(ctx))
        return NULL;
    tl_animation *animation = TL_NEW(ctx, tl_animation, 1);
    *animation = (tl_animation){.gif = EGifOpen(draft->stream, write_bytes, NULL),
                                .draft = draft,
                                .canvas = canvas.surface,
                                .width = cairo_image_surface_get_width(canvas.surface),
                                .height = cairo_image_surface_get_height(canvas.surface)};
    tl_own(ctx, animation, close_gif);
    animation->line = TL_NEW(ctx, GifPixelType, (size_t)animation->width);
    for (int c = 0; c < TL_ANIMATION_COLOURS; c++)
        animation->colours[c] = channels_of(colours[c]);
    check(ctx, animation, animation->gif && !cairo_status(canvas.pen));
    if (!tl_ok(ctx))
        return NULL;

    const int bits_of_a_channel = 8, background = 0;
    const ColorMapObject map = {.ColorCount = TL_ANIMATION_COLOURS,
                                .BitsPerPixel = GifBitSize(TL_ANIMATION_COLOURS),
                                .Colors = animation->colours};
    EGifSetGifVersion(animation->gif, true);
    check(ctx, animation,
          EGifPutScreenDesc(animation->gif, animation->width, animation->height, bits_of_a_channel,
                            background, &map) &&
              write_loop(animation->gif));
    return animation;
}

static GifPixelType nearest_colour(const tl_animation *animation, uint32_t colour)
{
    GifColorType wanted = channels_of(colour);
    int nearest = 0, least = INT_MAX;
    for (int c = 0; c < TL_ANIMATION_COLOURS && least > 0; c++) {
        GifColorType own = animation->colours[c];
        int red = own.Red - wanted.Red, green = own.Green - wanted.Green, blue = own.Blue - wanted.Blue;
        int distance = red * red + green * green + blue * blue;
        if (distance < least) {
            nearest = c;
            least = distance;
        }
    }
    return (GifPixelType)nearest;
}

static bool write_line(const tl_animation *animation, const uint32_t *pixels)
{
    GifPixelType *line = animation->line;
    for (int x = 0; x < animation->width; x++)
        line[x] = x > 0 && pixels[x] == pixels[x - 1] ? line[x - 1] : nearest_colour(animation, pixels[x]);
    return EGifPutLine(animation->gif, line, animation->width);
}

void tl_animation_add(tl_ctx *ctx, tl_animation *animation, double seconds)
{
    if (!tl_ok(ctx))
        return;
    GraphicsControlBlock control = {.DisposalMode = DISPOSE_DO_NOT,
                                    .DelayTime = (int)lround(100 * seconds),
                                    .TransparentColor = NO_TRANSPARENT_COLOR};
    GifByteType extension[4];
    int size = (int)EGifGCBToExtension(&control, extension);
    bool written = EGifPutExtension(animation->gif, GRAPHICS_EXT_FUNC_CODE, size, extension) &&
                   EGifPutImageDesc(animation->gif, 0, 0, animation->width, animation->height, false, NULL);

    cairo_surface_flush(animation->canvas);
    const unsigned char *bytes = cairo_image_surface_get_data(animation->canvas);
    size_t stride = (size_t)cairo_image_surface_get_stride(animation->canvas);
    for (size_t row = 0; written && row < (size_t)animation->height; row++)
        written = write_line(animation, (const uint32_t *)(bytes + row * stride));
    check(ctx, animation, written);
}

void tl_animation_publish(tl_ctx *ctx, tl_animation *animation, const char *command)
{
    if (!tl_ok(ctx))
        return;
    close_gif(animation);
    tl_seal_add(ctx, animation->draft, TL_SEAL_GIF, command);
    tl_draft_publish(ctx, animation->draft);
}
