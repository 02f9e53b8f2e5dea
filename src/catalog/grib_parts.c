/* A GRIB 2 message may hold several fields, by repeating its later sections. ecCodes splits those only in the
 * order of a file, and with state for the whole process. Declared in scan.h. */
#include "catalog/scan.h"

#include <string.h>

enum { INDICATOR = 16, END = 4, BITMAP = 6, DATA = 7, EARLIER_BITMAP = 254 };

typedef struct {
    const unsigned char *start;
    size_t size;
} section;

static const unsigned char *join(tl_ctx *ctx, const section *sections, size_t *size)
{
    *size = END;
    for (int n = 0; n <= DATA; n++)
        *size += sections[n].size;
    unsigned char *message = TL_NEW(ctx, unsigned char, *size), *to = message;
    for (int n = 0; n <= DATA; n++)
        if (sections[n].size > 0)
            to = mempcpy(to, sections[n].start, sections[n].size);
    memset(to, '7', END);
    for (int i = 0; i < 8; i++)
        message[INDICATOR - 1 - i] = (unsigned char)(*size >> 8 * i);
    return message;
}

const unsigned char *tl_grib_part(tl_ctx *ctx, const unsigned char *message, size_t *size, int part)
{
    if (*size < INDICATOR + END || message[7] != 2)
        return part == 0 ? message : NULL;
    section sections[DATA + 1] = {{message, INDICATOR}}, bitmap = {0};
    int found = 0;
    for (size_t at = INDICATOR, end = *size - END; at < end;) {
        const unsigned char *start = message + at;
        size_t length =
            end - at < 5 ? 0
                         : (size_t)start[0] << 24 | (size_t)start[1] << 16 | (size_t)start[2] << 8 | start[3];
        if (!tl_require(
                ctx,
                length >= 5 && length <= end - at && start[4] >= 1 && start[4] <= DATA &&
                    (start[4] != BITMAP || (length > 5 && (start[5] != EARLIER_BITMAP || bitmap.start))),
                "a GRIB message is damaged; copy the file again"))
            return NULL;
        at += length;
        sections[start[4]] = (section){start, length};
        if (start[4] == BITMAP && start[5] == 0)
            bitmap = sections[BITMAP];
        if (start[4] == BITMAP && start[5] == EARLIER_BITMAP)
            sections[BITMAP] = bitmap;
        if (start[4] == DATA && found++ == part)
            return part == 0 && at == end ? message : join(ctx, sections, size);
    }
    return NULL;
}
