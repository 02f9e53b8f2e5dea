/* The option `adjust` of a combination. Declared in parts.h. */
#include "dataset/views/parts.h"

#include "base/date.h"
#include "base/lists.h"
#include "base/text.h"
#include "dataset/views/operations.h"

#include <stdlib.h>

enum { START = 1, END = 2, FREQUENCY = 4, SELECT = 8 };

static unsigned adjustments_of(tl_ctx *ctx, const json_t *adjust)
{
    static const struct {
        const char *word;
        unsigned flags;
    } words[] = {{"start", START},
                 {"end", END},
                 {"frequency", FREQUENCY},
                 {"select", SELECT},
                 {"variables", SELECT},
                 {"dates", START | END | FREQUENCY},
                 {"all", START | END | FREQUENCY | SELECT}};

    unsigned flags = 0;
    const json_t *list = tl_view_as_list(ctx, adjust);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *word = json_array_get(list, i);
        size_t w = 0;
        while (w < TL_COUNT(words) && !tl_json_has(word, words[w].word))
            w++;
        if (w < TL_COUNT(words))
            flags |= words[w].flags;
        else
            tl_fail_usage(ctx, "adjust has %.100s; give all, dates, variables, start, end or frequency",
                          tl_json_text(ctx, word, 0));
    }
    return flags;
}

/* Missing dates count too. */
static bool all_have_date(const tl_combination *c, int64_t time)
{
    for (size_t p = 0; p < c->count; p++) {
        const tl_dataset *part = &c->parts[p]->dataset;
        if (!bsearch(&time, part->dates, part->n_dates, sizeof time, tl_compare_times))
            return false;
    }
    return true;
}

static void adjust_period(tl_ctx *ctx, tl_combination *c, unsigned flags)
{
    const tl_dataset *first = &c->parts[0]->dataset;
    size_t begin = 0, end = first->n_dates;
    while (begin < end && !all_have_date(c, first->dates[begin]))
        begin++;
    while (begin < end && !all_have_date(c, first->dates[end - 1]))
        end--;
    if (!tl_require(ctx, begin < end, "the parts of %s have no date in common to adjust to, for %s, and %s",
                    c->key, tl_dataset_dates_text(ctx, first),
                    tl_dataset_dates_text(ctx, &c->parts[c->count - 1]->dataset)))
        return;

    const json_t *start = tl_json_own(ctx, json_string(tl_date_label(first->dates[begin]).text));
    const json_t *last = tl_json_own(ctx, json_string(tl_date_label(first->dates[end - 1]).text));
    for (size_t p = 0; p < c->count; p++)
        c->parts[p] =
            tl_view_between(ctx, c->parts[p], flags & START ? start : NULL, flags & END ? last : NULL);
}

static bool has_variable(const tl_dataset *dataset, const char *name)
{
    int field = tl_dataset_field(dataset, name);
    return field >= 0 && tl_equal(dataset->fields[field].name, name);
}

/* As in Anemoi, a part that loses variables is sorted, and the others keep their order. */
static void adjust_variables(tl_ctx *ctx, tl_combination *c)
{
    const tl_dataset *first = &c->parts[0]->dataset;
    json_t *common = tl_json_own(ctx, json_array());
    for (size_t f = 0; f < first->n_fields; f++) {
        size_t p = 1;
        while (p < c->count && has_variable(&c->parts[p]->dataset, first->fields[f].name))
            p++;
        if (p == c->count)
            json_array_append_new(common, json_string(first->fields[f].name));
    }
    tl_check(ctx, json_array_size(common) > 0,
             "the parts of %s have no variable in common to adjust to; give adjust: dates, or rename them",
             c->key);

    const json_t *sort = tl_json_own(ctx, json_string("sort"));
    for (size_t p = 0; tl_ok(ctx) && p < c->count; p++)
        if (c->parts[p]->dataset.n_fields > json_array_size(common))
            c->parts[p] = tl_view_reorder(ctx, tl_view_select(ctx, c->parts[p], common), sort);
}

static const tl_view *as_described(tl_ctx *ctx, const tl_view *view)
{
    tl_view *described = tl_view_copy(ctx, view);
    described->dataset.described = true;
    described->dataset.n_dates = 0;
    return described;
}

void tl_parts_adjust(tl_ctx *ctx, tl_combination *c)
{
    bool described = false;
    int64_t longest = 0;
    for (size_t p = 0; p < c->count; p++) {
        described |= c->parts[p]->dataset.described;
        longest = TL_MAX(longest, c->parts[p]->dataset.frequency);
    }
    for (size_t p = 0; described && p < c->count; p++)
        c->parts[p] = as_described(ctx, c->parts[p]);

    const json_t *adjust = json_object_get(c->options, "adjust");
    unsigned flags = adjust ? adjustments_of(ctx, adjust) : 0;
    if (flags & (START | END) && !described)
        adjust_period(ctx, c, flags);
    const json_t *frequency = tl_json_own(ctx, json_string(tl_duration_for_anemoi(ctx, longest)));
    for (size_t p = 0; flags & FREQUENCY && longest > 0 && tl_ok(ctx) && p < c->count; p++)
        c->parts[p] = tl_view_frequency(ctx, c->parts[p], frequency);
    if (flags & SELECT && tl_ok(ctx))
        adjust_variables(ctx, c);
}
