#include "dataset/definition_dates.h"

#include "base/text.h"
#include "dataset/definition_operations.h"

/* Anemoi also writes years, months and days as numbers, such as 202012. */
static bool parse_date(tl_ctx *ctx, const json_t *value, tl_period *date)
{
    const char *text = tl_definition_text(ctx, value);
    bool is_month = strlen(text) == 6 && strspn(text, "0123456789") == 6;
    return tl_date_parse(is_month ? tl_format(ctx, "%.4s-%s", text, text + 4) : text, date);
}

void tl_selected_dates_narrow(tl_ctx *ctx, tl_selected_dates *dates, const json_t *start, const json_t *end)
{
    tl_period date;
    if (start && parse_date(ctx, start, &date))
        dates->period.first = TL_MAX(dates->period.first, date.first);
    else
        dates->loose_first |= start != NULL;

    if (end && parse_date(ctx, end, &date))
        dates->period.last = TL_MIN(dates->period.last, date.last);
    else
        dates->loose_last |= end != NULL;
}

/* The members follow each other, so the dates reach from the first of any to the last of any. */
static void narrow_to_any(tl_ctx *ctx, tl_selected_dates *dates, const json_t *members)
{
    tl_period hull = {INT64_MAX, INT64_MIN};
    for (size_t m = 0; m < json_array_size(members); m++) {
        tl_selected_dates own = *dates;
        tl_definition_narrow_dates(ctx, &own, json_array_get(members, m));
        hull = (tl_period){TL_MIN(hull.first, own.period.first), TL_MAX(hull.last, own.period.last)};
        dates->loose_first |= own.loose_first;
        dates->loose_last |= own.loose_last;
    }
    if (hull.first <= hull.last)
        dates->period = hull;
}

static bool shares_dates(tl_members_of members)
{
    return tl_among(members.key, "join cutout grids ensemble");
}

void tl_definition_narrow_dates(tl_ctx *ctx, tl_selected_dates *dates, const json_t *definition)
{
    tl_selected_dates_narrow(ctx, dates, tl_json_at(definition, "start"), tl_json_at(definition, "end"));
    tl_members_of members = tl_definition_members(ctx, definition);
    if (!shares_dates(members)) {
        narrow_to_any(ctx, dates, members.list);
        return;
    }
    for (size_t m = 0; m < json_array_size(members.list); m++)
        tl_definition_narrow_dates(ctx, dates, json_array_get(members.list, m));
}

int64_t tl_definition_frequency(tl_ctx *ctx, const json_t *definition)
{
    const json_t *own = tl_json_at(definition, "frequency");
    int64_t longest = own ? tl_duration_parse(tl_definition_text(ctx, own)) : 0;

    const json_t *members = tl_definition_members(ctx, definition).list;
    for (size_t m = 0; m < json_array_size(members); m++) {
        int64_t inner = tl_definition_frequency(ctx, json_array_get(members, m));
        longest = TL_MAX(longest, inner);
    }
    return longest;
}

/* Members that have lost their limits may have different dates, of which the mapping then takes the common
 * ones. */
static void adjust_dates(json_t *mapping, unsigned without)
{
    json_t *before = tl_json_at(mapping, "adjust");
    if (tl_json_has(before, "all") || tl_json_has(before, "dates"))
        return;

    json_t *adjust = json_is_array(before) ? json_copy(before) : json_pack("[O*]", before);
    const char *const words[] = {"start", "end", without & TL_WITHOUT_FREQUENCY ? "frequency" : NULL};
    for (size_t w = 0; w < TL_COUNT(words); w++)
        if (words[w] && !tl_json_has(adjust, words[w]) && !tl_json_at(mapping, words[w]))
            json_array_append_new(adjust, json_string(words[w]));
    json_object_set_new(mapping, "adjust", adjust);
}

/* Which limits one of the members may lose. */
static unsigned free_limits(tl_members_of members, size_t member)
{
    size_t count = json_array_size(members.list);
    if (count == 1 || shares_dates(members))
        return ~0U;
    if (!tl_equal(members.key, "concat"))
        return 0;
    return (member == 0 ? TL_WITHOUT_START : 0) | (member + 1 == count ? TL_WITHOUT_END : 0);
}

static bool remove_limit(json_t *mapping, const char *key)
{
    bool was_set = tl_json_at(mapping, key) != NULL;
    json_object_del(mapping, key);
    return was_set;
}

/* Returns whether there was any such limit. */
static bool remove_limits(tl_ctx *ctx, json_t *definition, unsigned without)
{
    bool of_own = false, of_members = false;
    if (without & TL_WITHOUT_START)
        of_own |= remove_limit(definition, "start");
    if (without & TL_WITHOUT_END)
        of_own |= remove_limit(definition, "end");
    if (without & TL_WITHOUT_FREQUENCY)
        of_own |= remove_limit(definition, "frequency");

    tl_members_of members = tl_definition_members(ctx, definition);
    for (size_t m = 0; m < json_array_size(members.list); m++)
        of_members |= remove_limits(ctx, json_array_get(members.list, m), without & free_limits(members, m));
    if (of_members && shares_dates(members))
        adjust_dates(definition, without);
    return of_own || of_members;
}

json_t *tl_definition_widen(tl_ctx *ctx, const json_t *definition, unsigned without)
{
    json_t *copy = tl_json_own(ctx, json_deep_copy(definition));
    remove_limits(ctx, copy, without);
    return copy;
}
