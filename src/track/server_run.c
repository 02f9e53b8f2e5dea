#include "track/server_run.h"

#include "base/date.h"
#include "base/text.h"
#include "track/experiment.h"
#include "track/keys.h"

#include <math.h>

static const char *own_id(const tl_delivery *delivery)
{
    return tl_json_string(delivery->record, "run_id", "");
}

static const char *address_of(const tl_delivery *delivery)
{
    return delivery->server->http->where.address;
}

static const char *experiment_of(const json_t *run)
{
    return tl_json_string(run, "info.experiment_id", "");
}

static const char *count_of_rewinds(tl_ctx *ctx, const tl_delivery *delivery)
{
    return tl_format(ctx, "%zu", json_array_size(delivery->rewinds));
}

static json_t *find_own(tl_ctx *ctx, const tl_delivery *delivery)
{
    return tl_mlflow_tagged(ctx, delivery->server, tl_json_string(delivery->state, "experiment_id", ""),
                            TL_TAG_RUN, own_id(delivery));
}

/* Searches for the run, and waits for one that an unanswered request may still create. Returns NULL if there
 * is none. */
static const json_t *find_existing(tl_ctx *ctx, const tl_delivery *delivery)
{
    const json_t *run = json_array_get(find_own(ctx, delivery), 0);
    if (!run && tl_json_at(delivery->state, "unsettled")) {
        tl_delivery_settle(ctx, delivery, 10);
        run = json_array_get(find_own(ctx, delivery), 0);
    }
    /* Another copy of this folder may have sent rows. */
    if (json_array_size(tl_json_at(run, "data.metrics")) > 0)
        json_object_set_new(delivery->state, "doubtful", json_integer(INT64_MAX));
    return run;
}

/* Makes one attempt to create the run. If that fails, it pauses and returns NULL. */
static const json_t *create(tl_ctx *ctx, const tl_delivery *delivery, tl_failures *failures)
{
    json_t *tags = json_pack("[{ss ss}]", "key", TL_TAG_RUN, "value", own_id(delivery));
    if (json_array_size(delivery->rewinds) > 0)
        json_array_append_new(
            tags, json_pack("{ss ss}", "key", TL_TAG_REWINDS, "value", count_of_rewinds(ctx, delivery)));
    const json_t *body = tl_json_own(
        ctx, json_pack("{sO ss sI so}", "experiment_id", tl_json_at(delivery->state, "experiment_id"),
                       "run_name", tl_json_string(delivery->record, "name", ""), "start_time",
                       json_integer_value(tl_json_at(delivery->record, "start_time")), "tags", tags));

    json_object_set_new(delivery->state, "attempts",
                        json_integer(tl_json_int(delivery->state, "attempts", 0) + 1));
    tl_reply reply = tl_delivery_post_once(ctx, delivery, "runs/create", body);
    if (reply.problem) {
        reply.retry_after = fmax(reply.retry_after, 0.5);
        tl_mlflow_back_off(ctx, delivery->server, failures, reply);
        return NULL;
    }
    tl_check(ctx, tl_json_at(reply.json, "run"), "%s created no run", address_of(delivery));
    return tl_json_at(reply.json, "run");
}

/* Finds or creates the run in the state's experiment. The server chooses ids, so a second request makes a
 * second run. Each carries our id as a tag, and is sent only when a search for that finds nothing. */
static const json_t *find_or_create(tl_ctx *ctx, const tl_delivery *delivery)
{
    const json_t *run = NULL;
    for (tl_failures failures = {0}; tl_ok(ctx) && !run;) {
        run = find_existing(ctx, delivery);
        if (!run)
            run = create(ctx, delivery, &failures);
    }

    const char *id = tl_json_string(run, "info.run_id", "");
    char *store = tl_format(ctx, "%s", tl_json_string(run, "info.artifact_uri", ""));
    tl_check(ctx, tl_is_run_id(id), "%s gave the run no valid id", address_of(delivery));
    json_object_del(delivery->state, "unsettled");
    json_object_set_new(delivery->state, "artifact_uri", json_string(tl_scrub(store)));
    tl_delivery_note(ctx, delivery, "run_id", json_string(id));
    return run;
}

void tl_server_run_remove_twins(tl_ctx *ctx, const tl_delivery *delivery)
{
    const json_t *runs = tl_json_int(delivery->state, "attempts", 0) > 1 ? find_own(ctx, delivery) : NULL;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        const char *id = tl_json_string(run, "info.run_id", "");
        if (!tl_equal(id, delivery->run_id) && !tl_json_at(run, "data.metrics") &&
            !tl_json_at(run, "data.params"))
            tl_mlflow_call(ctx, delivery->server,
                           (tl_request){.path = TL_API "runs/delete",
                                        .body = tl_json_own(ctx, json_pack("{ss}", "run_id", id))},
                           TL_MAY_BE_ABSENT);
    }
}

