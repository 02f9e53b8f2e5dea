/* Times each kernel of a process with CUPTI, whoever launches it. It is preloaded, and does nothing until it
 * is told to, so that the steps before are timed undisturbed.
 *
 * TL_TRACER_SOCKET is the descriptor of a socket. A first byte there starts the trace, and a second ends it.
 * Each is answered with a line, which is "ok" or says what failed. The file TL_TRACER_OUTPUT gets a line
 * "START END NAME" for each kernel and copy, with times in nanoseconds of CLOCK_REALTIME. */
#include <cupti_activity.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BUFFER_BYTES = 8 << 20 };

static int channel;
static FILE *output;

static void CUPTIAPI give_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records)
{
    *buffer = calloc(1, BUFFER_BYTES);
    *bytes = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0; /* as many as fit */
}

static void write_span(uint64_t start, uint64_t end, const char *name)
{
    /* A record that was flushed before its kernel ended has no times. */
    if (start > 0 && end >= start)
        fprintf(output, "%" PRIu64 " %" PRIu64 " %s\n", start, end, name ? name : "unnamed");
}

/* Later versions of these records have the members that are read here in the same places. */
static void write_record(const CUpti_Activity *record)
{
    const CUpti_ActivityKernel9 *kernel = (const void *)record;
    const CUpti_ActivityMemcpy5 *copy = (const void *)record;
    const CUpti_ActivityMemset4 *fill = (const void *)record;
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        write_span(kernel->start, kernel->end, kernel->name);
    else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
        write_span(fill->start, fill->end, "memset");
    else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
        write_span(copy->start, copy->end,
                   copy->copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOD ? "memcpy" : "transfer");
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes,
                                 size_t valid_bytes)
{
    (void)context, (void)stream, (void)bytes;
    CUpti_Activity *record = NULL;
    while (valid_bytes > 0 && cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS)
        write_record(record);
    free(buffer);
}

static const char *answer_for(CUptiResult result)
{
    const char *text = NULL;
    if (result == CUPTI_SUCCESS)
        return "ok";
    return cuptiGetResultString(result, &text) == CUPTI_SUCCESS ? text : "an unknown error of CUPTI";
}

static const char *start(void)
{
    static const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                               CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};
    if (!output)
        return "cannot open the trace's file";
    CUptiResult result = cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
    for (size_t i = 0; result == CUPTI_SUCCESS && i < sizeof kinds / sizeof *kinds; i++)
        result = cuptiActivityEnable(kinds[i]);
    return answer_for(result);
}

static const char *stop(void)
{
    CUptiResult result = cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return fflush(output) == 0 ? answer_for(result) : "cannot write the trace's file";
}

static void *serve(void *unused)
{
    char request;
    if (read(channel, &request, 1) == 1)
        dprintf(channel, "%s\n", start());
    if (read(channel, &request, 1) == 1)
        dprintf(channel, "%s\n", stop());
    return unused;
}

__attribute__((constructor)) static void attach(void)
{
    const char *descriptor = getenv("TL_TRACER_SOCKET"), *path = getenv("TL_TRACER_OUTPUT");
    if (!descriptor || !path)
        return;
    channel = atoi(descriptor);
    output = fopen(path, "we");

    /* Programs that this one starts, such as Triton's compilers, are not traced. */
    unsetenv("TL_TRACER_SOCKET");
    fcntl(channel, F_SETFD, FD_CLOEXEC);

    /* The thread must not take the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, NULL) != 0)
        close(channel);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
