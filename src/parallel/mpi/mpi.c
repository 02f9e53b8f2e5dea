/* Nothing here blocks in MPI: while it waits, rank 0 listens for the failure of another rank. Errors of MPI
 * itself end the job through MPI's default handler. */
#include "parallel/transport.h"

#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* MPI counts in ints. */
enum { PIECE = 1 << 30 };
enum { DATA, ALARM };
enum { ALARM_SECONDS = 20 };

static tl_world world;
static char failure[4096];
static MPI_Request sums[TL_SUMS_IN_FLIGHT];
static int next_sum;

static void pause_for(long microseconds)
{
    nanosleep(&(struct timespec){0, microseconds * 1000}, NULL);
}

static void wait_for(MPI_Request *requests, int count)
{
    double began = MPI_Wtime();
    for (int done = 0, alarmed = 0; !*failure;) {
        MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
        if (done)
            return;
        if (world.rank == 0)
            MPI_Iprobe(MPI_ANY_SOURCE, ALARM, MPI_COMM_WORLD, &alarmed, MPI_STATUS_IGNORE);
        if (alarmed)
            MPI_Recv(failure, sizeof failure - 1, MPI_CHAR, MPI_ANY_SOURCE, ALARM, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        /* A long wait leaves the core to others. */
        if (MPI_Wtime() < began + 0.05)
            sched_yield();
        else
            pause_for(50);
    }
}

static void start_sum(float *values, int64_t count)
{
    MPI_Request *request = &sums[next_sum];
    next_sum = (next_sum + 1) % TL_SUMS_IN_FLIGHT;
    wait_for(request, 1);
    if (!*failure)
        MPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, request);
}

static void finish_sums(void)
{
    wait_for(sums, TL_SUMS_IN_FLIGHT);
}

typedef enum { RECEIVE, SEND, BROADCAST } action;

typedef struct {
    MPI_Request *items;
    int count;
} requests;

static void post(requests *r, action what, const tl_message *messages, int count)
{
    for (const tl_message *m = messages; !*failure && m < messages + count; m++) {
        for (int64_t done = 0; done < m->bytes; done += PIECE) {
            void *grown = realloc((void *)r->items, (size_t)++r->count * sizeof(MPI_Request));
            if (!grown)
                abort(); /* out of memory */
            r->items = (MPI_Request *)grown;
            MPI_Request *request = &r->items[r->count - 1];
            char *data = (char *)m->data + done;
            int bytes = m->bytes - done < PIECE ? (int)(m->bytes - done) : PIECE;
            if (what == RECEIVE)
                MPI_Irecv(data, bytes, MPI_BYTE, m->rank, DATA, MPI_COMM_WORLD, request);
            else if (what == SEND)
                MPI_Isend(data, bytes, MPI_BYTE, m->rank, DATA, MPI_COMM_WORLD, request);
            else
                MPI_Ibcast(data, bytes, MPI_BYTE, m->rank, MPI_COMM_WORLD, request);
        }
    }
}

static void complete(requests r)
{
    wait_for(r.items, r.count);
    free((void *)r.items);
}

static void exchange(const tl_message *sends, int n_sends, const tl_message *receives, int n_receives)
{
    requests r = {0};
    post(&r, RECEIVE, receives, n_receives);
    post(&r, SEND, sends, n_sends);
    complete(r);
}

static void spread(const tl_message *messages, int count)
{
    requests r = {0};
    post(&r, BROADCAST, messages, count);
    complete(r);
}

static void reduce(double *values, int count, bool largest)
{
    static MPI_Request request;
    if (!*failure)
        MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, largest ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD,
                       &request);
    wait_for(&request, 1);
}

static const char *error(void)
{
    return *failure ? failure : NULL;
}

static void alarm_leader(const char *message)
{
    static MPI_Request request;
    MPI_Isend(message, (int)strnlen(message, sizeof failure - 1), MPI_CHAR, 0, ALARM, MPI_COMM_WORLD,
              &request);
    int done = 0;
    for (double began = MPI_Wtime(); MPI_Wtime() < began + ALARM_SECONDS; pause_for(1000))
        if (!done)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void end(int status)
{
    if (status != 0)
        MPI_Abort(MPI_COMM_WORLD, status);
    MPI_Finalize();
}

static const tl_world *start(void)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    world = (tl_world){.host = {start_sum, finish_sums, exchange, spread, error},
                       .reduce = reduce,
                       .alarm = alarm_leader,
                       .end = end};
    MPI_Comm node;
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, world.rank, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &world.local_rank);
    MPI_Comm_size(node, &world.local_size);
    MPI_Comm_free(&node);
    for (int i = 0; i < TL_SUMS_IN_FLIGHT; i++)
        sums[i] = MPI_REQUEST_NULL;
    return &world;
}

const tl_mpi_library tl_mpi = {start};
