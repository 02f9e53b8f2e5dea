#include "catalog/grib_names.h"

#include "catalog/grib_keys.h"

#include <string.h>

/* They bound the memory of the remembered names to 32 MiB. */
enum { MOST_KNOWN = 1 << 13, LONGEST_HEADER = 1 << 12 };

/* The sections that say what a field is, without the message's length and the dates. */
typedef struct {
    char bytes[LONGEST_HEADER];
    size_t size;
} header;

/* Zeroes so many bytes from the key on, if the message has that key within the header. */
static void blank(header *head, const codes_handle *h, const char *key, size_t count)
{
    size_t offset = 0;
    if (codes_get_offset(h, key, &offset) == 0 && offset > 0 && offset + count <= head->size)
        memset(head->bytes + offset, 0, count);
}

/* Returns false if the header is too long, or ecCodes does not say where it ends. */
static bool read_header(const codes_handle *h, header *head)
{
    enum { INDICATOR_OF_GRIB1 = 8 };
    bool first_edition = key_long(h, "edition", 2) == 1;
    long end = first_edition ? INDICATOR_OF_GRIB1 + key_long(h, "section1Length", LONGEST_HEADER)
                             : key_long(h, "offsetSection5", 0);
    const void *message = NULL;
    size_t size = 0;
    if (codes_get_message(h, &message, &size) != 0 || end <= 0 || (size_t)end > TL_MIN(size, LONGEST_HEADER))
        return false;
    head->size = (size_t)end;
    memcpy(head->bytes, message, head->size);

    /* A date runs from the year to the minute in GRIB 1, and to the second in GRIB 2. */
    if (first_edition) {
        blank(head, h, "totalLength", 3);
        blank(head, h, "yearOfCentury", 5);
    } else {
        blank(head, h, "totalLength", 8);
        blank(head, h, "year", 7);
        blank(head, h, "yearOfEndOfOverallTimeInterval", 7);
    }
    return true;
}

tl_grib_names tl_grib_names_read(tl_ctx *ctx, const codes_handle *h, json_t *known)
{
    header head;
    bool has_header = read_header(h, &head);
    const json_t *found = has_header ? json_object_getn(known, head.bytes, head.size) : NULL;
    if (found)
        return (tl_grib_names){.short_name = json_string_value(json_array_get(found, 0)),
                               .cf_name = json_string_value(json_array_get(found, 1)),
                               .units = json_string_value(json_array_get(found, 2))};

    tl_grib_names names = {.short_name = key_text(ctx, h, "shortName"),
                           .cf_name = key_text(ctx, h, "cfVarName"),
                           .units = key_text(ctx, h, "units")};
    if (has_header && json_object_size(known) < MOST_KNOWN)
        json_object_setn_new_nocheck(known, head.bytes, head.size,
                                     json_pack("[sss]", names.short_name, names.cf_name, names.units));
    return names;
}
