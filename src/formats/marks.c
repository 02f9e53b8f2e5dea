#include "formats/marks.h"

#include "base/text.h"

/* Offsets in bytes: of section 1 in a GRIB2 message, and of keys in their sections. */
enum { EDITION = 7, TOTAL_LENGTH = 8, SECTION_1 = 16, SECTION_1_SIZE = 21, SECTION_NUMBER = 4 };
enum { CENTRE = 5, SUBCENTRE = 7, TABLES_VERSION = 9, PRODUCTION_STATUS = 19, GENERATING_PROCESS = 13 };
enum { ECMWF = 98, PRODUCT_SECTION = 4, MISSING = 255, FIRST_RELEASE_TABLES = 32 };

bool tl_marks_in_attributes(const json_t *attributes)
{
    return tl_after(tl_json_string(attributes, "source", ""), TL_MARK_SOURCE) &&
           !tl_json_at(attributes, "simulation");
}

size_t tl_grib_number(const unsigned char *bytes, int count)
{
    size_t number = 0;
    for (int i = 0; i < count; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* The generatingProcessIdentifier of the message's first field, or -1. */
static int generating_process(const unsigned char *message, size_t size)
{
    for (size_t at = SECTION_1; at + GENERATING_PROCESS < size;) {
        if (message[at + SECTION_NUMBER] == PRODUCT_SECTION)
            return message[at + GENERATING_PROCESS];
        at += TL_MAX(tl_grib_number(message + at, 4), SECTION_NUMBER + 1);
    }
    return -1;
}

bool tl_marks_in_grib(const unsigned char *message, size_t size)
{
    if (size < SECTION_1 + SECTION_1_SIZE || memcmp(message, "GRIB", 4) != 0 || message[EDITION] != 2)
        return false;

    const unsigned char *section = message + SECTION_1;
    if (tl_grib_number(section + SUBCENTRE, 2) == TL_MARK_SUBCENTRE)
        return true;

    /* The first release set no subCentre. Its messages name ECMWF but, unlike ECMWF's own, neither a
     * production status nor a model. */
    return tl_grib_number(section + CENTRE, 2) == ECMWF && section[TABLES_VERSION] == FIRST_RELEASE_TABLES &&
           section[PRODUCTION_STATUS] == MISSING && generating_process(message, size) == MISSING;
}

bool tl_marks_in_all_grib(const unsigned char *file, size_t size)
{
    do {
        size_t length = tl_marks_in_grib(file, size) ? tl_grib_number(file + TOTAL_LENGTH, 8) : 0;
        if (length == 0 || length > size)
            return false;
        file += length;
        size -= length;
    } while (size > 0);
    return true;
}
