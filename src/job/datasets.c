#include "job/datasets.h"

#include "base/text.h"
#include "loader/data_overrides.h"

const tl_dataset *tl_datasets_open_global(tl_ctx *ctx, const tl_recipe *recipe)
{
    return tl_data_overrides_open(ctx, recipe->widened ? recipe->widened : recipe->global,
                                  (tl_data_overrides){.key = "data.units", .units = recipe->data.units});
}

const tl_dataset *tl_datasets_open_regional(tl_ctx *ctx, const tl_domain_recipe *domain)
{
    const char *key = tl_format(ctx, "domains.%s.units", domain->name);
    return tl_data_overrides_open(
        ctx, domain->widened ? domain->widened : domain->dataset,
        (tl_data_overrides){.key = key, .units = domain->units, .period = domain->accumulated_over});
}

tl_variable_map_rules tl_variable_map_rules_of(const tl_recipe *recipe, const tl_domain_recipe *domain)
{
    return (tl_variable_map_rules){.unstated_period = recipe->data.accumulated_over,
                                   .may_lack = domain->may_lack,
                                   .any_statistics = !recipe->data.check_statistics,
                                   .domain = domain->name};
}

tl_data_policy tl_datasets_policy(const tl_recipe *recipe)
{
    tl_data_policy policy = {.nan_inputs = TL_SKIP_NAN,
                             .any_values = !recipe->data.check_dates,
                             .max_damaged = recipe->data.max_damaged,
                             .min_coverage = recipe->data.min_coverage};
    if (tl_equal(recipe->data.missing_inputs, "mean"))
        policy.nan_inputs = TL_FILL_NAN;
    if (tl_equal(recipe->data.missing_inputs, "error"))
        policy.nan_inputs = TL_REFUSE_NAN;
    return policy;
}
