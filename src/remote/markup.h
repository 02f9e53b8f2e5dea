/* markup.h: the names in a listing of S3, which is XML, and in a web server's index of a folder, which is
 * HTML. */
#pragma once
#include "remote/version.h"

typedef struct {
    const char *name; /* after the folder and its slash, and without a slash of its own at the end */
    bool is_folder;
    tl_version version; /* TL_UNASKED unless the listing gives it */
} tl_listed;

typedef struct {
    tl_listed *items;
    size_t count, capacity;
    bool is_forbidden; /* that is why listing has failed */
} tl_listing;

/* Appends the keys and prefixes of one page of ListObjectsV2, which start with `prefix`. Returns the token of
 * the next page, "" after the last, or NULL, and appends nothing, if the text is no whole listing. */
const char *tl_markup_read_bucket(tl_ctx *ctx, const char *xml, const char *prefix, tl_listing *listing);
/* Appends what the page links to directly within the folder, whose path on the server ends in a slash. */
void tl_markup_read_index(tl_ctx *ctx, const char *html, const char *folder, tl_listing *listing);
