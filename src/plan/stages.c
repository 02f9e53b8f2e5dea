#include "plan/stages.h"

#include "recipe/overrides.h"

json_t *tl_plan_stages(tl_ctx *ctx, const json_t *settings, tl_run_planner *plan_run, void *payload)
{
    const json_t *names = tl_overrides_stage_names(ctx, settings);
    if (!tl_ok(ctx))
        return NULL;
    if (json_array_size(names) == 0)
        return plan_run(ctx, settings, payload);

    json_t *stages = tl_json_own(ctx, json_object()), *largest = NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *stage = json_string_value(json_array_get(names, i));
        tl_scope scope = tl_scope_labelled(ctx, tl_format(ctx, "stage %s", stage));
        json_t *report = plan_run(ctx, tl_overrides_of_stage(ctx, settings, stage), payload);
        tl_scope_merge(ctx, scope);
        if (!report)
            return NULL;
        json_object_set_nocheck(stages, stage, report);
        if (tl_plan_leanest_bytes(report) > tl_plan_leanest_bytes(largest))
            largest = report;
    }

    json_t *whole = tl_json_own(ctx, json_copy(largest));
    json_object_set(whole, "stages", stages);
    return whole;
}
