#include "catalog/namesakes.h"

#include <stdlib.h>

/* Former names. They follow from the former names of all series, as they did before there were tables. */

/* Returns an object that has, for each former name, its only detail, or null if it has several. */
static const json_t *former_details(tl_ctx *ctx, const tl_catalog *catalog)
{
    json_t *details = tl_json_own(ctx, json_object());
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        const json_t *known = json_object_get(details, s->former_name);
        bool differs = known && !tl_json_has(known, s->former_detail);
        json_object_set_new(details, s->former_name, differs ? json_null() : json_string(s->former_detail));
    }
    return details;
}

static void list_former_names(tl_ctx *ctx, tl_catalog *catalog)
{
    const json_t *details = former_details(ctx, catalog);
    for (tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        bool shared = json_is_null(json_object_get(details, s->former_name));
        const char *name = shared && *s->former_detail
                               ? tl_format(ctx, "%s_%s", s->former_name, s->former_detail)
                               : s->former_name;
        s->former_names = tl_json_own(&catalog->own, json_pack("[s]", name));
    }
}

/* Keeps those that differ from the present name, and that no model could mistake for another variable. */
static void prune_former_names(tl_field_series *series)
{
    for (size_t i = json_array_size(series->former_names); i > 0; i--) {
        const char *name = json_string_value(json_array_get(series->former_names, i - 1));
        if (tl_equal(name, series->name) || tl_series_would_mislead(series, name))
            json_array_remove(series->former_names, i - 1);
    }
}

/* Rivals, which have the same name and detail */

/* Whether both have a field for one time and member. A field without a time stands for any. */
static bool overlap(const tl_field_series *a, const tl_field_series *b)
{
    if (a->records->time == TL_TIMELESS || b->records->time == TL_TIMELESS)
        return true;
    for (const tl_field_record *r = b->records; r < b->records + b->count; r++) {
        size_t at = tl_series_find(a, r->time, r->member);
        if (at < a->count && a->records[at].time == r->time && a->records[at].member == r->member)
            return true;
    }
    return false;
}

/* Series share their origins, so records that need another conversion get origins of their own. */
static void convert_records(tl_ctx *ctx, tl_catalog *catalog, tl_field_series *series, tl_conversion to)
{
    int32_t *copies = TL_NEW(ctx, int32_t, catalog->n_origins); /* [origin]: its copy, or 0 */
    for (tl_field_record *r = series->records; r < series->records + series->count; r++) {
        if (copies[r->origin] == 0) {
            tl_origin origin = catalog->origins[r->origin];
            origin.conversion = (tl_conversion){.scale = origin.conversion.scale * to.scale,
                                                .offset = origin.conversion.offset * to.scale + to.offset};
            copies[r->origin] = tl_index_append_origin(catalog, origin);
        }
        r->origin = copies[r->origin];
    }
}

/* Moves all records of `other` to `kept`. Returns false if the two cannot be one series. */
static bool merge(tl_ctx *ctx, tl_catalog *catalog, tl_field_series *kept, tl_field_series *other)
{
    tl_conversion to;
    if (overlap(kept, other) || kept->identity.saturation != other->identity.saturation ||
        !tl_units_convert(ctx, other->identity.units, kept->identity.units, kept->name, &to))
        return false;
    if (tl_converts(to))
        convert_records(ctx, catalog, other, to);

    kept->records =
        tl_grow(kept->records, &kept->capacity, kept->count + other->count, sizeof *kept->records);
    memcpy(kept->records + kept->count, other->records, other->count * sizeof *other->records);
    kept->count += other->count;
    tl_series_sort(kept);

    kept->identity.unstated |= other->identity.unstated;
    if (!kept->identity.problem)
        kept->identity.problem = other->identity.problem;
    json_array_extend(kept->former_names, other->former_names);
    for (size_t i = 0; i < json_array_size(other->aliases); i++)
        tl_series_add_alias(kept, json_string_value(json_array_get(other->aliases, i)));

    free(other->records);
    other->records = NULL;
    other->count = 0;
    return true;
}

static void give_way(tl_ctx *ctx, tl_field_series *series)
{
    if (!tl_equal(series->name, series->former_name))
        tl_note(ctx, "named       %s as it is, since another field of the files is %s", series->former_name,
                series->name);
    series->name = series->former_name;
    series->detail = series->former_detail;
    series->identity.parameter = series->identity.former.parameter;
    series->identity.level = series->identity.former.level;
    series->identity.former.parameter = NULL;
}

/* A series that no table has renamed comes first. The order of the files makes no difference. */
static int by_claim(const void *one, const void *other)
{
    const tl_field_series *a = *(tl_field_series *const *)one, *b = *(tl_field_series *const *)other;
    bool a_renamed = a->identity.former.parameter, b_renamed = b->identity.former.parameter;
    if (a_renamed != b_renamed)
        return TL_COMPARE(a_renamed, b_renamed);
    int order = strcmp(a->former_name, b->former_name);
    return order != 0 ? order : strcmp(a->former_detail, b->former_detail);
}

static void settle_rivals(tl_ctx *ctx, tl_catalog *catalog)
{
    tl_field_series **claims = TL_NEW(ctx, tl_field_series *, catalog->n_series);
    for (size_t s = 0; s < catalog->n_series; s++)
        claims[s] = &catalog->series[s];
    qsort((void *)claims, catalog->n_series, sizeof(tl_field_series *), by_claim);

    json_t *holders = tl_json_own(ctx, json_object()); /* from names with details to indices of claims */
    for (size_t c = 0; c < catalog->n_series; c++) {
        const char *key = tl_format(ctx, "%s/%s", claims[c]->name, claims[c]->detail);
        const json_t *holder = json_object_get(holders, key);
        if (!holder)
            json_object_set_new(holders, key, json_integer((json_int_t)c));
        else if (!merge(ctx, catalog, claims[json_integer_value(holder)], claims[c]))
            give_way(ctx, claims[c]);
    }

    size_t kept = 0;
    for (size_t s = 0; s < catalog->n_series; s++)
        if (catalog->series[s].count > 0)
            catalog->series[kept++] = catalog->series[s];
    catalog->n_series = kept;
}

static void add_details(tl_ctx *ctx, tl_catalog *catalog)
{
    json_t *shared = tl_json_own(ctx, json_object()); /* for each name, whether several series have it */
    tl_field_series *end = catalog->series + catalog->n_series;
    for (const tl_field_series *s = catalog->series; s < end; s++)
        json_object_set_new(shared, s->name, json_boolean(json_object_get(shared, s->name)));

    for (tl_field_series *s = catalog->series; s < end; s++) {
        const char *name = s->name;
        if (*s->detail && json_is_true(json_object_get(shared, name)))
            s->name = tl_format(&catalog->own, "%s_%s", name, s->detail);
        tl_series_add_alias(s, name);
    }
}

void tl_namesakes_settle(tl_ctx *ctx, tl_catalog *catalog)
{
    tl_scope scope = tl_scope_open(ctx);
    list_former_names(ctx, catalog);
    settle_rivals(ctx, catalog);
    add_details(ctx, catalog);
    for (size_t s = 0; s < catalog->n_series; s++)
        prune_former_names(&catalog->series[s]);
    tl_scope_close(ctx, scope);
}
