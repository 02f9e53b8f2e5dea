#include "forecast/writers/write_behind.h"

#include "base/memory.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

struct tl_write_behind {
    tl_forecast_file *file;
    const tl_selection *selection;
    float *fields; /* [chosen variable, point] */
    pthread_t thread;
    bool running;

    /* These are the thread's while it runs. */
    tl_forecast_lead lead;
    tl_ctx ctx;
};

/* Has the system begin to put the file on disk, so that publishing has little left to wait for. That is also
 * when any failure shows. */
static void start_writeback(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    close(descriptor);
}

static void *write_lead(void *payload)
{
    tl_write_behind *writing = payload;
    tl_scope scope = tl_scope_open(&writing->ctx);
    writing->file->write(&writing->ctx, writing->file, writing->lead);
    tl_scope_close(&writing->ctx, scope);
    start_writeback(writing->file->draft->temporary);
    return NULL;
}

static void join(tl_write_behind *writing)
{
    if (writing->running)
        pthread_join(writing->thread, NULL);
    writing->running = false;
}

static void release(void *object)
{
    tl_write_behind *writing = object;
    join(writing);
    tl_ctx_close(&writing->ctx);
}

static void await_lead(tl_ctx *ctx, tl_write_behind *writing)
{
    join(writing);
    if (!tl_ok(&writing->ctx))
        tl_report(ctx, writing->ctx.status, "%s", writing->ctx.message);
}

tl_write_behind *tl_write_behind_new(tl_ctx *ctx, tl_forecast_file *file, const tl_forecast_form *form)
{
    int64_t values = (int64_t)form->source->grid->count * form->variables->n_outputs;
    tl_write_behind *writing = TL_NEW(ctx, tl_write_behind, 1);
    writing->file = file;
    writing->selection = form->selection;
    writing->fields = tl_memory_map(ctx, values * (int64_t)sizeof(float));

    /* This is owned last, so the thread ends before the file and the fields are released. */
    return tl_ok(ctx) ? tl_own(ctx, writing, release) : NULL;
}

void tl_write_behind_add(tl_ctx *ctx, tl_write_behind *writing, const tl_outputs *outputs)
{
    await_lead(ctx, writing);
    if (tl_ok(ctx))
        tl_selection_fields(ctx, writing->selection, outputs, writing->fields);
    if (!tl_ok(ctx))
        return;

    writing->lead =
        (tl_forecast_lead){.lead = outputs->lead, .member = outputs->member, .fields = writing->fields};
    writing->running = pthread_create(&writing->thread, NULL, write_lead, writing) == 0;
    if (!writing->running)
        write_lead(writing);
}

void tl_write_behind_publish(tl_ctx *ctx, tl_write_behind *writing)
{
    await_lead(ctx, writing);
    writing->file->publish(ctx, writing->file);
}
