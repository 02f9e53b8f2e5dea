/* Which records make up a value over a period. Declared in catalog.h. */
#include "catalog/catalog.h"

size_t tl_series_find(const tl_field_series *series, int64_t time, int member)
{
    size_t low = 0, high = series->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const tl_listing *r = &series->records[middle];
        if (r->time < time || (r->time == time && r->member < member))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

typedef struct {
    const tl_field_series *series;
    int member;
    int64_t period, least_lead;
    tl_term *terms;
    int tries; /* left, since the ways of tiling a period can be very many */
} search;

/* The record at this index, if it is one of that time. */
static const tl_listing *record_at(const search *s, size_t index, int64_t time)
{
    const tl_listing *r = index < s->series->count ? &s->series->records[index] : NULL;
    return r && r->time == time && r->member == s->member ? r : NULL;
}

/* The record of the same forecast whose period has the same start, and ends `by` seconds before. */
static const tl_listing *shorter(const search *s, const tl_listing *whole, int64_t by)
{
    const tl_listing *r;
    for (size_t i = tl_series_find(s->series, whole->time - by, s->member);
         (r = record_at(s, i, whole->time - by)); i++)
        if (r->span == whole->span - by && (whole->lead == 0 || r->lead == whole->lead - by))
            return r;
    return NULL;
}

static tl_term term(const search *s, const tl_listing *r, double sign)
{
    return (tl_term){r, s->series->identity.process == TL_MEAN ? sign * r->span / (double)s->period : sign};
}

/* Adds terms for the `left` seconds before `time`. Returns the number of all terms, or 0. */
static size_t cover(search *s, int64_t time, int64_t left, size_t count)
{
    tl_process process = s->series->identity.process;
    size_t first = tl_series_find(s->series, time, s->member);
    const tl_listing *r;
    for (size_t i = first; count < TL_MAX_TERMS && (r = record_at(s, i, time)); i++) {
        if (r->span == left && r->lead >= s->least_lead) {
            s->terms[count] = term(s, r, 1);
            return count + 1;
        }
    }
    for (size_t i = first; count + 2 <= TL_MAX_TERMS && (r = record_at(s, i, time)) && s->tries-- > 0; i++) {
        if (r->span == 0 || r->lead < s->least_lead || process == TL_OTHER_PROCESS)
            continue;
        s->terms[count] = term(s, r, 1);
        const tl_listing *before = r->span > left && process <= TL_MEAN ? shorter(s, r, left) : NULL;
        if (before) {
            s->terms[count + 1] = term(s, before, -1);
            return count + 2;
        }
        size_t all = r->span < left ? cover(s, time - r->span, left - r->span, count + 1) : 0;
        if (all > 0)
            return all;
    }
    return 0;
}

size_t tl_series_terms(const tl_field_series *series, int64_t time, int member, int64_t period,
                       int64_t least_lead, tl_term terms[TL_MAX_TERMS])
{
    search s = {series, member, period, least_lead, terms, 16 * TL_MAX_TERMS};
    if (period > 0)
        return cover(&s, time, period, 0);
    const tl_listing *r;
    for (size_t i = tl_series_find(series, time, member); (r = record_at(&s, i, time)); i++) {
        if (r->lead >= least_lead) {
            terms[0] = (tl_term){r, 1};
            return 1;
        }
    }
    return 0;
}