/* The run's own choice of an experiment, in the form that the state keeps under "chosen". */
static json_t *own_choice(tl_ctx *ctx, const tl_delivery *delivery)
{
    tl_experiment choice = tl_experiment_recorded(delivery->record);
    return tl_json_own(ctx, json_pack("{ss* ss*}", "name", choice.name, "id", choice.id));
}

/* Forgets all that was sent. The next run will be in the given experiment. */
static void start_anew(tl_ctx *ctx, const tl_delivery *delivery, const char *experiment_id)
{
    if (!tl_ok(ctx))
        return;
    json_object_clear(delivery->state);
    json_object_set(delivery->state, "chosen", own_choice(ctx, delivery));
    tl_delivery_note(ctx, delivery, "experiment_id", json_string(experiment_id));
}

/* What the rewinds that a server's run has not seen mean for it. */
typedef struct {
    bool spoils;        /* it has, or may yet get, a row that they took away */
    int64_t step, time; /* the earliest step that they went back to, and when the first was made */
} unseen_rewinds;

static unseen_rewinds rewinds_since(const tl_delivery *delivery, const json_t *run)
{
    unseen_rewinds unseen = {.step = INT64_MAX, .time = INT64_MAX};
    int64_t sent_at_most = json_integer_value(tl_json_at(delivery->state, "doubtful"));
    for (size_t i = (size_t)tl_mlflow_integer(run, TL_TAG_REWINDS, 0); i < json_array_size(delivery->rewinds);
         i++) {
        const json_t *rewind = json_array_get(delivery->rewinds, i);
        unseen.step = TL_MIN(unseen.step, json_integer_value(tl_json_at(rewind, "step")));
        unseen.time = TL_MIN(unseen.time, json_integer_value(tl_json_at(rewind, "time")));
        unseen.spoils |= sent_at_most > json_integer_value(tl_json_at(rewind, "offset"));
    }

    /* Another copy of the folder may have sent more. The server lists the furthest row of each key. */
    const json_t *furthest = tl_json_at(run, "data.metrics");
    for (size_t i = 0; i < json_array_size(furthest); i++) {
        const json_t *row = json_array_get(furthest, i);
        if (!tl_after(tl_json_string(row, "key", ""), TL_VERIFY_KEYS))
            unseen.spoils |= json_integer_value(tl_json_at(row, "step")) > unseen.step;
    }
    return unseen;
}

/* Marks a run as replaced. This may be repeated after a kill: until the last request, a search still finds
 * the run and leads here again. */
static void retire(tl_ctx *ctx, const tl_delivery *delivery, const json_t *run, unseen_rewinds unseen)
{
    const char *id = tl_json_string(run, "info.run_id", "");
    const char *reason =
        unseen.spoils ? tl_format(ctx, "abandoned after step %lld", (long long)unseen.step) : "moved";
    if (!tl_mlflow_value(run, "tags", TL_TAG_RUN))
        return;

    json_t *tags = tl_json_own(ctx, json_pack("{ss}", TL_TAG_FORMER, own_id(delivery)));
    if (unseen.spoils)
        json_object_update_new(tags, json_pack("{sI sI}", TL_TAG_ABANDONED_STEP, (json_int_t)unseen.step,
                                               TL_TAG_ABANDONED_TIME, (json_int_t)unseen.time));
    tl_mlflow_log_pairs(ctx, delivery->server, id, "tags", tags);

    const char *status = tl_json_string(run, "info.status", "RUNNING");
    json_int_t end_time = json_integer_value(tl_json_at(run, "info.end_time"));
    const char *name = tl_format(ctx, "%s (%s)", tl_json_string(delivery->record, "name", ""), reason);
    tl_mlflow_post(ctx, delivery->server, "runs/update",
                   json_pack("{ss ss ss sI}", "run_id", id, "run_name", name, "status",
                             unseen.spoils || tl_equal(status, "RUNNING") ? "KILLED" : status, "end_time",
                             end_time > 0 ? end_time : (json_int_t)tl_now_ms()));

    const json_t *body = tl_json_own(ctx, json_pack("{ss ss}", "run_id", id, "key", TL_TAG_RUN));
    tl_mlflow_call(ctx, delivery->server, (tl_request){.path = TL_API "runs/delete-tag", .body = body},
                   TL_MAY_BE_ABSENT);
    if (tl_ok(ctx))
        tl_note(ctx, "mlflow      run %s is marked as %s, and a new one takes its place", id, reason);
}

typedef struct {
    bool moves; /* the run is wanted in another experiment */
    bool again; /* a deleted run is to be sent as a new one */
} wishes;

