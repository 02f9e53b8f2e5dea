/* sevir_catalog.h: SEVIR's CATALOG.csv, which has the times of its events. */
#pragma once
#include "base/json.h"

typedef struct {
    const char *path;
    json_t *entries; /* [id, first time], under "file/index" and under the id */
} tl_sevir_catalog;

/* The path of the catalogue: beside the file or in one of the four folders above, in any letter case; or
 * NULL. */
const char *tl_sevir_catalog_find(tl_ctx *ctx, const char *file);
/* Overwrites the text. `path` is for messages. */
tl_sevir_catalog tl_sevir_catalog_parse(tl_ctx *ctx, const char *path, char *text);
/* The id of a row of a file, and its first time; NULL if it is not listed. `id` is the file's
 * own, or NULL. */
const char *tl_sevir_catalog_event(tl_ctx *ctx, const tl_sevir_catalog *catalogue, const char *file,
                                   size_t row, const char *id, int64_t *start);
