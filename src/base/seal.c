#include "base/seal.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <zlib.h>

#define SIGN " wrote this file; sha256:"
#define PNG_END "\0\0\0\0IEND\xae\x42\x60\x82"
#define PNG_TEXT "tEXtComment"
enum { PNG_END_SIZE = sizeof PNG_END - 1 };

static const struct {
    const char *before, *after;
    size_t replaced; /* the bytes at the end of a file that the seal takes the place of */
} formats[] = {[TL_SEAL_MARKUP] = {.before = "<!-- ", .after = " -->\n"},
               [TL_SEAL_YAML] = {.before = "# ", .after = "\n"},
               [TL_SEAL_JSON] = {.before = ", \"seal\": \"", .after = "\"}", .replaced = 1},
               [TL_SEAL_PNG] = {.before = "", .after = "", .replaced = PNG_END_SIZE},
               [TL_SEAL_GIF] = {.before = "", .after = "", .replaced = 1}};

/* Returns a text chunk followed by the chunk that ends a PNG file. A text chunk is its length, its type, a
 * keyword, a NUL, the text, and a CRC of all but the length. */
static tl_bytes png_ending(tl_ctx *ctx, const char *text)
{
    size_t checked = sizeof PNG_TEXT + strlen(text), size = 4 + checked + 4 + PNG_END_SIZE;
    char *chunk = TL_NEW(ctx, char, size);
    memcpy(chunk, &(uint32_t){htonl((uint32_t)checked - 4)}, 4);
    memcpy(chunk + 4, PNG_TEXT, sizeof PNG_TEXT);
    memcpy(chunk + 4 + sizeof PNG_TEXT, text, checked - sizeof PNG_TEXT);

    uint32_t crc = htonl((uint32_t)crc32_z(0, (const Bytef *)chunk + 4, checked));
    memcpy(chunk + 4 + checked, &crc, 4);
    memcpy(chunk + size - PNG_END_SIZE, PNG_END, PNG_END_SIZE);
    return (tl_bytes){chunk, size};
}

/* Returns a comment extension followed by the byte that ends a GIF file. The extension is two bytes that name
 * it, the length of the text, the text, and a NUL. */
static tl_bytes gif_ending(tl_ctx *ctx, const char *text)
{
    size_t length = strlen(text);
    char *bytes = tl_format(ctx, "\x21\xfe%c%s-;", (int)length, text);
    bytes[3 + length] = '\0';
    return (tl_bytes){bytes, 3 + length + 2};
}

/* What follows `content` in a sealed file. Its size depends only on the format and the command. */
static tl_bytes ending(tl_ctx *ctx, tl_bytes content, tl_seal_format format, const char *command)
{
    const char *text = tl_format(ctx, "%s%s" SIGN "%s%s", formats[format].before, command,
                                 tl_sha256(ctx, content), formats[format].after);
    if (format == TL_SEAL_GIF)
        return gif_ending(ctx, text);
    return format == TL_SEAL_PNG ? png_ending(ctx, text) : (tl_bytes){text, strlen(text)};
}

void tl_seal_add(tl_ctx *ctx, tl_draft *draft, tl_seal_format format, const char *command)
{
    tl_draft_flush(ctx, draft);
    tl_scope scope = tl_scope_open(ctx);
    tl_bytes content = tl_file_map(ctx, draft->temporary);
    content.size -= TL_MIN(formats[format].replaced, content.size);

    tl_bytes seal = ending(ctx, content, format, command);
    tl_check(ctx, fseeko(draft->stream, (off_t)content.size, SEEK_SET) == 0, "cannot write %s: %s",
             draft->path, strerror(errno));
    tl_draft_write(ctx, draft, seal.data, seal.size);
    tl_scope_close(ctx, scope);
}

tl_seal_state tl_seal_check(tl_ctx *ctx, tl_bytes file, tl_seal_format format, const char *command)
{
    if (!memmem(file.data, file.size, SIGN, strlen(SIGN)))
        return TL_UNSEALED;
    size_t size = ending(ctx, (tl_bytes){"", 0}, format, command).size;
    if (file.size < size)
        return TL_SEAL_BROKEN;

    tl_bytes content = {file.data, file.size - size};
    bool intact = memcmp(file.data + content.size, ending(ctx, content, format, command).data, size) == 0;
    return intact ? TL_SEAL_INTACT : TL_SEAL_BROKEN;
}

int tl_seal_bare_png_width(tl_bytes file)
{
    /* Offsets in a file whose chunks start with IHDR, bKGD and IDAT. */
    enum { WIDTH = 16, SECOND_TYPE = 37, THIRD_TYPE = 55 };
    if (file.size < THIRD_TYPE + 4 || memcmp(file.data, "\x89PNG", 4) != 0 ||
        memcmp(file.data + SECOND_TYPE, "bKGD", 4) != 0 || memcmp(file.data + THIRD_TYPE, "IDAT", 4) != 0 ||
        memmem(file.data, file.size, PNG_TEXT, sizeof PNG_TEXT))
        return 0;

    uint32_t width;
    memcpy(&width, file.data + WIDTH, sizeof width);
    return (int)TL_MIN(ntohl(width), INT32_MAX);
}
