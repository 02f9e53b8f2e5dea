#include "stations/sites.h"

#include "base/json.h"
#include "base/text.h"
#include "stations/lines.h"
#include "stations/parameters.h"

#include <math.h>
#include <stdlib.h>

/* What tells one site from another, apart from its elevation. */
typedef struct {
    char *name; /* as the file has it */
    uint64_t hash;
    int32_t latitude, longitude; /* thousandths of a degree */
} key;

struct tl_site_index {
    key *keys; /* [site] */
    size_t key_capacity, site_capacity;
    int32_t *slots; /* a hash table of one more than a site's index, with 0 where it is free */
    size_t n_slots; /* a power of two */
    json_t *latest; /* of each name, the index of its latest site */
};

static void release(void *object)
{
    tl_sites *sites = object;
    for (size_t s = 0; s < sites->count; s++) {
        free((void *)sites->items[s].name);
        free(sites->index->keys[s].name);
    }
    free(sites->items);
    free(sites->index->keys);
    free(sites->index->slots);
}

tl_sites *tl_sites_new(tl_ctx *ctx)
{
    enum { FIRST_SLOTS = 64 };
    tl_sites *sites = TL_NEW(ctx, tl_sites, 1);
    sites->index = TL_NEW(ctx, tl_site_index, 1);
    *sites->index = (tl_site_index){.slots = tl_calloc(FIRST_SLOTS, sizeof(int32_t)),
                                    .n_slots = FIRST_SLOTS,
                                    .latest = tl_json_own(ctx, json_object())};
    return tl_own(ctx, sites, release);
}

static const char *without_zeros(const char *name)
{
    while (*name == '0')
        name++;
    return name;
}

static key key_of(tl_station_site site)
{
    const uint64_t prime = 0x100000001b3;
    key k = {.name = (char *)without_zeros(site.name),
             .latitude = (int32_t)((site.latitude + 90) * 1000 + 0.5),
             .longitude = (int32_t)((site.longitude + 360) * 1000 + 0.5) % 360000};
    k.hash = (uint64_t)k.latitude << 20 ^ (uint64_t)k.longitude;
    for (const char *c = k.name; *c; c++)
        k.hash = (k.hash ^ (unsigned char)*c) * prime;
    k.hash = k.hash * 0x9e3779b97f4a7c15 >> 32;
    return k;
}

static void enter(tl_site_index *index, size_t site)
{
    size_t slot = index->keys[site].hash;
    while (index->slots[slot & (index->n_slots - 1)])
        slot++;
    index->slots[slot & (index->n_slots - 1)] = (int32_t)site + 1;
}

static char *copy_of(const char *text)
{
    size_t size = strlen(text) + 1;
    return memcpy(tl_calloc(size, 1), text, size);
}

static int32_t append(tl_ctx *ctx, tl_sites *sites, tl_station_site site, key k)
{
    tl_check(ctx, strlen(site.name) <= TL_LONGEST_SITE_NAME, "the name %.40s... has over %d bytes", site.name,
             TL_LONGEST_SITE_NAME);
    if (!tl_require(ctx, sites->count < TL_MOST_SITES,
                    "there are over %d places; leave out ships and other stations that move", TL_MOST_SITES))
        return -1;

    tl_site_index *index = sites->index;
    size_t added = sites->count++;
    sites->items = tl_grow(sites->items, &index->site_capacity, sites->count, sizeof *sites->items);
    index->keys = tl_grow(index->keys, &index->key_capacity, sites->count, sizeof *index->keys);
    json_object_set_new_nocheck(index->latest, k.name, json_integer((json_int_t)added));

    tl_scope scope = tl_scope_open(ctx);
    site.name = copy_of(*site.name ? tl_lines_utf8(ctx, site.name)
                                   : tl_format(ctx, "%g/%g", site.latitude, site.longitude));
    tl_scope_close(ctx, scope);
    k.name = copy_of(k.name);
    sites->items[added] = site;
    index->keys[added] = k;

    if (4 * sites->count > index->n_slots) {
        free(index->slots);
        index->n_slots *= 2;
        index->slots = tl_calloc(index->n_slots, sizeof *index->slots);
        for (size_t s = 0; s < added; s++)
            enter(index, s);
    }
    enter(index, added);
    return (int32_t)added;
}

static bool is_absent(double degrees)
{
    return isnan(degrees) || tl_is_missing_code((float)fmin(fabs(degrees), 1e30));
}

int32_t tl_sites_add(tl_ctx *ctx, tl_sites *sites, tl_station_site site)
{
    tl_site_index *index = sites->index;
    bool bad_latitude = !(fabs(site.latitude) <= 90), bad_longitude = !(fabs(site.longitude) <= 360);
    if (bad_latitude || bad_longitude) {
        tl_check(ctx, is_absent(bad_latitude ? site.latitude : site.longitude),
                 "a station has the latitude %g and the longitude %g, which is no place; give degrees",
                 site.latitude, site.longitude);
        const json_t *latest = *site.name ? json_object_get(index->latest, without_zeros(site.name)) : NULL;
        return latest && tl_ok(ctx) ? (int32_t)json_integer_value(latest) : -1;
    }
    bool is_on_earth = site.elevation > -450 && site.elevation < 8900;
    if (!is_on_earth || site.elevation == -99 || (float)site.elevation == -99.9F)
        site.elevation = NAN;

    key k = key_of(site);
    for (size_t slot = k.hash; index->slots[slot & (index->n_slots - 1)]; slot++) {
        int32_t s = index->slots[slot & (index->n_slots - 1)] - 1;
        const key *known = &index->keys[s];
        double *elevation = &sites->items[s].elevation;
        if (known->hash != k.hash || known->latitude != k.latitude || known->longitude != k.longitude ||
            fabs(*elevation - site.elevation) > 1 || !tl_equal(known->name, k.name))
            continue;
        if (isnan(*elevation))
            *elevation = site.elevation;
        return s;
    }
    return append(ctx, sites, site, k);
}
