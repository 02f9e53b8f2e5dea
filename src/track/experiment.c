#include "track/experiment.h"

#include "base/text.h"
#include "remote/web.h"

static tl_experiment of_environment(void)
{
    return (tl_experiment){.name = tl_environment("MLFLOW_EXPERIMENT_NAME"),
                           .id = tl_environment("MLFLOW_EXPERIMENT_ID")};
}

void tl_experiment_record(json_t *record, const char *name)
{
    if (name && !tl_json_has(tl_json_at(record, "experiment"), name)) {
        json_object_set_new(record, "experiment", json_string(name));
        json_object_del(record, "experiment_id");
    }

    tl_experiment inherited = of_environment();
    bool overruled = name && !(inherited.name && tl_equal(name, inherited.name));
    if (inherited.id && !overruled)
        json_object_set_new(record, "experiment_id", json_string(inherited.id));
}

tl_experiment tl_experiment_recorded(const json_t *record)
{
    return (tl_experiment){tl_json_string(record, "experiment", NULL),
                           tl_json_string(record, "experiment_id", NULL)};
}

static const json_t *find_or_create(tl_ctx *ctx, tl_mlflow *server, const char *name)
{
    tl_request find = {.path = tl_format(ctx, TL_API "experiments/get-by-name?experiment_name=%s",
                                         tl_web_escape(ctx, name))};
    tl_request create = {.path = TL_API "experiments/create",
                         .body = tl_json_own(ctx, json_pack("{ss}", "name", name))};

    for (tl_failures failures = {0};;) {
        const json_t *found = tl_json_at(tl_mlflow_call(ctx, server, find, TL_MAY_BE_ABSENT), "experiment");
        if (found || !tl_ok(ctx))
            return found;

        /* Whether this request creates it or another client's does, the next round finds it. */
        tl_reply reply = tl_mlflow_try(ctx, server, create);
        if (tl_json_has(tl_json_at(reply.json, "error_code"), "RESOURCE_ALREADY_EXISTS"))
            reply.transient = true;
        if (!reply.problem) {
            reply.problem = "it does not show the experiment that it created";
            reply.transient = true;
        }
        tl_mlflow_back_off(ctx, server, &failures, reply);
    }
}

static const json_t *find_by_id(tl_ctx *ctx, tl_mlflow *server, tl_experiment choice)
{
    static const char remedy[] = "name the experiment with mlflow.experiment, or with tl-sync --experiment";
    const char *address = server->http->where.address;
    const char *path =
        tl_format(ctx, TL_API "experiments/get?experiment_id=%s", tl_web_escape(ctx, choice.id));
    const json_t *found =
        tl_json_at(tl_mlflow_call(ctx, server, (tl_request){.path = path}, TL_MAY_BE_ABSENT), "experiment");

    const char *name = tl_json_string(found, "name", "");
    tl_check(ctx, found, "MLFLOW_EXPERIMENT_ID is %s, but %s has no such experiment; %s", choice.id, address,
             remedy);
    tl_check(ctx, !choice.name || tl_equal(name, choice.name),
             "MLFLOW_EXPERIMENT_ID is %s, which on %s is '%s', but MLFLOW_EXPERIMENT_NAME is '%s'; %s",
             choice.id, address, name, choice.name, remedy);
    return found;
}

const char *tl_experiment_find(tl_ctx *ctx, tl_mlflow *server, tl_experiment choice)
{
    if (!choice.name && !choice.id)
        choice = of_environment();

    const char *name = choice.name ? choice.name : "tlkit";
    const json_t *found = choice.id ? find_by_id(ctx, server, choice) : find_or_create(ctx, server, name);
    tl_check(ctx, !tl_json_has(tl_json_at(found, "lifecycle_stage"), "deleted"),
             "the experiment '%s' has been deleted on %s; restore it, or name another",
             tl_json_string(found, "name", ""), server->http->where.address);
    return tl_json_string(found, "experiment_id", "");
}
