#include "job/datasets.h"

#include "base/text.h"
#include "loader/stated_dataset.h"

const tl_dataset *tl_open_global(tl_ctx *ctx, const tl_recipe *recipe)
{
    return tl_dataset_open_stated(ctx, recipe->global,
                                  (tl_statement){"data.units", .units = recipe->data.units});
}

const tl_dataset *tl_open_regional(tl_ctx *ctx, const tl_domain_recipe *domain)
{
    const char *key = tl_format(ctx, "domains.%s.units", domain->name);
    return tl_dataset_open_stated(ctx, domain->dataset,
                                  (tl_statement){key, domain->units, domain->accumulated_over});
}

tl_variable_map_rules tl_variable_map_rules_of(const tl_recipe *recipe, const tl_domain_recipe *domain)
{
    return (tl_variable_map_rules){.unstated_period = recipe->data.accumulated_over,
                                   .may_lack = domain->may_lack,
                                   .any_statistics = !recipe->data.check_statistics,
                                   .domain = domain->name};
}

tl_data_policy tl_policy_of(const tl_recipe *recipe)
{
    const char *missing = recipe->data.missing_inputs;
    tl_nan_inputs nan_inputs = tl_equal(missing, "mean")    ? TL_FILL_NAN
                               : tl_equal(missing, "error") ? TL_REFUSE_NAN
                                                            : TL_SKIP_NAN;
    return (tl_data_policy){nan_inputs, !recipe->data.check_dates, recipe->data.max_damaged,
                            recipe->data.min_coverage};
}
