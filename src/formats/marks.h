/* marks.h: the marks by which tlkit knows its own forecasts and nowcasts, which are no analyses. */
#pragma once
#include "base/json.h"

/* The global attribute `source` of a netCDF file starts with this. */
#define TL_MARK_SOURCE "tlkit"
/* The subCentre of a GRIB2 message: the letters "tl" as one number. */
enum { TL_MARK_SUBCENTRE = 29804 };

/* A number in a GRIB header, of up to 8 bytes. */
size_t tl_grib_number(const unsigned char *bytes, int count);

/* Whether these are the global attributes of a forecast or a nowcast, or of a file that was made from one. */
bool tl_marks_in_attributes(const json_t *attributes);
/* Whether the GRIB message, which starts at "GRIB", is a forecast of tlkit's. Reads only its headers. */
bool tl_marks_in_grib(const unsigned char *message, size_t size);
/* Whether the bytes are one or more such messages, and nothing else. */
bool tl_marks_in_all_grib(const unsigned char *file, size_t size);
