/* sites.h: the places of stations. A station that moves has a site for each of its places. */
#pragma once
#include "base/ctx.h"

enum { TL_MOST_SITES = 200000, TL_LONGEST_SITE_NAME = 1000 };

typedef struct {
    const char *name;           /* UTF-8 */
    double latitude, longitude; /* degrees */
    double elevation;           /* metres, or NaN if it is unknown */
} tl_station_site;

typedef struct tl_site_index tl_site_index;

typedef struct {
    tl_station_site *items;
    size_t count;
    tl_site_index *index;
} tl_sites;

/* The sites live as long as the current scope, in whichever scope they are added. */
tl_sites *tl_sites_new(tl_ctx *ctx);
/* Returns the index of the site, which is added unless one has the same name, the same place to three
 * decimals and the same elevation to a metre. Zeros before a name do not count, and a name that is not UTF-8
 * is taken for Windows-1252. A site without a place is the latest one of its name. Returns -1 if there is
 * none, and after an error. */
int32_t tl_sites_add(tl_ctx *ctx, tl_sites *sites, tl_station_site site);
