/* Live logging: tl_sync on a thread. It shares only files with training. Declared in sync.h. */
#include "base/date.h"
#include "base/text.h"
#include "track/sync.h"

#include <pthread.h>
#include <unistd.h>

/* The seconds between two passes. */
static const double interval = 10;
/* Once training has ended, the seconds that the last pass may go without a reply, and may take in all. */
static const double grace = 4, limit = 15;

struct tl_sender {
    const char *uri, *folder;
    pthread_t thread;
    tl_patience patience;
    atomic_bool finishing, hurry;
    bool joined;
    tl_ctx own;     /* the thread's, until it is joined */
    json_t *result; /* of the last pass, if that was whole */
    char problem[sizeof((tl_ctx){0}).message];
};

/* Sends what is new. The log shows only changes: the first success, and the start and end of each failure. */
static void make_pass(tl_sender *sender, tl_mlflow *server, bool last)
{
    tl_ctx *ctx = &sender->own;
    tl_scope scope = tl_scope_open(ctx);
    json_t *result =
        tl_sync(ctx, server, sender->folder, (tl_sync_options){.running = !last || sender->hurry});
    if (tl_ok(ctx) && !last && (!sender->result || *sender->problem))
        tl_note(ctx, "mlflow      %s", tl_json_string(result, "url", ""));

    const char *problem = tl_ok(ctx) ? "" : tl_recover(ctx);
    if (*problem && !*sender->problem && !sender->finishing)
        tl_note(ctx, "mlflow      %s; training goes on, and sending is tried again", problem);

    snprintf(sender->problem, sizeof sender->problem, "%s", problem);
    json_decref(sender->result);
    sender->result = json_incref(result);
    tl_scope_close(ctx, scope);
}

static void *send_often(void *payload)
{
    tl_sender *sender = payload;
    pthread_setname_np(pthread_self(), "tl-mlflow");
    tl_mlflow *server = tl_mlflow_new(&sender->own, sender->uri, &sender->patience);

    for (bool last = false; !last;) {
        last = sender->finishing;
        make_pass(sender, server, last);
        bool out_of_time = *sender->problem && sender->finishing && tl_clock() > sender->patience.deadline;
        if (out_of_time)
            break;

        for (double next = tl_clock() + interval; !sender->finishing && tl_clock() < next;)
            usleep(20000);
    }
    return NULL;
}

/* Has the thread make its last pass, with so many seconds for each reply, and waits for it. */
static void join(tl_sender *sender, double seconds)
{
    if (sender->joined)
        return;
    sender->patience.grace = seconds;
    sender->patience.limit = tl_clock() + (seconds > 0 ? limit : 0);
    sender->patience.deadline = tl_clock() + seconds;

    sender->finishing = true;
    pthread_join(sender->thread, NULL);
    sender->joined = true;
}

static void release(void *object)
{
    tl_sender *sender = object;
    sender->hurry = true;
    join(sender, 0);
    json_decref(sender->result);
    tl_ctx_close(&sender->own);
}

tl_sender *tl_sender_start(tl_ctx *ctx, const char *uri, const char *folder)
{
    tl_sender *sender = TL_NEW(ctx, tl_sender, 1);
    sender->uri = uri;
    sender->folder = folder;
    sender->own.log = ctx->log;
    if (!tl_require(ctx, pthread_create(&sender->thread, NULL, send_often, sender) == 0,
                    "cannot start a thread for MLflow"))
        return NULL;
    return tl_own(ctx, sender, release);
}

json_t *tl_sender_finish(tl_ctx *ctx, tl_sender *sender, bool hurry)
{
    sender->hurry = hurry;
    join(sender, grace);
    if (!sender->result)
        tl_note(ctx,
                "mlflow      not everything was sent (%s). The journal has it all; later, run:\n  tl-sync %s",
                sender->problem, tl_shell_word(ctx, sender->folder));
    return sender->result;
}
