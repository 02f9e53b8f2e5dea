/* stages.h: the plan of a job of several stages, whatever it trains. */
#pragma once
#include "base/json.h"

/* Returns the report on one run, or NULL after an error. It is called for the stages in their order. */
typedef json_t *tl_run_planner(tl_ctx *ctx, const json_t *settings, void *payload);

/* The report on the stage that needs most memory, with all of them under "stages"; or that on the only run.
 */
json_t *tl_plan_stages(tl_ctx *ctx, const json_t *settings, tl_run_planner *plan_run, void *payload);

static inline json_int_t tl_plan_leanest_bytes(const json_t *report)
{
    return json_integer_value(tl_json_at(report, "leanest.peak_bytes"));
}
