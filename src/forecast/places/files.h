/* files.h: the files of forecasts at places: their format, their names, and when each is begun and ended. */
#pragma once
#include "forecast/places/table.h"
#include "formats/overwrite.h"

/* By the ending of the path. Fails for one that names no such format. */
const tl_place_format *tl_place_format_of(tl_ctx *ctx, const char *path);

typedef struct {
    const tl_place_format *format;
    const tl_place_table *table;
    const char *pattern; /* --output */
    tl_samples starts;
    bool has_several_starts;

    /* These are private. */
    tl_place_file *open; /* [variable], of which most formats have only the first */
    tl_scope scope;      /* owns those */
} tl_place_files;

/* Returns the list of their paths. Fails unless all may be
 * written. */
json_t *tl_place_files_check(tl_ctx *ctx, const tl_place_files *files, tl_overwrite *overwrite);
/* Writes the table's values, which are those of the start with this index. The calls go through the starts in
 * order, and in one scope. */
void tl_place_files_add(tl_ctx *ctx, tl_place_files *files, size_t start);
