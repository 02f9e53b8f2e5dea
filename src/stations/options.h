/* options.h: the options that bear on stations, which tl-verify and tl-forecast share. */
#pragma once

/* They are as they were typed, and NULL where they were not given. */
typedef struct {
    const char *columns, *interpolation, *lapse_rate;
} tl_station_options;

/* Their rows in a command's table. */
#define TL_COLUMNS_OPTION                                                                                    \
    {"columns", "LIST", "read the stations' columns as if they had these headings: 'FF=10si (knots)'"}
#define TL_INTERPOLATION_OPTION                                                                              \
    {"interpolation", "NAME", "take fields to stations by bilinear (the default), nearest or nearest-land"}
#define TL_LAPSE_RATE_OPTION                                                                                 \
    {"lapse-rate", "K", "correct temperatures to the stations' heights by so many K per km (default 6.5)"}
