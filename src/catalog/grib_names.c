#include "catalog/grib_names.h"

#include "catalog/grib_keys.h"
#include "formats/marks.h"

#include <math.h>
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

/* What the name of an ensemble's probability or percentile has after that of its parameter; else "". */
static const char *statistic_of(tl_ctx *ctx, const codes_handle *h)
{
    enum { BELOW_LOWER = 0, ABOVE_UPPER = 1, ABOVE_LOWER = 3, BELOW_UPPER = 4, ECMWF_PROBABILITIES = 131 };
    long percentile = key_long(h, "percentileValue", -1), kind = key_long(h, "probabilityType", -1);
    if (percentile >= 0)
        return tl_format(ctx, "_percentile%ld", percentile);
    if (kind < 0 || key_long(h, "paramId", 0) / 1000 == ECMWF_PROBABILITIES)
        return "";

    double lower = key_double(h, "lowerLimit", NAN), upper = key_double(h, "upperLimit", NAN);
    if (kind == ABOVE_LOWER || kind == ABOVE_UPPER)
        return tl_format(ctx, "_above%g", kind == ABOVE_LOWER ? lower : upper);
    if (kind == BELOW_LOWER || kind == BELOW_UPPER)
        return tl_format(ctx, "_below%g", kind == BELOW_LOWER ? lower : upper);
    return tl_format(ctx, "_from%gto%g", lower, upper);
}

static tl_grib_names look_up(tl_ctx *ctx, const codes_handle *h)
{
    /* tlkit's own messages get their parameters by ECMWF's names, whichever centre they name. */
    enum { ECMWF = 98 };
    codes_handle *copy =
        key_long(h, "subCentre", 0) == TL_MARK_SUBCENTRE ? codes_handle_clone_headers_only(h) : NULL;
    if (tl_own(ctx, copy, delete_handle) && codes_set_long(copy, "centre", ECMWF) == 0)
        h = copy;

    tl_grib_names names = {.short_name = key_text(ctx, h, "shortName"),
                           .cf_name = key_text(ctx, h, "cfVarName"),
                           .units = key_text(ctx, h, "units")};
    const char *statistic = statistic_of(ctx, h);
    if (*statistic && *names.short_name) {
        names.short_name = names.cf_name = tl_format(ctx, "%s%s", names.short_name, statistic);
        names.units = key_long(h, "probabilityType", -1) >= 0 ? "%" : names.units;
    }
    return names;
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

    tl_grib_names names = look_up(ctx, h);
    if (has_header && json_object_size(known) < MOST_KNOWN)
        json_object_setn_new_nocheck(known, head.bytes, head.size,
                                     json_pack("[sss]", names.short_name, names.cf_name, names.units));
    return names;
}
