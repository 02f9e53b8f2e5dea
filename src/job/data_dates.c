#include "job/data_dates.h"

#include "base/text.h"
#include "dataset/definition_dates.h"
#include "dataset/definition_operations.h"

static tl_period selected_period(tl_ctx *ctx, const char *text)
{
    tl_selected_dates dates = TL_ALL_DATES;
    if (text && tl_ok(ctx))
        tl_definition_narrow_dates(ctx, &dates, tl_definition_parse(ctx, text));
    return dates.period;
}

/* NULL for a plain path, which has nothing to leave out. */
static const char *widened(tl_ctx *ctx, const char *text, unsigned without)
{
    if (!text || !tl_ok(ctx) || !tl_definition_is_inline(text))
        return NULL;
    return tl_definition_text(ctx, tl_definition_widen(ctx, tl_definition_parse(ctx, text), without));
}

/* The definition without the limits that keep the domain's splits from their dates, or NULL. */
static const char *widened_for_splits(tl_ctx *ctx, const char *text, const tl_recipe *recipe,
                                      const tl_domain_recipe *domains, size_t count)
{
    tl_period selected = selected_period(ctx, text);
    unsigned without = 0;
    for (const tl_domain_recipe *domain = domains; domain < domains + count; domain++) {
        const tl_period *train = domain->train ? domain->train : recipe->split.train;
        const tl_period *validate = domain->validate ? domain->validate : recipe->split.validate;
        const tl_period *needed[] = {validate, train && !tl_periods_overlap(*train, selected) ? train : NULL};
        for (size_t i = 0; i < TL_COUNT(needed); i++) {
            if (needed[i] && needed[i]->first < selected.first)
                without |= TL_WITHOUT_START;
            if (needed[i] && needed[i]->last > selected.last)
                without |= TL_WITHOUT_END;
        }
    }
    return without ? widened(ctx, text, without) : NULL;
}

void tl_data_dates_admit_splits(tl_ctx *ctx, tl_recipe *recipe)
{
    recipe->widened = widened_for_splits(ctx, recipe->global, recipe, recipe->domains, recipe->n_domains);
    for (tl_domain_recipe *domain = recipe->domains; domain < recipe->domains + recipe->n_domains; domain++)
        domain->widened = widened_for_splits(ctx, domain->dataset, recipe, domain, 1);
}

void tl_data_dates_admit_all(tl_ctx *ctx, tl_recipe *recipe)
{
    recipe->widened = widened(ctx, recipe->global, TL_WITHOUT_PERIOD | TL_WITHOUT_FREQUENCY);
    for (tl_domain_recipe *domain = recipe->domains; domain < recipe->domains + recipe->n_domains; domain++)
        domain->widened = widened(ctx, domain->dataset, TL_WITHOUT_PERIOD | TL_WITHOUT_FREQUENCY);
}

tl_period tl_data_dates_narrow(tl_ctx *ctx, const tl_recipe *recipe, const tl_domain_recipe *domain,
                               tl_period period)
{
    const char *const texts[] = {recipe->global, domain->dataset};
    for (size_t i = 0; i < TL_COUNT(texts); i++) {
        tl_period selected = selected_period(ctx, texts[i]);
        if (tl_periods_overlap(period, selected))
            period = (tl_period){TL_MAX(period.first, selected.first), TL_MIN(period.last, selected.last)};
    }
    return period;
}
