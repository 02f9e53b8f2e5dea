#include "catalog/signature.h"

#include "base/text.h"
#include "formats/codecs/compression.h"
#include "formats/marks.h"

/* A header may have the word GRIB in its text, and any bytes may have it by chance. So the first section has
 * to fit the edition, which is the eighth byte, and the message has to end in 7777. */
static bool starts_message(const unsigned char *at, size_t left)
{
    enum { LEAST_BYTES = 32, LARGE_MESSAGE = 1 << 23 };
    if (left < LEAST_BYTES || (at[7] != 1 && at[7] != 2))
        return false;

    size_t size = at[7] == 1 ? tl_grib_number(at + 4, 3) : tl_grib_number(at + 8, 8);
    size_t first_section = at[7] == 1 ? tl_grib_number(at + 8, 3) : tl_grib_number(at + 16, 4);
    bool fits = size >= LEAST_BYTES && first_section >= 21 && first_section < 1 << 16 &&
                (at[7] == 1 || (at[20] == 1 && size >> 40 == 0));
    bool end_is_known = size <= left && (at[7] == 2 || size < LARGE_MESSAGE);
    return fits && (!end_is_known || memcmp(at + size - 4, "7777", 4) == 0);
}

ptrdiff_t tl_signature_find_grib(tl_bytes head)
{
    const char *end = head.data + head.size;
    for (const char *at = memmem(head.data, head.size, "GRIB", 4); at;
         at = memmem(at + 1, (size_t)(end - at - 1), "GRIB", 4)) {
        /* At the very start, a damaged message is for its reader to report. */
        bool leads = at == head.data && head.size >= 8 && (at[7] == 1 || at[7] == 2);
        if (leads || starts_message((const unsigned char *)at, (size_t)(end - at)))
            return at - head.data;
    }
    return -1;
}

tl_file_format tl_signature_format(tl_bytes head)
{
    if (head.size < 8)
        return TL_NO_FORMAT;

    bool classic = memcmp(head.data, "CDF", 3) == 0 && head.data[3] > 0 && head.data[3] <= 5;
    if (classic || memcmp(head.data, "\x89HDF\r\n\x1a\n", 8) == 0)
        return TL_NETCDF;
    if (memcmp(head.data, "PK\3\4", 4) == 0)
        return TL_ZIP;
    if (tl_compression_of(head.data, head.size))
        return TL_COMPRESSED;
    return tl_signature_find_grib(head) >= 0 ? TL_GRIB : TL_NO_FORMAT;
}

tl_file_format tl_signature_read(tl_ctx *ctx, size_t (*read)(void *source, char *bytes, size_t size),
                                 void *source)
{
    char start[4096];
    size_t size = read(source, start, sizeof start);
    tl_file_format format = tl_signature_format((tl_bytes){.data = start, .size = size});
    if (format != TL_NO_FORMAT || size < sizeof start)
        return format;

    char *head = memcpy(TL_NEW(ctx, char, TL_HEAD_BYTES), start, size);
    size += read(source, head + size, TL_HEAD_BYTES - size);
    return tl_signature_format((tl_bytes){.data = head, .size = size});
}

bool tl_signature_named_as_data(tl_ctx *ctx, const char *name)
{
    char *lower = tl_lower(ctx, name), *dot = strrchr(lower, '.');
    if (dot && tl_among(dot + 1, "gz bz2 xz zst"))
        *dot = '\0';
    return tl_among(tl_last_part(lower), "nc nc4 netcdf grib grib1 grib2 grb grb1 grb2");
}
