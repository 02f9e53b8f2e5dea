#include "track/links.h"

static const char *id_of(const json_t *run)
{
    return tl_json_string(run, "info.run_id", "");
}

/* A fork starts from one step of its parent. If a rewind has since abandoned that step, its parent on the
 * server is the former run that has it; otherwise it is `current`. */
static const char *origin_of_fork(const json_t *former_runs, int64_t step, int64_t start_time,
                                  const char *current)
{
    const char *origin = current;
    int64_t earliest = INT64_MAX;
    for (size_t i = 0; i < json_array_size(former_runs); i++) {
        const json_t *run = json_array_get(former_runs, i);
        int64_t time = tl_mlflow_integer(run, TL_TAG_ABANDONED_TIME, 0);
        if (time > start_time && time < earliest &&
            step > tl_mlflow_integer(run, TL_TAG_ABANDONED_STEP, step)) {
            origin = id_of(run);
            earliest = time;
        }
    }
    return origin;
}

/* Anemoi's forkedRunId holds the parent's id on the server. */
static void link_parent(tl_ctx *ctx, const tl_delivery *delivery)
{
    tl_mlflow *server = delivery->server;
    const json_t *record = delivery->record;
    const char *parent = tl_json_string(record, "parent.run_id", "");
    if (!tl_is_run_id(parent))
        return;

    const json_t *found = json_array_get(tl_mlflow_tagged(ctx, server, NULL, TL_TAG_RUN, parent), 0);
    if (!found) {
        const char *filter = tl_format(ctx, "params.`metadata.offline_run_id` = '%s'", parent);
        found = json_array_get(tl_mlflow_search(ctx, server, NULL, filter), 0);
    }
    const char *current = found ? id_of(found) : tl_json_string(record, "parent.mlflow_run_id", parent);
    const char *origin = origin_of_fork(tl_mlflow_tagged(ctx, server, NULL, TL_TAG_FORMER, parent),
                                        tl_json_int(record, "parent.step", 0),
                                        json_integer_value(tl_json_at(record, "start_time")), current);
    tl_mlflow_set_tag(ctx, server, delivery->run_id, "forkedRunId", origin);
}

/* A colleague's run may not be ours to change, so a refusal is no error. */
static void offer_tag(tl_ctx *ctx, tl_mlflow *server, const json_t *run, const char *key, const char *value)
{
    tl_request request = {
        .path = TL_API "runs/set-tag",
        .body = tl_json_own(ctx, json_pack("{ss ss ss}", "run_id", id_of(run), "key", key, "value", value))};
    if (tl_mlflow_try(ctx, server, request).transient)
        tl_mlflow_call(ctx, server, request, TL_MAY_BE_ABSENT);
}

static void link_forks(tl_ctx *ctx, const tl_delivery *delivery, const char *own_id,
                       const json_t *former_runs)
{
    const json_t *forks = tl_mlflow_tagged(ctx, delivery->server, NULL, TL_TAG_PARENT, own_id);
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(forks); i++) {
        const json_t *fork = json_array_get(forks, i);
        const char *origin =
            origin_of_fork(former_runs, tl_mlflow_integer(fork, "tlkit.parent.step", 0),
                           json_integer_value(tl_json_at(fork, "info.start_time")), delivery->run_id);
        offer_tag(ctx, delivery->server, fork, "forkedRunId", origin);
    }
}

static void link_former_runs(tl_ctx *ctx, const tl_delivery *delivery, const json_t *former_runs)
{
    for (size_t i = 0; i < json_array_size(former_runs); i++) {
        const json_t *run = json_array_get(former_runs, i);
        if (tl_mlflow_value(run, "tags", TL_TAG_REPLACED_BY))
            continue;
        tl_mlflow_set_tag(ctx, delivery->server, delivery->run_id, "tlkit.replaces", id_of(run));
        offer_tag(ctx, delivery->server, run, TL_TAG_REPLACED_BY, delivery->run_id);
    }
}

void tl_links_deliver(tl_ctx *ctx, const tl_delivery *delivery)
{
    const char *own_id = tl_json_string(delivery->record, "run_id", "");
    const json_t *former_runs = tl_mlflow_tagged(ctx, delivery->server, NULL, TL_TAG_FORMER, own_id);
    link_parent(ctx, delivery);
    link_forks(ctx, delivery, own_id, former_runs);
    link_former_runs(ctx, delivery, former_runs);
    tl_delivery_note(ctx, delivery, "linked", json_true());
}