/* Whether the run can take the journal's rows. If not, it is retired, or the pass fails. */
static bool keep_or_retire(tl_ctx *ctx, const tl_delivery *delivery, const json_t *run, wishes wanted)
{
    const char *id = tl_json_string(run, "info.run_id", "");
    if (tl_json_has(tl_json_at(run, "info.lifecycle_stage"), "deleted")) {
        if (!wanted.moves) /* Its whole experiment may have been deleted, which has another remedy. */
            tl_experiment_find(ctx, delivery->server, (tl_experiment){.id = experiment_of(run)});
        tl_check(ctx, wanted.again || wanted.moves,
                 "its run %s has been deleted on %s; restore it there, or send it as a new one with tl-sync "
                 "--again",
                 id, address_of(delivery));
        return false;
    }

    int64_t seen = tl_mlflow_integer(run, TL_TAG_REWINDS, 0),
            made = (int64_t)json_array_size(delivery->rewinds);
    bool abandoned = tl_mlflow_value(run, "tags", TL_TAG_ABANDONED_STEP) != NULL;
    bool knows_all_rewinds = abandoned ? seen < made : seen <= made;
    tl_check(ctx, knows_all_rewinds,
             "%s has a later course of this run, which was rewound in another copy of %s; send that copy",
             address_of(delivery), delivery->folder);

    unseen_rewinds unseen = rewinds_since(delivery, run);
    if (unseen.spoils || wanted.moves || tl_mlflow_value(run, "tags", TL_TAG_FORMER)) {
        retire(ctx, delivery, run, unseen);
        return false;
    }
    if (seen < made)
        tl_mlflow_set_tag(ctx, delivery->server, id, TL_TAG_REWINDS, count_of_rewinds(ctx, delivery));
    return true;
}

/* The id of the experiment that the run should be in. Once it is `placed`, it stays unless the option or a
 * change of the run's own choice asks otherwise. */
static const char *choose_experiment(tl_ctx *ctx, const tl_delivery *delivery, const char *option,
                                     bool placed)
{
    if (option)
        return tl_experiment_find(ctx, delivery->server, (tl_experiment){.name = option});
    const json_t *before = tl_json_at(delivery->state, "chosen");
    if (!placed || (before && !json_equal(before, own_choice(ctx, delivery))))
        return tl_experiment_find(ctx, delivery->server, tl_experiment_recorded(delivery->record));
    return tl_format(ctx, "%s", tl_json_string(delivery->state, "experiment_id", ""));
}

/* A search may first find a run that another copy of the folder has sent, and that must be retired too. */
static const json_t *take_new_run(tl_ctx *ctx, const tl_delivery *delivery, const char *experiment_id)
{
    enum { MAX_RETIRED = 100 };
    for (int retired = 0; tl_ok(ctx) && retired < MAX_RETIRED; retired++) {
        const json_t *run = find_or_create(ctx, delivery);
        if (keep_or_retire(ctx, delivery, run, (wishes){0}))
            return run;
        start_anew(ctx, delivery, experiment_id);
    }
    tl_fail(ctx, "%s goes on listing runs whose tag " TL_TAG_RUN " was removed", address_of(delivery));
    return NULL;
}

void tl_server_run_choose(tl_ctx *ctx, tl_delivery *delivery, const char *experiment, bool again)
{
    const char *known = tl_json_string(delivery->state, "run_id", NULL);
    const json_t *run = known ? tl_mlflow_run(ctx, delivery->server, known) : NULL;
    bool lost = known && !run;
    bool placed = !lost && tl_json_at(delivery->state, "experiment_id");
    const char *experiment_id = choose_experiment(ctx, delivery, experiment, placed);
    bool moves = !tl_json_has(tl_json_at(delivery->state, "experiment_id"), experiment_id);
    if (lost && tl_ok(ctx))
        tl_note(ctx, "mlflow      %s has no run %s any more, so it is sent anew", address_of(delivery),
                known);

    bool kept = run && keep_or_retire(ctx, delivery, run, (wishes){.moves = moves, .again = again});
    /* Another copy of the folder may have moved it. */
    const char *successor = tl_mlflow_value(run, "tags", TL_TAG_REPLACED_BY);
    const json_t *next = successor && !moves ? tl_mlflow_run(ctx, delivery->server, successor) : NULL;
    if (next)
        experiment_id = experiment_of(next);
    if (!kept && (known || moves))
        start_anew(ctx, delivery, experiment_id);

    if (!kept)
        run = take_new_run(ctx, delivery, experiment_id);
    delivery->run = run;

    if (tl_ok(ctx) && !json_equal(tl_json_at(delivery->state, "chosen"), own_choice(ctx, delivery)))
        tl_delivery_note(ctx, delivery, "chosen", json_incref(own_choice(ctx, delivery)));
    delivery->run_id = tl_format(ctx, "%s", tl_json_string(delivery->state, "run_id", ""));
}
