/* tables.h: the tables of the producers' habits. Those in producers/ are built in, and the environment
 * variable TL_PRODUCERS names a site's own. docs/producers/README.md describes their format. */
#pragma once
#include "base/json.h"
#include "formats/short_names.h"

/* The period of a sum whose file gives none is a number of seconds, 0 if it is unknown, or one of these. */
enum { TL_SINCE_START = -1, TL_SINCE_MIDNIGHT = -2 };

typedef enum { TL_AXES_AS_STATED, TL_AXES_OF_GRID, TL_AXES_OF_EARTH } tl_vector_axes;

/* What tables say of a field. A member that is zero or NULL says nothing. */
typedef struct {
    const char *parameter, *units;
    const tl_level *level;
    const tl_process *process; /* of a field whose file does not name one */
    int64_t period;
    tl_vector_axes axes;
    tl_saturation saturation;
    const char *height_axis; /* the dimension that counts metres above the ground */
    int centre;              /* whose definitions in ecCodes name the GRIB parameter */
} tl_habit;

/* A condition is a list of alternatives. Each is an object from keys to lists of patterns. */
typedef struct {
    const json_t *when, *unless; /* conditions; either may be NULL */
    const json_t *rename;        /* an object from parameters in lower case to new ones, or NULL */
    tl_habit habit;
} tl_producer_rule;

typedef struct {
    const char *name;   /* of its file, without the ending */
    const json_t *when; /* the condition of all its rules, or NULL */
    tl_producer_rule *rules;
    size_t n_rules;
    const json_t *spellings, *standard_names; /* objects from names in lower case to parameters, or NULL */
    const json_t *sums; /* a list of objects with a name, parts and optional ones; may be NULL */
    bool of_site;
} tl_producer_table;

typedef struct {
    tl_producer_table *items; /* the built-in ones by name, and then the site's */
    size_t count;
    unsigned long site_crc; /* of the texts of the site's tables; 0 without any */
} tl_producer_tables;

tl_producer_tables tl_producer_tables_load(tl_ctx *ctx);
/* Reads and checks the text of one table. */
tl_producer_table tl_producer_table_parse(tl_ctx *ctx, const char *name, const char *text, size_t size);
