#include "catalog/grib_parts.h"

#include <string.h>

/* The sizes of the first and last sections, and of a section's own length and number. */
enum { INDICATOR = 16, END = 4, SECTION_HEAD = 5 };
/* The numbers of sections. */
enum { BITMAP = 6, DATA = 7 };
/* What the first byte of a bitmap section may say. */
enum { OWN_BITMAP = 0, EARLIER_BITMAP = 254 };

typedef struct {
    const unsigned char *start;
    size_t size;
} section;

/* A message of the sections 0 to 7, of which some may be empty. Sets its size. */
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

    /* The indicator ends in the message's length, as 8 bytes with the highest first. */
    for (int i = 0; i < 8; i++)
        message[INDICATOR - 1 - i] = (unsigned char)(*size >> 8 * i);
    return message;
}

/* The section that starts here, with `left` bytes up to the message's end. Its size is 0 if it is damaged. */
static section section_at(const unsigned char *start, size_t left, bool has_bitmap)
{
    if (left < SECTION_HEAD)
        return (section){0};

    size_t size = (size_t)start[0] << 24 | (size_t)start[1] << 16 | (size_t)start[2] << 8 | start[3];
    int number = start[4];
    bool sound = size >= SECTION_HEAD && size <= left && number >= 1 && number <= DATA;
    if (sound && number == BITMAP)
        sound = size > SECTION_HEAD && (start[SECTION_HEAD] != EARLIER_BITMAP || has_bitmap);
    return (section){.start = start, .size = sound ? size : 0};
}

const unsigned char *tl_grib_part(tl_ctx *ctx, const unsigned char *message, size_t *size, int part)
{
    if (*size < INDICATOR + END || message[7] != 2)
        return part == 0 ? message : NULL;

    /* The latest section of each number, and the latest bitmap that was given in full. */
    section sections[DATA + 1] = {{.start = message, .size = INDICATOR}}, bitmap = {0};
    size_t at = INDICATOR, end = *size - END;
    int n_fields = 0;
    while (at < end) {
        section next = section_at(message + at, end - at, bitmap.start);
        if (!tl_require(ctx, next.size > 0, "a GRIB message is damaged; copy the file again"))
            return NULL;
        at += next.size;

        int number = next.start[4];
        sections[number] = next;
        if (number == BITMAP && next.start[SECTION_HEAD] == OWN_BITMAP)
            bitmap = next;
        if (number == BITMAP && next.start[SECTION_HEAD] == EARLIER_BITMAP)
            sections[BITMAP] = bitmap;

        if (number == DATA && n_fields == part)
            return part == 0 && at == end ? message : join(ctx, sections, size);
        n_fields += number == DATA;
    }
    return NULL;
}
