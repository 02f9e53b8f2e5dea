/* heading.h: what the heading of a column says, such as "Air temperature (°C)", "tp_6h" or "time (UTC+1)". */
#pragma once
#include "base/json.h"
#include "dataset/variable.h"
#include "stations/parameters.h"
#include "stations/times.h"

/* The columns from TL_COLUMN_TIME to TL_COLUMN_ZONE together give a report's time. */
typedef enum {
    TL_COLUMN_STATION,
    TL_COLUMN_LATITUDE,
    TL_COLUMN_LONGITUDE,
    TL_COLUMN_ELEVATION,
    TL_COLUMN_TIME,
    TL_COLUMN_DATE,
    TL_COLUMN_YEAR,
    TL_COLUMN_MONTH,
    TL_COLUMN_DAY,
    TL_COLUMN_HOUR,
    TL_COLUMN_MINUTE,
    TL_COLUMN_ZONE,
    TL_COLUMN_VARIABLE,
    TL_COLUMN_UNUSED
} tl_column_role;

typedef struct {
    const char *text; /* as the file has it */
    tl_column_role role;
    int rank; /* of several columns in one role, that of the lowest rank serves */
    /* Why the column cannot be used as it is headed, with the remedy; or NULL. */
    const char *fault;

    /* Of a variable or of the elevation; "" if they are not stated. */
    const char *units;

    /* Of a variable. */
    const tl_variable *variable;           /* one of those that are wanted */
    const tl_station_parameter *parameter; /* NULL unless it is one of the usual ones */
    bool has_short_name;                   /* the heading is ECMWF's name, which suggests its units */
    int64_t period;                        /* seconds, or 0 if it is not stated */

    /* Of a time. */
    tl_date_order order;
    tl_table_time stated; /* any zone, and any time of day for dates without one */
} tl_heading;

/* How headings are to be read. */
typedef struct {
    const tl_variable *wanted; /* [n_wanted]: names, and the units and periods of unusual variables */
    int n_wanted;
    json_t *replacements; /* from a heading in lower case to the one that takes its place */
    json_t *unmatched;    /* those of the replacements that no file has needed yet */
} tl_heading_rules;

/* `columns` is the option --columns as typed, or NULL. */
tl_heading_rules tl_heading_rules_new(tl_ctx *ctx, const tl_variable *wanted, int n_wanted,
                                      const char *columns);
/* Reads the heading that the user has put in the place of `text`, or else `meaning`. That is the text itself,
 * or what a file format says of the column, spelled as a heading. */
tl_heading tl_heading_read(tl_ctx *ctx, const tl_heading_rules *rules, const char *text, const char *meaning);
/* Whether the heading is of a variable whose values cover a period. */
bool tl_heading_has_period(const tl_heading *heading);
/* An option that gives the column another heading, to be typed as it stands: --columns 'wind=10si (m/s)'. */
const char *tl_heading_option(tl_ctx *ctx, const tl_heading *heading, const char *replacement);
/* Sets the column that serves in each role, or -1. Fails if two have the same claim, or if it has a fault. */
void tl_heading_choose(tl_ctx *ctx, const tl_heading *headings, int count, int of_role[TL_COLUMN_VARIABLE]);
/* The factor that turns the numbers in a column of elevations into metres. */
double tl_heading_metres(tl_ctx *ctx, const tl_heading *heading);
